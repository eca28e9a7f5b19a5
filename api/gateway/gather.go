package gateway

import (
	"context"
	"sync"
	"time"
)

// A server that is slower than this is left out of a greeting or a list, so that it does not hold
// up the others. One that failed the last time gets less.
const gatherWait, failingWait = 10 * time.Second, time.Second

// gather asks the wanted servers all at once. It uses a client's own link where there is one,
// since a list may follow from calls, and opens one where private says so.
func (g *Gateway) gather(r *request, wanted, private func(*server) bool, ask func(ctx context.Context, i int, l *link)) {
	var all sync.WaitGroup
	began := time.Now()
	for i, s := range g.servers {
		if s.guard == nil || !wanted(s) {
			continue
		}
		all.Go(func() {
			// That a server has ended an idle session shows only when it is used, so there is a second try.
			for again := true; again; {
				l := g.linkForLists(r, s, private(s))
				if l == nil {
					s.complain("it is left out of a list, since every connection is in use (max-connections)")
					return
				}
				if again = false; g.inTime(r, l) {
					ctx, cancel := context.WithTimeout(r.ctx, g.gatherWait)
					ask(ctx, i, l)
					cancel()
					again = l.lost() && l.began.Before(began) && s.err() == nil
				}
				l.release()
			}
		})
	}
	all.Wait()
}

func (g *Gateway) linkForLists(r *request, s *server, private bool) *link {
	key := linkKey{s, r.client, r.client.profile}
	l := g.pool.find(key)
	if l == nil {
		if !private {
			key.owner = nil
		}
		l, _ = g.pool.acquire(key, r.principal.subject)
	}
	return l
}

// inTime counts from the link's start, so that only the first request waits for a server that hangs.
func (g *Gateway) inTime(r *request, l *link) bool {
	wait := g.gatherWait
	if l.server.failing.Load() {
		wait = min(wait, failingWait)
	}
	select {
	case <-l.ready:
	case <-r.ctx.Done():
	case <-time.After(time.Until(l.began.Add(wait))):
		l.missed.Store(true)
	}
	return closed(l.ready) && l.err == nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
