package guard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/wire"
)

// A Conn is a connection to the server for a client in this process. It is checked as any other.
// Its errors name no file of this machine, so they can be passed on to another.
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
	// Principal is logged with a call. After names the tool that they called before it.
	Principal, After string
	// Authorize, if not nil, is asked about a call, a prompt or a read once the guard would let it
	// pass. It returns the parameters to send, in which the name and the arguments must be as they
	// were, or nil to hold the request back. The text of its error is logged.
	Authorize func(signed manifest.Definition) (params jsontext.Value, err error)
}

// Connect starts or dials the server. Unasked takes what belongs to no request, and is nil for the
// stateless era. The caller must call [Conn.Close].
func (g *Guard) Connect(unasked func(Message) bool) (*Conn, *RPCError) {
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
		return nil, replyTo(nil, g.discreet(err)).Error
	}
	return c, nil
}

// pong answers a ping, which is about this connection and no further.
func (c *Conn) pong(m Message) bool {
	if m.Method != "ping" || !m.IsRequest() {
		return false
	}
	go c.session.respond(Message{ID: m.ID, Result: wire.Object()})
	return true
}

// Do returns the response. The end of ctx cancels the request.
func (c *Conn) Do(ctx context.Context, asked Request) Message {
	r, err := asked.parse()
	if err == nil {
		r.ID = strconv.AppendInt(nil, c.lastID.Add(1), 10)
		err = c.session.accept(r)
	}
	if err != nil {
		return replyTo(nil, err).Message
	}
	r.out = func(m Message) bool { return c.pong(m) || asked.Out != nil && asked.Out(m) }
	defer context.AfterFunc(ctx, func() { r.cancel(errCancelled) })()
	answer, _ := c.session.serve(r)
	return answer.Message
}

func (asked Request) parse() (*request, error) {
	r, err := parseRequest(Message{Method: asked.Method, Params: asked.Params})
	if err == nil {
		r.header, r.embedded = asked.Header, &asked
	}
	return r, err
}

// useEmbedded is [session.use] for a caller that decides on calls itself.
func (s *session) useEmbedded(r *request, kind manifest.Kind) (reply, error) {
	d, header, err := s.vetCall(r, kind)
	// The caller's own client may be stateless though the server is not.
	if kind == manifest.KindTool && r.header != nil && !r.modern() && d.Raw != nil && codeOf(err) == "" {
		_, mismatch := paramHeaders(r, d)
		err = cmp.Or(mismatch, err)
	}
	if err == nil {
		if r.Params, err = r.embedded.Authorize(d); r.Params == nil && err == nil {
			return reply{}, failf(codeRefused, "the request is held back")
		}
	}
	if err == nil && kind != manifest.KindResource {
		// A person may have taken minutes, in which the server can change.
		var now manifest.Definition
		if now, err = s.lookUp(r, kind); err == nil && now.Digest != d.Digest {
			err = failf(codeRefused, "the definition has changed since the call was allowed; call again")
		}
	}
	if err := s.letOut(r, d, err); err != nil {
		return reply{}, err
	}
	return s.relay(r, header)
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

// RecordUnsent logs a call that the caller has refused without a connection.
func (g *Guard) RecordUnsent(asked Request, reason string) {
	if r, err := asked.parse(); err == nil {
		g.refuse(r, cmp.Or(g.Err(), errors.New(reason)))
	}
}

// Signed returns what the pinned release may say. The caller must not change it.
func (g *Guard) Signed() manifest.Contents { return g.release().Manifest().Contents() }
