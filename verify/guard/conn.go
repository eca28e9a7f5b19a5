package guard

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
)

// A Conn is a connection to the server for a client in this process. It is checked like any other.
// Its responses name no file on this machine, so they can be passed to a remote client.
type Conn struct {
	guard   *Guard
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
	Out func(mcp.Message) bool
	// Until ends when the client has taken the response, or has hung up. Until then the response counts against
	// [Options.Budget]. It may be nil.
	Until context.Context
	// Caller is who asks. A request that names a tool, a prompt or a resource is refused without one.
	Caller *Caller
}

// A Reply is the response to a [Request].
type Reply struct {
	mcp.Message
	// Err is set if the guard has answered in place of the server. Its text is for the operator.
	Err error
	// Confirming says that the result is the guard's own question, and that the call has not been sent.
	Confirming bool
}

// A Person is one of a gateway's principals, whose connections use nothing that others have stored.
type Person struct {
	// DataDir replaces the data folder of a confined server.
	DataDir string
	// Logins replaces the logins of this machine's user. It may be nil.
	Logins *oauth.Store
}

// Connect starts or dials the server. Messages that belong to no request go to unasked, which is nil
// in the stateless era. The caller must call [Conn.Close], and pass an error to a client only through
// [ClientError]. Without a person, the connection has the logins and data of this machine's user.
func (g *Guard) Connect(unasked func(mcp.Message) bool, person *Person) (*Conn, error) {
	c, opened := &Conn{guard: g}, make(chan struct{})
	defer close(opened)
	var out outlet
	if unasked != nil {
		out = func(m mcp.Message) bool {
			<-opened
			return c.answerPing(m) || unasked(m)
		}
	}
	var err error
	if c.session, err = g.open(out, person); err != nil {
		return nil, err
	}
	return c, nil
}

// answerPing reports whether m is a ping. A ping concerns only this connection, so it is not passed on.
func (c *Conn) answerPing(m mcp.Message) bool {
	if m.Method != "ping" || !m.IsRequest() {
		return false
	}
	go c.session.respond(mcp.Message{ID: m.ID, Result: mcp.Object()})
	return true
}

// Do returns the response. The end of ctx cancels the request.
func (c *Conn) Do(ctx context.Context, asked Request) Reply {
	r, err := parseRequest(mcp.Message{Method: asked.Method, Params: asked.Params})
	if err == nil {
		r.header, r.caller = asked.Header, cmp.Or(asked.Caller, &Caller{unknown: true})
		r.until = asked.Until
		r.ID = strconv.AppendInt(nil, c.lastID.Add(1), 10)
		err = c.session.accept(r)
	}
	if err != nil {
		return Reply{Message: c.guard.errorReply(nil, err).Message, Err: err}
	}
	r.out = func(m mcp.Message) bool { return c.answerPing(m) || asked.Out != nil && asked.Out(m) }
	defer r.cancelWith(ctx)()
	answer, _ := c.guard.serveOrEnd(c.session, r)
	return Reply{Message: answer.Message, Err: answer.err, Confirming: answer.confirming}
}

// Send passes on a notification, or the response to a request of the server's.
func (c *Conn) Send(m mcp.Message) {
	if m.Method == "" {
		c.session.respond(m)
	} else {
		c.session.notify(m)
	}
}

// Context ends when the server has ended, or may no longer be used.
func (c *Conn) Context() context.Context { return c.session.state.ctx }

// Close ends the server's process or session.
func (c *Conn) Close() { c.session.state.end(errHungUp) }

// Withdrawal returns why nothing more of this server may reach a client, or nil. Ask it before
// passing on a result that was kept for later.
func (c *Conn) Withdrawal() error { return c.session.state.withdrawal() }
