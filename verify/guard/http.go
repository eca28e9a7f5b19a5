package guard

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/outbound"
)

// ServeHTTP is the Streamable HTTP endpoint, for clients of both eras. It asks for no credential,
// so it must be reachable from this machine only, and it refuses what a web page could send there.
func (g *Guard) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	out := &stream{w: w}
	defer out.close()
	var err error
	switch {
	case !local(req):
		err = rejection(http.StatusForbidden, "Host and Origin must name this machine's loopback interface")
	case req.Method == http.MethodPost:
		err = g.post(out, req)
	case req.Method != http.MethodGet && req.Method != http.MethodDelete || req.Header.Get(mcp.SessionHeader) == "":
		w.Header().Set("Allow", http.MethodPost)
		err = rejection(http.StatusMethodNotAllowed, "without a session there is only POST")
	default:
		err = g.attend(out, req)
	}
	if err != nil {
		out.finish(replyTo(nil, err))
	}
}

func rejection(status int, text string) error {
	return &failure{code: mcp.CodeInvalidRequest, text: text, status: status}
}

func local(req *http.Request) bool {
	origin := req.Header.Get("Origin")
	return outbound.IsLoopbackURL("http://"+req.Host) && (origin == "" || outbound.IsLoopbackURL(origin))
}

const bodyWait = time.Minute

// readPost reports false if it has answered.
func readPost(out *stream, req *http.Request, limit int) (m mcp.Message, ok bool) {
	// Not the server's ReadTimeout, which would also end a call that takes long.
	control := http.NewResponseController(out.w)
	_ = control.SetReadDeadline(time.Now().Add(bodyWait))
	if kind, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); kind != "application/json" {
		out.finish(replyTo(nil, rejection(http.StatusUnsupportedMediaType, "the Content-Type must be application/json")))
		return m, false
	}
	body, err := io.ReadAll(http.MaxBytesReader(out.w, req.Body, int64(limit)))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		out.finish(replyTo(nil, rejection(http.StatusRequestTimeout, "the request's body did not arrive within "+bodyWait.String())))
		return m, false
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		out.finish(replyTo(nil, rejection(http.StatusRequestEntityTooLarge, (&mcp.SizeError{Limit: limit}).Error())))
		return m, false
	}
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
		m, err = mcp.Decode(body)
	}
	if err != nil {
		out.finish(malformed(body, err))
	}
	return m, err == nil
}

func (g *Guard) post(out *stream, req *http.Request) error {
	m, ok := readPost(out, req, g.options.MaxMessageBytes)
	if !ok {
		return nil
	}
	stateless := req.Header.Get(mcp.VersionHeader) >= firstModern
	if !m.IsRequest() {
		return g.pass(out, req, m, stateless)
	}
	r, err := parseRequest(m)
	if err != nil {
		out.finish(replyTo(m.ID, err))
		return nil
	}
	if r.header, r.out = req.Header, out.send; r.Method != methodInitialize {
		out.keepOpen()
	}
	if stateless || r.modern() {
		out.finish(withStatus(g.serveStateless(req.Context(), r)))
	} else {
		g.serveLegacy(out, req, r)
	}
	return nil
}

// pass takes a notification or a response. A stateless client has none that a server waits for.
func (g *Guard) pass(out *stream, req *http.Request, m mcp.Message, stateless bool) error {
	if !stateless {
		c, err := g.clients.find(req)
		if err != nil {
			return err
		}
		defer c.leave()
		if m.Method == "" {
			c.respond(m)
		} else {
			c.notify(m)
		}
	}
	out.w.WriteHeader(http.StatusAccepted)
	return nil
}

func (g *Guard) serveStateless(ctx context.Context, r *request) reply {
	err := checkHeaders(r)
	if r.Method == methodInitialize && err == nil {
		// It would change the era of a process that other clients share.
		err = failf(mcp.CodeMethodNotFound, "method not found: the stateless era has no initialize")
	}
	var s *session
	if err == nil {
		s, err = g.clients.shared(g)
	}
	if err == nil {
		err = s.accept(r)
	}
	if err != nil {
		answer := g.refuse(r, err)
		if answer.Error.Code == mcp.CodeInvalidParams {
			answer.status = http.StatusBadRequest
		}
		return answer
	}
	defer context.AfterFunc(ctx, func() { r.cancel(errCancelled) })()
	answer, _ := s.serve(r)
	return answer
}

// withStatus adds the HTTP status that the stateless era gives to an error.
func withStatus(r reply) reply {
	if r.Error != nil && r.status == 0 {
		switch r.Error.Code {
		case mcp.CodeHeaderMismatch, mcp.CodeMissingCapability, mcp.CodeUnsupportedVersion:
			r.status = http.StatusBadRequest
		case mcp.CodeMethodNotFound:
			r.status = http.StatusNotFound
		}
	}
	return r
}

// serveLegacy goes on when the client hangs up: in that era, only a notification cancels.
func (g *Guard) serveLegacy(out *stream, req *http.Request, r *request) {
	var c *client
	var err error
	if r.Method == methodInitialize {
		c, err = g.clients.add(g)
	} else if c, err = g.clients.find(req); err != nil && g.Err() != nil {
		// The session has ended for a reason, and "not found" would hide it.
		err = g.Err()
	}
	if err == nil {
		defer c.leave()
		err = c.accept(r)
	}
	if err != nil {
		out.finish(g.refuse(r, err))
		return
	}
	if r.Method == methodInitialize {
		// The session's id is a header, so no stream may begin before it is known to be good.
		r.out = nowhere
		defer context.AfterFunc(req.Context(), func() { r.cancel(errCancelled) })()
	}
	answer, wanted := c.serve(r)
	switch {
	case r.Method == methodInitialize && answer.Error == nil:
		out.w.Header().Set(mcp.SessionHeader, c.id)
	case r.Method == methodInitialize:
		c.end(errHungUp)
	default:
		// To a client with a session, 404 would mean that the session is gone.
		answer.status = 0
	}
	if wanted {
		out.finish(answer)
	} else {
		out.open()
	}
}
