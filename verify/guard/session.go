package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// An outlet sends a message to the client, and reports whether it could.
type outlet func(mcp.Message) bool

func discard(mcp.Message) bool { return false }

// A session is one connection to the server: a process, or a session over HTTP. What has been checked
// on one session says nothing about another.
type session struct {
	state   *sessionState
	server  *upstream
	content *contentChecker
	results *resultFilter
	lists   *lister
	inbound *inbound
	// initialize is the handshake of a client of the legacy era.
	initialize    atomic.Pointer[request]
	confirmations mcp.Questions
	hang          hangCheck

	// mu guards requests, which has the client's open requests by their id.
	mu       sync.Mutex
	requests map[string]*request
}

// open starts or dials the server, if it may be used now. Messages that belong to no request go to
// out, which is nil if stateless clients share the session.
func (g *Guard) open(out outlet, person *Person) (*session, error) {
	if err := cmp.Or(g.state.admit(), g.checkAccess()); err != nil {
		return nil, err
	}
	checked := g.state.release()
	releaseCode, err := g.state.code.use(g.sessions.ctx, checked)
	if err != nil {
		g.events.Notice(withAdvice(err, g.state.pin).Error())
		return nil, withAdvice(err, g.state.pin)
	}
	s, err := g.addSession(out, person, checked.Code().Digest())
	if err == nil {
		context.AfterFunc(s.state.ctx, releaseCode)
		return s, nil
	}
	releaseCode()
	if errors.Is(err, errReleaseMoved) {
		return g.open(out, person)
	}
	return nil, err
}

// addSession connects to the current release, if its code is the one that has been checked.
func (g *Guard) addSession(out outlet, person *Person, checked manifest.Digest) (*session, error) {
	return g.sessions.add(func() (*session, error) {
		state := &sessionState{pin: g.state, events: g.events, started: g.state.current.Load(), person: person}
		if err := g.Err(); err != nil {
			return nil, err
		}
		if state.started.release.Code().Digest() != checked {
			return nil, errReleaseMoved
		}
		state.ctx, state.end = context.WithCancelCause(g.sessions.ctx)
		s := &session{state: state, requests: map[string]*request{}}
		s.server = newUpstream(state, &g.options)
		s.content, s.results = newContentChecker(state), newResultFilter(state, g.options.PolicyState, &g.schemas)
		s.server.onToken = s.results.addToken
		s.lists = newLister(state, s.server, &g.options, &s.results.secrets)
		s.inbound = &inbound{
			state: state, server: s.server, lists: s.lists, content: s.content, results: s.results, out: out,
			requests: map[string]jsontext.Value{},
		}
		if state.started.target.URL != "" {
			s.server.session = newRemoteSession(s)
		}
		err := s.server.connect(s.inbound.receive)
		if err != nil {
			state.end(err)
		}
		return s, err
	})
}

