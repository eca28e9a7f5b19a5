package guard

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

// A Conn is a connection to the server for a client in this process. It is checked as any other.
// Its responses name no file of this machine, so they can be passed on to another.
type Conn struct {
	session *session
	lastID  atomic.Int64
}

// A Request is what a [Conn] asks of the server.
type Request struct {
	Method string
	// Params must be a valid JSON object without duplicate keys, or nil.
	Params jsontext.Value
	// Header, if not nil, has the Mcp-Param headers that must mirror the arguments.
	Header http.Header
	// Out takes what the server says about this request, and reports whether it could. It may be nil.
	Out func(Message) bool
	// Caller is who asks. A request that names a tool, a prompt or a resource is refused without one.
	Caller *Caller
}

// A Reply is the response to a [Request].
type Reply struct {
	Message
	// Err is set if the guard has answered in place of the server. Its text is for the operator.
	Err error
	// Confirming says that the result is the guard's own question, and that the call has not gone out.
	Confirming bool
}

// Connect starts or dials the server. Unasked takes what belongs to no request, and is nil for the
// stateless era. The caller must call [Conn.Close], and word an error with [ClientError].
func (g *Guard) Connect(unasked func(Message) bool) (*Conn, error) {
	c, opened := new(Conn), make(chan struct{})
	defer close(opened)
	var out outlet
	if unasked != nil {
		out = func(m Message) bool {
			<-opened
			return c.pong(m) || unasked(m)
		}
	}
	var err error
	if c.session, err = g.open(out); err != nil {
		return nil, err
	}
	return c, nil
}

// pong answers a ping, which is about this connection and no further.
func (c *Conn) pong(m Message) bool {
	if m.Method != "ping" || !m.IsRequest() {
		return false
	}
	go c.session.respond(Message{ID: m.ID, Result: mcp.Object()})
	return true
}

// Do returns the response. The end of ctx cancels the request.
func (c *Conn) Do(ctx context.Context, asked Request) Reply {
	r, err := asked.parse()
	if err == nil {
		r.ID = strconv.AppendInt(nil, c.lastID.Add(1), 10)
		err = c.session.accept(r)
	}
	if err != nil {
		return Reply{Message: replyTo(nil, err).Message, Err: err}
	}
	r.out = func(m Message) bool { return c.pong(m) || asked.Out != nil && asked.Out(m) }
	defer context.AfterFunc(ctx, func() { r.cancel(errCancelled) })()
	answer, _ := c.session.serve(r)
	return Reply{Message: answer.Message, Err: answer.err, Confirming: answer.confirming}
}

func (asked Request) parse() (*request, error) {
	r, err := parseRequest(Message{Method: asked.Method, Params: asked.Params})
	if err != nil {
		return nil, err
	}
	r.header, r.caller = asked.Header, cmp.Or(asked.Caller, &Caller{unknown: true})
	return r, nil
}

// Send passes on a notification, or the response to a request of the server's.
func (c *Conn) Send(m Message) {
	if m.Method == "" {
		c.session.respond(m)
	} else {
		c.session.notify(m)
	}
}

// Done is closed when the server has ended, or may no longer be used.
func (c *Conn) Done() <-chan struct{} { return c.session.ctx.Done() }

// Close ends the server's process or session.
func (c *Conn) Close() { c.session.end(errHungUp) }

// Withdrawal returns why nothing more of this server may reach a client, or nil. Ask it before
// passing on a result that was kept for later.
func (c *Conn) Withdrawal() error { return c.session.withdrawal() }

// Signed returns what the pinned release may say. The caller must not change it.
func (g *Guard) Signed() manifest.Contents { return g.release().Manifest().Contents() }
