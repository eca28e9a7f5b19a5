package guard

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
)

// A pipe is a client on stdio.
type pipe struct {
	guard *Guard
	// gone ends with the client, or with a server that has died.
	gone context.Context
	quit context.CancelFunc
	// due counts the messages that are worth waiting for when the client hangs up, and checking
	// those of them that are, or stand behind, a greeting or a listing.
	due, checking atomic.Int32
	// turn is closed when the client's last message has gone out. Messages reach the server in
	// the order in which they came, also if one of them has to wait for a listing.
	turn    chan struct{}
	queue   chan struct{}
	session atomic.Pointer[session]
	// unstarted is why the last attempt to start the server failed.
	unstarted atomic.Pointer[error]

	mu      sync.Mutex
	out     io.Writer
	encoder mcp.Encoder
}

var errHungUp = errors.New("the client has hung up")

// ServeStdio serves one client until in ends, ctx ends or the server dies. Only messages are written
// to out. It returns why the server could not be used at that time, or nil.
func (g *Guard) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	p := &pipe{guard: g, out: out, turn: make(chan struct{}), queue: make(chan struct{}, maxInFlight)}
	close(p.turn)
	p.gone, p.quit = context.WithCancel(ctx)
	defer p.quit()
	go func() {
		read(in, g.options.MaxMessageBytes, p.write, p.take)
		p.hangUp()
		p.quit()
	}()
	<-p.gone.Done()
	if s := p.session.Load(); s != nil {
		if _, refused := errors.AsType[sessionRefusal](context.Cause(s.ctx)); refused || died(s) {
			return cmp.Or(g.Err(), context.Cause(s.ctx))
		}
		if f := s.unchecked.Load(); f != nil {
			return cmp.Or(g.Err(), unreachable(f))
		}
	}
	if err := p.unstarted.Load(); err != nil {
		return cmp.Or(g.Err(), *err)
	}
	return g.Err()
}

func (p *pipe) take(m mcp.Message) {
	switch s := p.session.Load(); {
	case m.IsRequest():
		p.request(m)
	case s == nil:
	case m.Method == "":
		// The request whose turn it is may be waiting for this. And a server that does not read
		// must not keep the guard from reading, or it would never see the client leave.
		p.due.Add(1)
		go func() {
			defer p.due.Add(-1)
			s.respond(m)
		}()
	case m.Method == methodCancelled:
		s.cancelRequest(m.Params)
	default:
		p.inTurn(m.Method, func(func()) { s.notify(m) })
	}
}

func (p *pipe) request(m mcp.Message) {
	r, err := parseRequest(m)
	if err != nil {
		p.write(replyTo(m.ID, err).Message)
		return
	}
	s, err := p.connect(r)
	if err == nil {
		err = s.accept(r)
	}
	if err != nil {
		p.write(p.guard.refuse(r, err).Message)
		return
	}
	r.out = p.forward
	p.inTurn(m.Method, func(sent func()) {
		r.sent = sent
		if answer, wanted := s.serve(r); wanted {
			p.respond(s, answer)
		}
	})
}

// connect starts the server for the first request that may go out. After a withdrawal has ended
// it and been lifted, it does so again for a request that needs no earlier handshake.
func (p *pipe) connect(r *request) (*session, error) {
	if s := p.session.Load(); s != nil && (s.ctx.Err() == nil || died(s) || r.Method != methodInitialize && !r.modern()) {
		return s, nil
	}
	s, err := p.guard.open(p.forward)
	if p.unstarted.Store(nil); codeOf(err) == verify.Unreachable {
		p.unstarted.Store(&err)
	}
	if err != nil {
		return nil, err
	}
	p.session.Store(s)
	stop := context.AfterFunc(p.gone, func() { s.end(errHungUp) })
	context.AfterFunc(s.ctx, func() {
		// A client restarts a server that has died, so the guard goes with it. A refusal is kept up.
		if stop(); died(s) {
			p.await(&p.due, drainWait)
			p.quit()
		}
	})
	return s, nil
}

func died(s *session) bool {
	f, ok := errors.AsType[*failure](context.Cause(s.ctx))
	return ok && f.reason == verify.Unreachable
}