// accept registers a request, so that it can be cancelled from now on. Unless accept fails, the caller
// must go on to [Guard.serve].
func (s *session) accept(r *request) error {
	s.state.hideExtensions(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch key := mcp.IDKey(r.ID); {
	case max(len(s.requests), s.server.openCalls()) >= maxInFlight:
		return failf(mcp.CodeRefused, "more than the limit of %d requests are open", maxInFlight)
	case s.requests[key] != nil:
		return failf(mcp.CodeInvalidRequest, "a request with this id is still open")
	case s.inbound.out != nil:
		// Clients that share a session are left out: their ids may collide, and they cancel by hanging up.
		s.requests[key] = r
	}
	if r.stateless() {
		s.lists.latest.Store(r)
	}
	r.ctx, r.cancel = context.WithCancelCause(s.state.ctx)
	return nil
}

// finish undoes accept, and reports whether the client still wants the response.
func (s *session) finish(r *request) bool {
	s.mu.Lock()
	delete(s.requests, mcp.IDKey(r.ID))
	s.mu.Unlock()
	r.cancel(nil)
	return !errors.Is(context.Cause(r.ctx), errCancelled)
}

// notify passes on a notification from the client.
func (s *session) notify(m mcp.Message) {
	switch {
	case m.Method == mcp.MethodCancelled:
		s.cancelRequest(m.Params)
	case !clientNotifications[m.Method] && !s.state.allowsMethod(m.Method):
		s.state.events.Dropped(m.Method, "the client sent a notification that the guard does not know")
	default:
		s.server.send(m)
	}
	if m.Method != mcp.MethodInitialized {
		return
	}
	s.lists.latest.CompareAndSwap(nil, &request{})
	if s.server.remote != nil {
		s.server.session.listen()
	}
}

// cancelRequest acts on a client's notifications/cancelled. If the request was sent, its call tells the server.
func (s *session) cancelRequest(params jsontext.Value) {
	s.mu.Lock()
	r := s.requests[mcp.IDKey(mcp.At(params, "requestId"))]
	s.mu.Unlock()
	if r != nil {
		r.cancellation.Store(&params)
		r.cancel(errCancelled)
	}
}

// respond takes the client's response to a request from the guard or from the server.
func (s *session) respond(m mcp.Message) {
	if !s.confirmations.Answer(m) {
		s.inbound.respond(m)
	}
}

// elicit asks a client of the legacy era to confirm a call. It returns the result, or nil if there is none.
func (s *session) elicit(r *request, question jsontext.Value, wait time.Duration) jsontext.Value {
	ctx, cancel := context.WithTimeout(r.ctx, wait)
	defer cancel()
	// The client's other messages do not wait for a person.
	r.sent()
	result, _ := s.confirmations.Ask(ctx, mcp.Message{Method: mcp.MethodElicit, Params: question}, r.out)
	return result
}

// A sessionState knows whether one session may go on, and which release it is checked against.
type sessionState struct {
	// ctx ends with the session. From then on, requests are answered with its cause.
	ctx    context.Context
	end    context.CancelCauseFunc
	pin    *pinState
	events *telemetry.Recorder
	// started is what the session was started from.
	started *launchable
	// person is nil if the session is for this machine's user.
	person *Person
	// served is the release that the server's last list of tools was checked against, if any.
	served atomic.Pointer[verify.Release]
	// checkFailure is how the server failed the last greeting or listing, if it did.
	checkFailure atomic.Pointer[failure]
}

// release is the pin's current release. If that has another command than the running process, it is
// the release that the process was started as.
func (st *sessionState) release() *verify.Release {
	if now := st.pin.current.Load(); slices.Equal(now.target.Command, st.started.target.Command) {
		return now.release
	}
	return st.started.release
}

// servedRelease is the release that the session's events name.
func (st *sessionState) servedRelease() *verify.Release {
	return cmp.Or(st.served.Load(), st.release())
}

// releaseFor returns the release to check a live list against. During a deploy, a server with a
// following pin may still answer as the previous release.
func (st *sessionState) releaseFor(kind manifest.Kind, live []manifest.Definition) (*verify.Release, error) {
	if !st.pin.pin.Follow {
		return st.release(), nil
	}
	release, problem := st.release().Serving(live)
	changed := func(d manifest.Definition) bool {
		_, p := release.Match(d)
		return p != nil && p.Code == verify.Changed
	}
	// A deploy may come within seconds of its approval, and so before the next poll.
	if st.pin.rules.current().OnChange != lock.ServeSigned && slices.ContainsFunc(live, changed) {
		if !st.pin.checkNow() {
			// The change may well be approved, so it must not block the server.
			return nil, errHungUp
		}
		release, problem = st.release().Serving(live)
	}
	if problem != nil {
		return nil, st.withdraw(problem)
	}
	if kind == manifest.KindTool {
		st.served.Store(release)
	}
	return release, st.pin.err()
}

// withdraw ends this session only. It sets no block, so a new session works once the server runs a good release.
func (st *sessionState) withdraw(p *verify.Problem) error {
	err := withAdvice(p, st.pin.pin)
	err.sessionOnly = true
	if st.ctx.Err() == nil {
		st.end(err)
		st.events.Announce(refusedEvent(p).ForRelease(st.servedRelease()), err.advice)
	}
	return err
}

// withdrawal returns why nothing more from the server may reach a client, or nil. A status that is
// only missing stops new requests, but not the results of requests that were already sent.
func (st *sessionState) withdrawal() error {
	if p := st.pin.problem(); p != nil && !p.LacksStatus() {
		return withAdvice(p, st.pin.pin)
	}
	if cause, ok := errors.AsType[*pinRefusal](context.Cause(st.ctx)); ok {
		return cause
	}
	return nil
}

// noteCheck records how a greeting or a listing ended, so that a guard which could not check its
// server does not exit with success.
func (st *sessionState) noteCheck(err error) {
	if f, ok := errors.AsType[*failure](err); err == nil || ok && f.code == mcp.CodeServerFailed {
		st.checkFailure.Store(f)
	}
}

// serverDied reports whether the session has ended because the server exited or cannot be reached.
func (st *sessionState) serverDied() bool {
	f, ok := errors.AsType[*failure](context.Cause(st.ctx))
	return ok && f.reason == verify.Unreachable
}

// allowsMethod reports whether the pin lets a method pass unchecked. A pin cannot do that for a method
// that the guard checks, or a tools/call without an id would get through.
func (st *sessionState) allowsMethod(method string) bool {
	return slices.Contains(st.pin.pin.Guard.Methods, method) && callMethods[method] == "" &&
		listMethods[method] == "" && !serverRequests[method] && !emptyMethods[method] && !contentMethods[method]
}

// malformed logs a malformed message. Its error replaces the parser's, which would quote the server.
func (st *sessionState) malformed() error {
	st.events.Dropped("", "the server sent a malformed message")
	return serverFailure(&mcp.MalformedError{}, st.pin.pin)
}
