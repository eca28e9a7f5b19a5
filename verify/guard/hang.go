package guard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

// This file ends a server that hangs, so that the next request can start one that works. It applies over HTTP and in
// the gateway. A client on stdio restarts its guard instead.

// StartPatience is how many times [Options.Timeout] a server may take to give its first answer.
const StartPatience = 10

// A hangCheck has what a session needs to tell a server that hangs from one that is starting or busy.
type hangCheck struct {
	running atomic.Bool

	// mu guards sent, which has the calls that the server may be working on.
	mu   sync.Mutex
	sent map[*request]bool
}

func (h *hangCheck) add(r *request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sent == nil {
		h.sent = map[*request]bool{}
	}
	h.sent[r] = true
}

func (h *hangCheck) remove(r *request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sent, r)
}

// isAwaited reports whether a client still waits for a call. A server may answer nothing else until that is done.
func (h *hangCheck) isAwaited() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for r := range h.sent {
		if r.ctx.Err() == nil && (r.until == nil || r.until.Err() == nil) {
			return true
		}
	}
	return false
}

// serveOrEnd is [Guard.serve]. If the client gives up or the request times out, it also checks whether the server
// hangs.
func (g *Guard) serveOrEnd(s *session, r *request) (reply, bool) {
	if r.Method == mcp.MethodListen {
		// Hanging up is the normal end of a subscription.
		return g.serve(s, r)
	}
	if !isDiscovery(r.Method) {
		r.sent = func() { s.hang.add(r) }
		defer s.hang.remove(r)
	}
	if r.until != nil {
		defer context.AfterFunc(r.until, s.endIfHung)()
	}
	// This does not wait for serve, which may itself be stuck in telling the server of the cancellation.
	context.AfterFunc(r.ctx, func() {
		if errors.Is(context.Cause(r.ctx), errCancelled) {
			s.endIfHung()
		}
	})
	began := time.Now()
	answer, wanted := g.serve(s, r)
	if answer.err != nil && time.Since(began) >= g.options.Timeout {
		go s.endIfHung()
	}
	return answer, wanted
}

// endIfHung ends the session if the server answers nothing at all, and no client waits for it.
func (s *session) endIfHung() {
	if s.hang.running.Swap(true) {
		return
	}
	defer s.hang.running.Store(false)
	for tries := 1; !s.responds() && s.state.ctx.Err() == nil; tries++ {
		isStarting := !s.server.hasAnswered.Load() && tries < StartPatience
		if !isStarting && !s.hang.isAwaited() {
			s.state.events.Notice(string(s.state.pin.pin.Name) + " has stopped answering, so its session was ended")
			s.state.end(errHungUp)
			return
		}
	}
}

// responds reports false if the server gives no answer at all to a request that changes nothing.
func (s *session) responds() bool {
	m := mcp.Message{Method: "ping"}
	own := &request{out: discard, sent: func() {}, ctx: s.state.ctx}
	if latest := s.lists.latest.Load(); latest != nil && latest.stateless() {
		meta := mcp.With(latest.params["_meta"], nil, mcp.KeyProgress)
		m, own.meta = mcp.Message{Method: mcp.MethodDiscover, Params: mcp.With(nil, meta, "_meta")}, latest.meta
	}
	ctx, cancel := s.lists.withTimeout(own)
	defer cancel()
	_, err := s.server.roundTrip(ctx, own, m, nil)
	return err == nil || ctx.Err() == nil
}
