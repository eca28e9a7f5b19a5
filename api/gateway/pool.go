package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/guard"
)

const (
	// maxIdle ends what a client has left without a word.
	maxIdle = 30 * time.Minute
	// retryGap keeps requests from starting a broken server again and again.
	retryGap = 3 * time.Second
)

// A pool has the connections to the servers, each of which may be a process.
type pool struct {
	ctx     context.Context
	clients *clientTable
	timeout time.Duration
	// limit bounds the links, and share those of one principal.
	limit, share int
	running      sync.WaitGroup

	mu     sync.Mutex
	links  map[linkKey]*link
	number int
}

// acquire returns a link that may not be ready yet, on which the caller must call release.
func (p *pool) acquire(key linkKey, payer string) (*link, *guard.RPCError) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.links[key]
	if l == nil || l.lost() && !l.failedJustNow() {
		delete(p.links, key)
		if p.ctx.Err() != nil || !p.makeRoom(payer) {
			return nil, failure(codeRefused, "every connection to the servers is in use (max-connections); try again later").Error
		}
		p.number++
		l = &link{linkKey: key, pool: p, number: p.number, payer: payer, began: time.Now(), ready: make(chan struct{}), subscriptions: map[string]*subscription{}}
		parent := p.ctx
		if key.owner != nil {
			parent = key.owner.ctx
		}
		l.ctx, l.end = context.WithCancel(parent)
		p.links[key] = l
		p.running.Go(l.run)
	}
	l.busy++
	return l, nil
}

func (l *link) failedJustNow() bool {
	// A guard's refusal costs nothing to ask for again, and may have been lifted.
	return closed(l.ready) && l.err != nil && l.err.Code != codeRefused && time.Since(l.settled) < retryGap
}

func (l *link) lost() bool {
	return l.ctx.Err() != nil || closed(l.ready) && (l.err != nil || closed(l.conn.Done()))
}

// find returns a link that is there already, or nil. The caller must release it.
func (p *pool) find(key linkKey) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.links[key]
	if l == nil || l.lost() {
		return nil
	}
	l.busy++
	return l
}

// hold keeps a link that the caller has acquired from counting as idle, until one more release.
func (l *link) hold() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.busy++
}

func (l *link) release() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.busy, l.used = l.busy-1, time.Now()
}

// makeRoom ends the link that has been idle longest, if it must. Past their share, principals
// only ever displace their own.
func (p *pool) makeRoom(payer string) bool {
	var idlest, own *link
	live, held := 0, 0
	for _, l := range p.links {
		if l.ctx.Err() != nil {
			continue
		}
		if live++; l.busy == 0 && (idlest == nil || l.used.Before(idlest.used)) {
			idlest = l
		}
		if l.payer != payer {
			continue
		}
		if held++; l.busy == 0 && (own == nil || l.used.Before(own.used)) {
			own = l
		}
	}
	switch {
	case held >= p.share:
		idlest = own
	case live < p.limit:
		return true
	}
	if idlest != nil {
		idlest.end()
	}
	return idlest != nil
}

// sweep leaves the links without an owner, by which clients hear of changes.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, l := range p.links {
		if l.owner != nil && l.busy == 0 && time.Since(l.used) > maxIdle {
			l.end()
		}
		if l.ctx.Err() != nil && !l.failedJustNow() {
			delete(p.links, key)
		}
	}
}

// renew lets the next list start the server afresh, once its pin has moved to another release.
func (p *pool) renew(s *server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		if l.server == s && l.owner == nil {
			l.end()
		}
	}
}

func (p *pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// spawn runs what [pool.wait] must wait for, unless the pool has ended.
func (p *pool) spawn(work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		p.running.Go(work)
	}
}

// wait returns once the links have ended, after the pool's context has.
func (p *pool) wait() {
	// Under the lock, so that whoever saw the context alive has started their link.
	p.size()
	p.running.Wait()
}
