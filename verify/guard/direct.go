package guard

import (
	"context"
	"errors"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/wire"
)

var errWouldWait = errors.New("the request would have to wait for a listing")

// direct takes a call through the steps of [session.use] in the goroutine that has read it, and
// leaves the answer to the one that reads that. Waking a goroutine for each costs more than all
// the checks. It reports false, with nothing logged or sent, if the call must wait or is refused.
func (p *pipe) direct(s *session, r *request) bool {
	select {
	case <-p.turn:
	default:
		return false
	}
	if uses[r.Method] != manifest.KindTool || s.process == nil || s.options.Policy != nil {
		return false
	}
	r.hurried = true
	d, _, err := s.vetCall(r, manifest.KindTool)
	if err != nil {
		r.hurried = false
		return false
	}
	finish := func(answer reply, err error) {
		if answer, wanted := s.conclude(r, answer, err); wanted {
			p.write(answer.Message)
		}
		p.due.Add(-1)
	}
	p.due.Add(1)
	if err := s.letOut(r, d, nil); err != nil {
		finish(reply{}, err)
		return true
	}
	// Anomalies are only reported, so they are looked for while the server works.
	defer s.sight(r, Event{Name: d.Name})
	if r.hurried = false; !s.post(r, finish) {
		p.inTurn(r.Method, func(sent func()) {
			r.sent = sent
			finish(s.relay(r, nil))
		})
	}
	return true
}

// post is [session.relay] without the wait. Unless it reports false, it calls finish once.
func (s *session) post(r *request, finish func(reply, error)) bool {
	// The lock keeps an answer or a cancellation back until the call is out, and open lets only the first count.
	var mu sync.Mutex
	var open bool
	var unwatch func() bool
	m, c := r.Message, &call{request: r}
	first := func() (was bool) {
		mu.Lock()
		defer mu.Unlock()
		if was, open = open, false; was {
			unwatch()
			s.unregister(c)
		}
		return was
	}
	c.then = func(o outcome) {
		if first() {
			finish(s.vetAnswer(o.reply, o.err))
		}
	}
	mu.Lock()
	defer mu.Unlock()
	s.register(c, &m)
	open = s.process.Post(m, func(err error) {
		if err != nil {
			s.end(unreachable(s.serverFailure(err)))
		}
	})
	if !open {
		s.unregister(c)
		return false
	}
	unwatch = context.AfterFunc(r.ctx, func() {
		if first() {
			s.cancelCall(r, m)
			finish(reply{}, context.Cause(r.ctx))
		}
	})
	return true
}

// answerPosted takes the response to a call that was posted. It has been written to the client by the return.
func (s *session) answerPosted(m wire.Message) bool {
	s.mu.Lock()
	c := s.calls[string(m.ID)]
	s.mu.Unlock()
	if m.Method != "" || c == nil || c.then == nil {
		return false
	}
	s.fromServer(m, nil)
	return true
}
