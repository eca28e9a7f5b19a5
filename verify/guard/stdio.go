package guard

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
)

// drainWait is how long open calls may still take after the client has closed stdin.
const drainWait, drainPoll = 5 * time.Second, 5 * time.Millisecond

// A stdioClient is a client that talks to the guard over stdin and stdout.
type stdioClient struct {
	guard *Guard
	// ctx ends when the client has left, or the server has died.
	ctx     context.Context
	quit    context.CancelFunc
	session atomic.Pointer[session]
	// startErr is why the last attempt to start the server failed.
	startErr atomic.Pointer[error]

	// previous is closed when the client's last message has been sent. So messages reach the server in
	// order, even if one of them has to wait for a listing. Only the goroutine that reads stdin uses it.
	previous chan struct{}
	// unsent bounds the messages that wait for their turn.
	unsent chan struct{}
	// jobs reaches the goroutine that is kept for the next message, while that is idle.
	jobs chan func()
	// open counts the messages to wait for when the client closes stdin. starting counts the open
	// greetings and listings, and the messages that have not been sent yet.
	open, starting atomic.Int32

	// mu guards out and encoder.
	mu      sync.Mutex
	out     io.Writer
	encoder mcp.Encoder
}

// Refuse answers each request with the reason why there is no guard, until in or ctx ends.
// If the process only exited, the client would show the user nothing.
func Refuse(ctx context.Context, in io.Reader, out io.Writer, reason error) {
	c := &stdioClient{out: out}
	c.ctx, c.quit = context.WithCancel(ctx)
	go func() {
		defer c.quit()
		for m, err := range mcp.ReadMessages(in, mcp.DefaultMaxMessageBytes) {
			if err != nil || m.IsRequest() {
				c.write(errorReply(defaultSpeaker, m.ID, cmp.Or(asFailure(err), reason)).Message)
			}
		}
	}()
	<-c.ctx.Done()
}

// ServeStdio serves one client until in ends, ctx ends or the server dies. It writes only messages
// to out. It returns why the server could not be used at that time, or nil.
func (g *Guard) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	c := &stdioClient{guard: g, out: out, previous: make(chan struct{}), unsent: make(chan struct{}, maxInFlight)}
	close(c.previous)
	c.jobs = make(chan func())
	c.ctx, c.quit = context.WithCancel(ctx)
	defer c.quit()
	go func() {
		for job := range c.jobs {
			job()
		}
	}()
	go func() {
		defer c.quit()
		defer close(c.jobs)
		for m, err := range mcp.ReadMessages(in, g.options.MaxMessageBytes) {
			if err != nil {
				c.write(g.errorReply(m.ID, asFailure(err)).Message)
			} else {
				c.receive(m)
			}
		}
		c.drain()
	}()
	<-c.ctx.Done()
	return cmp.Or(g.Err(), c.sessionErr())
}

// sessionErr returns why the client's session failed or could not start, or nil.
func (c *stdioClient) sessionErr() error {
	if s := c.session.Load(); s != nil {
		cause := context.Cause(s.state.ctx)
		if r, ok := errors.AsType[*pinRefusal](cause); ok && r.sessionOnly || s.state.serverDied() {
			return cause
		}
		if f := s.state.checkFailure.Load(); f != nil {
			return unreachable(f)
		}
	}
	return *cmp.Or(c.startErr.Load(), new(error))
}

func (c *stdioClient) receive(m mcp.Message) {
	switch s := c.session.Load(); {
	case m.IsRequest():
		c.request(m)
	case s == nil:
	case m.Method == "":
		// A response does not wait for its turn, since an earlier request may be waiting for it. It has its
		// own goroutine, so that the guard goes on reading stdin even if the server does not read.
		c.open.Add(1)
		go func() {
			defer c.open.Add(-1)
			s.respond(m)
		}()
	case m.Method == mcp.MethodCancelled:
		s.cancelRequest(m.Params)
	default:
		c.inOrder(m.Method, func(func()) { s.notify(m) })
	}
}

func (c *stdioClient) request(m mcp.Message) {
	r, err := parseRequest(m)
	if err != nil {
		c.write(c.guard.errorReply(m.ID, err).Message)
		return
	}
	s, err := c.sessionFor(r)
	if err == nil {
		err = s.accept(r)
	}
	if err != nil {
		c.write(c.guard.refuse(r, err).Message)
		return
	}
	r.out = c.forward
	c.inOrder(m.Method, func(sent func()) {
		r.sent = sent
		if answer, wanted := c.guard.serve(s, r); wanted {
			c.respond(s, answer)
		}
	})
}

