package guard

import (
	"cmp"
	"net/http"

	"github.com/assay-mcp/assay/verify/mcp"
)

// A Message is a JSON-RPC message, with its id, parameters and result as they were spelled.
type Message = mcp.Message

// An RPCError is the error member of a [Message].
type RPCError = mcp.Error

// An Exchange is one HTTP request to an MCP endpoint, and its reply. With it, a program that
// serves several guards reads and answers by the rules of [Guard.ServeHTTP].
type Exchange struct {
	// Message is what was posted.
	Message
	// Stateless says that it belongs to the era without sessions.
	Stateless bool

	out *stream
}

// NewExchange writes nothing yet. The handler must call [Exchange.Close] before it returns.
func NewExchange(w http.ResponseWriter) *Exchange { return &Exchange{out: &stream{w: w}} }

// Read takes a POST of at most limit bytes, where 0 means 32 MiB, and holds its headers against
// its body. If it reports false, it has answered.
func (x *Exchange) Read(req *http.Request, limit int) bool {
	m, ok := readPost(x.out, req, cmp.Or(limit, defaultMessageBytes))
	if x.Message, x.Stateless = m, req.Header.Get(mcp.VersionHeader) >= firstModern; !ok || !m.IsRequest() {
		return ok
	}
	r, err := parseRequest(m)
	if err == nil {
		r.header, x.Stateless = req.Header, x.Stateless || r.modern()
		err = checkRouting(r)
	}
	if err == nil && x.Stateless {
		err = checkHeaders(r)
	}
	if err != nil {
		x.Finish(replyTo(m.ID, err).Message, http.StatusBadRequest)
	}
	return err == nil
}

// checkRouting refuses, in any era, a header by which a proxy in front may have been misled.
func checkRouting(r *request) error {
	for _, name := range []string{mcp.VersionHeader, mcp.MethodHeader, mcp.NameHeader} {
		if len(r.header.Values(name)) > 1 {
			return mismatch(name)
		}
	}
	if method := r.header.Get(mcp.MethodHeader); method != "" && method != r.Method {
		return mismatch(mcp.MethodHeader)
	}
	if header := r.header.Get(mcp.NameHeader); header != "" {
		name, routed := mcp.RoutingName(r.Message)
		if given, ok := mcp.DecodeHeader(header); routed && (!ok || given != name) {
			return mismatch(mcp.NameHeader)
		}
	}
	return nil
}

// KeepOpen turns a reply that takes long into an event stream, with comments that keep it alive.
// After it, headers are set through [Exchange.SetHeader] only.
func (x *Exchange) KeepOpen() { x.out.keepOpen() }

// SetHeader sets a header of the reply, unless that has begun.
func (x *Exchange) SetHeader(name, value string) {
	x.out.mu.Lock()
	defer x.out.mu.Unlock()
	if !x.out.opened && !x.out.closed {
		x.out.w.Header().Set(name, value)
	}
}

// Open begins an event stream. Like [Exchange.Send], it reports whether the client is still there.
func (x *Exchange) Open() bool { return x.out.open() }

// Send sends a message ahead of the response.
func (x *Exchange) Send(m Message) bool { return x.out.send(m) }

// Finish sends the response. A status of 0 stands for the one that the era gives it.
func (x *Exchange) Finish(m Message, status int) {
	if m.ID = x.ID; !x.IsRequest() {
		m.ID = []byte("null")
	}
	r := reply{Message: m, status: status}
	if x.Stateless {
		r = withStatus(r)
	}
	x.out.finish(r)
}

// Close ends the reply.
func (x *Exchange) Close() { x.out.close() }
