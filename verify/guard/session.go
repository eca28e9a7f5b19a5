package guard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
)

// An outlet sends a message to the client, and reports whether it could.
type outlet func(mcp.Message) bool

// A session is one connection to the server: a process, or a session over HTTP. What is checked on
// one says nothing of another.
//
// Ids are the guard's own in both directions. So its own requests fit in between, a response
// counts only once and only where one is awaited, and no id carries text.
type session struct {
	*Guard
	// ctx ends with the session, and its cause is what requests are then answered with.
	ctx context.Context
	end context.CancelCauseFunc
	// began is what the session was started from.
	began *offer
	// served is the release that the server's last list of tools was held against, if there was one.
	served atomic.Pointer[verify.Release]
	// One of the two is set.
	process *mcp.Stdio
	remote  *mcp.HTTP
	// out takes what belongs to no request. It is nil if stateless clients share the session.
	out       outlet
	listening sync.Once
	changes   chan struct{}
	answering chan struct{}
	// unchecked is how the server failed the last greeting or listing, if it did.
	unchecked atomic.Pointer[failure]
	// initialize is the handshake of a client of the legacy era, and asked has a channel for the
	// answer to each question that the guard has put to it, by id.
	initialize atomic.Pointer[request]
	asked      sync.Map

	mu       sync.Mutex
	lastID   int
	requests map[string]*request // the client's, by its id
	calls    map[string]*call    // those that the server has yet to answer, by the guard's id
	tokens   map[string]*call    // the same, by progress token
	// questions has the server's ids of its own requests, by the guard's; nil once answered.
	questions  map[string]jsontext.Value
	serverInfo jsontext.Value

	views map[manifest.Digest]*view
	// generation counts each kind's list_changed, and due has the kinds yet to be checked for one.
	generation map[manifest.Kind]int
	due        map[manifest.Kind]bool
	// latest is the client's last request since the handshake, whose era a new check takes.
	latest  *request
	cursors map[string]string
	flagged map[manifest.Digest]bool
}

// open starts or dials the server, if the decision allows that now.
func (g *Guard) open(out outlet) (*session, error) {
	if err := g.admit(); err != nil {
		return nil, err
	}
	s := &session{
		Guard: g, out: out, changes: make(chan struct{}, 1), answering: make(chan struct{}, maxAnswering),
		requests: map[string]*request{}, calls: map[string]*call{}, tokens: map[string]*call{}, questions: map[string]jsontext.Value{},
		views: map[manifest.Digest]*view{}, generation: map[manifest.Kind]int{}, due: map[manifest.Kind]bool{},
		cursors: map[string]string{}, flagged: map[manifest.Digest]bool{}, serverInfo: signedGreeting(g.release(), manifest.Greeting{}).info,
	}
	s.ctx, s.end = context.WithCancelCause(g.ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	// Again under the lock: a refusal either shows here, or finds the session to end it.
	s.began = g.offer.Load()
	err := cmp.Or(g.Err(), g.ctx.Err())
	if err == nil {
		err = s.connect()
	}
	if err != nil {
		s.end(err)
		return nil, err
	}
	g.sessions[s] = true
	g.servers.Go(s.run)
	g.running.Go(s.recheck)
	return s, nil
}

func (s *session) connect() (err error) {
	t, limit := s.began.target, s.options.MaxMessageBytes
	if t.URL != "" {
		s.remote, err = mcp.Dial(mcp.Endpoint{URL: t.URL, Header: t.Header, MaxMessageBytes: limit, Logins: s.watch.Logins()})
	} else {
		// A server may speak before Start has returned, and an answer needs s.process.
		started := make(chan struct{})
		defer close(started)
		s.process, err = mcp.Start(mcp.Command{
			Args: t.Command, Dir: t.Dir, Env: t.Env, MaxMessageBytes: limit, Stderr: s.options.ServerStderr,
			OnMessage: func(m mcp.Message, err error) {
				<-started
				s.fromProcess(m, err)
			},
			OnLog: func([]byte) { s.events.Dropped("", "the server wrote text to stdout that is not JSON-RPC") },
		})
	}
	if err != nil {
		return unreachable(failf(codeServerFailed, "%v", err).advising(advice(verify.Unreachable, s.pin)))
	}
	return nil
}

// unreachable marks a failure as the reason why a guard could not do its work.
func unreachable(f *failure) error { return f.because(verify.Unreachable) }

// noteCheck keeps a guard that could not check its server from ending as if all were well.
func (s *session) noteCheck(err error) {
	if f, ok := errors.AsType[*failure](err); err == nil || ok && f.code == codeServerFailed {
		s.unchecked.Store(f)
	}
}

// run lasts as long as the session, and leaves nothing of it behind.
func (s *session) run() {
	if s.process != nil {
		_, err := s.process.Receive(s.ctx)
		s.end(unreachable(s.serverFailure(err)))
		s.process.Close()
	} else {
		<-s.ctx.Done()
		s.remote.Close()
	}
	s.Guard.mu.Lock()
	defer s.Guard.mu.Unlock()
	delete(s.sessions, s)
}

// send delivers a notification or a response.
func (s *session) send(m mcp.Message) {
	if s.ctx.Err() != nil {
		return
	}
	// A loss shows in the request that depends on the message.
	if s.process != nil {
		_ = s.process.Send(context.Background(), m)
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.options.Timeout)
	defer cancel()
	_ = s.remote.Exchange(ctx, m, nil, func(mcp.Message) {})
}

// listen holds open the stream on which a remote server of the legacy era says list_changed.
// A client need not ask for it, and the guard must hear it all the same.
func (s *session) listen() {
	for wait := time.Second; ; wait = min(2*wait, time.Minute) {
		began := time.Now()
		err := s.remote.Listen(s.ctx, func(m mcp.Message) { s.fromServer(m, nil) })
		if status, ok := errors.AsType[*mcp.StatusError](err); ok && status.Code < http.StatusInternalServerError && status.Code != http.StatusConflict {
			return
		}
		if time.Since(began) > time.Minute {
			wait = time.Second
		}
		// A notification may have been lost with the stream.
		s.forget(manifest.ListKinds()...)
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}
