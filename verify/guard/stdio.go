package guard

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/internal/wire"
)

// drainWait is how long the answers that are still due may take once the client has hung up.
const drainWait, drainPoll = 5 * time.Second, 5 * time.Millisecond

// A pipe is a client on stdio.
type pipe struct {
	guard *Guard
	// gone ends with the client, or with a server that has died.
	gone context.Context
	quit context.CancelCauseFunc
	// due counts the messages that are worth waiting for when the client hangs up.
	due atomic.Int32
	// turn is closed when the client's last message has gone out. Messages reach the server in
	// the order in which they came, also if one of them has to wait for a listing.
	turn    chan struct{}
	queue   chan struct{}
	session *session

	mu      sync.Mutex
	out     io.Writer
	failure error // of the last attempt to start the server
}

var errHungUp = errors.New("the client has hung up")

// ServeStdio serves one client until in ends, ctx ends or the server dies. Only messages are written
// to out. It returns why the server could not be used at that time, or nil.
func (g *Guard) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	p := &pipe{guard: g, out: out, turn: make(chan struct{}), queue: make(chan struct{}, maxInFlight)}
	close(p.turn)
	p.gone, p.quit = context.WithCancelCause(ctx)
	defer p.quit(nil)
	go func() {
		read(in, g.options.MaxMessageBytes, p.write, p.take)
		p.drain()
		p.quit(errHungUp)
	}()
	<-p.gone.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.out = io.Discard
	if cause := context.Cause(p.gone); codeOf(cause) != "" {
		return cmp.Or(g.Err(), cause)
	}
	return cmp.Or(g.Err(), p.failure)
}

// Refuse answers each request with the reason why there is no guard, until in or ctx ends.
// A client that only saw the process exit would show a person nothing.
func Refuse(ctx context.Context, in io.Reader, out io.Writer, reason error) {
	p := &pipe{out: out}
	p.gone, p.quit = context.WithCancelCause(ctx)
	go func() {
		read(in, defaultMessageBytes, p.write, func(m wire.Message) {
			if m.IsRequest() {
				p.write(replyTo(m.ID, reason).Message)
			}
		})
		p.quit(errHungUp)
	}()
	<-p.gone.Done()
}

func read(in io.Reader, limit int, out outlet, take func(wire.Message)) {
	for line, err := range wire.Lines(in, limit) {
		var m wire.Message
		if err == nil {
			m, err = wire.Decode(line)
		}
		if err != nil {
			out(malformed(line, err).Message)
		} else {
			take(m)
		}
	}
}

func (p *pipe) write(m wire.Message) bool {
	line, err := wire.Encode(m)
	if err != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, err = p.out.Write(append(line, '\n')); err != nil {
		p.quit(errHungUp)
	}
	return err == nil
}

func (p *pipe) take(m wire.Message) {
	switch s := p.session; {
	case m.IsRequest():
		p.request(m)
	case s == nil:
	case m.Method == "":
		// The request whose turn it is may be waiting for this.
		s.respond(m)
	case m.Method == methodCancelled:
		s.cancelRequest(m.Params)
	default:
		p.inTurn(true, func(func()) { s.notify(m) })
	}
}

func (p *pipe) request(m wire.Message) {
	r, err := parseRequest(m)
	if err != nil {
		p.write(replyTo(m.ID, err).Message)
		return
	}
	if err = p.connect(r); err == nil {
		err = p.session.accept(r)
	}
	if err != nil {
		p.write(p.guard.refuse(r, err).Message)
		return
	}
	s := p.session
	r.out = p.write
	p.inTurn(m.Method != methodListen, func(sent func()) {
		r.sent = sent
		if answer, wanted := s.serve(r); wanted {
			p.write(answer.Message)
		}
	})
}

// connect starts the server for the first request that may go out. After a withdrawal has ended
// it and been lifted, it does so again for a request that needs no earlier handshake.
func (p *pipe) connect(r *request) error {
	if s := p.session; s != nil && (s.ctx.Err() == nil || died(s) || r.Method != methodInitialize && !r.modern()) {
		return nil
	}
	s, err := p.guard.open(p.write)
	p.mu.Lock()
	if p.failure = nil; codeOf(err) == verify.Unreachable {
		p.failure = err
	}
	p.mu.Unlock()
	if err != nil {
		return err
	}
	p.session = s
	stop := context.AfterFunc(p.gone, func() { s.end(errHungUp) })
	context.AfterFunc(s.ctx, func() {
		// A client restarts a server that has died, so the guard goes with it. A refusal is kept up.
		if stop(); died(s) {
			p.drain()
			p.quit(context.Cause(s.ctx))
		}
	})
	return nil
}

func died(s *session) bool {
	_, ok := errors.AsType[coded](context.Cause(s.ctx))
	return ok
}

// inTurn runs work once the message before has gone out. The next goes when work says so, or ends.
func (p *pipe) inTurn(awaited bool, work func(sent func())) {
	before, mine := p.turn, make(chan struct{})
	p.turn = mine
	p.queue <- struct{}{}
	if awaited {
		p.due.Add(1)
	}
	go func() {
		sent := sync.OnceFunc(func() {
			close(mine)
			<-p.queue
		})
		<-before
		work(sent)
		if sent(); awaited {
			p.due.Add(-1)
		}
	}()
}

func (p *pipe) drain() {
	for deadline := time.Now().Add(drainWait); p.due.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(drainPoll)
	}
}