// sessionFor starts the server for the first request that may be sent. If a withdrawal has ended the
// server and been lifted, it starts it again for a request that needs no earlier handshake.
func (c *stdioClient) sessionFor(r *request) (*session, error) {
	needsHandshake := r.Method != mcp.MethodInitialize && !r.stateless()
	if s := c.session.Load(); s != nil && (s.state.ctx.Err() == nil || s.state.serverDied() || needsHandshake) {
		return s, nil
	}
	s, err := c.guard.open(c.forward, nil)
	c.startErr.Store(nil)
	code := verify.CodeOf(err)
	if code == verify.Unreachable || code == verify.CodeChanged || code == verify.Unconfined {
		c.startErr.Store(new(err))
	}
	if err != nil {
		return nil, err
	}
	c.session.Store(s)
	stop := context.AfterFunc(c.ctx, func() { s.state.end(errHungUp) })
	context.AfterFunc(s.state.ctx, func() {
		stop()
		// A client restarts a server that has died, so the guard exits with it. After a refusal it stays.
		if s.state.serverDied() {
			c.await(&c.open, drainWait)
			c.quit()
		}
	})
	return s, nil
}

// inOrder runs work once the previous message has been sent. The next message goes when work calls
// sent, or returns.
func (c *stdioClient) inOrder(method string, work func(sent func())) {
	previous, mine := c.previous, make(chan struct{})
	c.previous = mine
	c.unsent <- struct{}{}
	c.starting.Add(1)
	// A subscription never ends by itself, so drain does not wait for one.
	if method != mcp.MethodListen {
		c.open.Add(1)
	}
	c.start(func() {
		sent := sync.OnceFunc(func() {
			close(mine)
			<-c.unsent
			if !isDiscovery(method) {
				c.starting.Add(-1)
			}
		})
		<-previous
		work(sent)
		sent()
		if isDiscovery(method) {
			c.starting.Add(-1)
		}
		if method != mcp.MethodListen {
			c.open.Add(-1)
		}
	})
}

// start runs a job in another goroutine. It keeps one goroutine for the next job, because a new one
// would spend a tenth of a small call on growing its stack.
func (c *stdioClient) start(job func()) {
	select {
	case c.jobs <- job:
	default:
		go job()
	}
	// The job goes first, so that it does not wait for the next read of stdin.
	runtime.Gosched()
}

// drain answers what a client asked before it closed stdin. A script sends all its requests at once,
// even before a server under npx has started, so the time of that start does not count against its calls.
func (c *stdioClient) drain() {
	c.await(&c.starting, c.guard.options.Timeout)
	if c.await(&c.open, c.guard.drainWait) {
		return
	}
	if s := c.session.Load(); s != nil {
		const text = "the server had not answered when it was ended, after the client closed stdin"
		s.state.end(failf(mcp.CodeServerFailed, text))
		c.await(&c.open, drainWait)
	}
}

// await reports whether the count came to zero in time.
func (c *stdioClient) await(count *atomic.Int32, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for count.Load() > 0 && c.ctx.Err() == nil && time.Now().Before(deadline) {
		time.Sleep(drainPoll)
	}
	return count.Load() == 0
}

// write sends a message of the guard's own.
func (c *stdioClient) write(m mcp.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeLocked(m)
}

// forward sends a request or a notification. Like respond, it checks the pin's state once it has the
// lock, because a client that does not read can keep a message waiting until after a withdrawal.
func (c *stdioClient) forward(m mcp.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.guard.Err() == nil && c.writeLocked(m)
}

func (c *stdioClient) respond(s *session, answer reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := s.state.withdrawal(); err != nil && answer.err == nil {
		answer = c.guard.errorReply(answer.ID, err)
	}
	c.writeLocked(answer.Message)
}

func (c *stdioClient) writeLocked(m mcp.Message) bool {
	line, err := c.encoder.Line(m)
	if err != nil || c.ctx.Err() != nil {
		return false
	}
	if _, err = c.out.Write(line); err != nil {
		c.quit()
	}
	return err == nil
}
