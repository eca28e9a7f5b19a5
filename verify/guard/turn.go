package guard

import (
	"sync"
	"sync/atomic"
	"time"
)

// drainWait is how long the calls that are still open may take once the client has hung up.
const drainWait, drainPoll = 5 * time.Second, 5 * time.Millisecond

// inTurn runs work once the message before has gone out. The next goes when work says so, or ends.
func (p *pipe) inTurn(method string, work func(sent func())) {
	before, mine := p.turn, make(chan struct{})
	p.turn = mine
	p.queue <- struct{}{}
	awaited := method != methodListen
	isCheck := isDiscovery(method)
	if p.checking.Add(1); awaited {
		p.due.Add(1)
	}
	go func() {
		checked := sync.OnceFunc(func() { p.checking.Add(-1) })
		sent := sync.OnceFunc(func() {
			close(mine)
			if <-p.queue; !isCheck {
				checked()
			}
		})
		<-before
		work(sent)
		sent()
		if checked(); awaited {
			p.due.Add(-1)
		}
	}()
}

// hangUp answers what a client has asked before it closed its end. A script pipes all its requests
// at once, before a server under npx has so much as started, so that time is not held against its calls.
func (p *pipe) hangUp() {
	p.await(&p.checking, p.guard.options.Timeout)
	if p.await(&p.due, p.guard.drainWait) {
		return
	}
	if s := p.session.Load(); s != nil {
		s.end(failf(codeServerFailed, "the server had not answered when it was ended, after the client closed stdin"))
		p.await(&p.due, drainWait)
	}
}

// await reports whether the count came to zero in time.
func (p *pipe) await(count *atomic.Int32, limit time.Duration) bool {
	for deadline := time.Now().Add(limit); count.Load() > 0 && p.gone.Err() == nil && time.Now().Before(deadline); {
		time.Sleep(drainPoll)
	}
	return count.Load() == 0
}
