package guard

import (
	"net/http"
	"sync"

	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/outbound"
)

// maxClients bounds the sessions over HTTP, each of which may be a process.
const maxClients = 64

// httpClients has the connections to the server that clients on HTTP use.
type httpClients struct {
	legacy mcp.Sessions[httpClient]
	// budget is for requests.
	budget *mcp.Budget

	// mu guards stateless, the one connection that all stateless clients share.
	mu        sync.Mutex
	stateless *session
}

// An httpClient is a client of the legacy era. It has a connection to the server of its own.
type httpClient struct {
	*mcp.Session
	server *session
}

// ServeHTTP is the Streamable HTTP endpoint, for clients of both eras. It asks for no credential,
// so it must be reachable only from this machine, and it refuses what a web page could send.
func (g *Guard) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	x := mcp.NewExchange(w, req)
	defer x.Close()
	answer, wanted := g.serveExchange(x)
	if wanted {
		x.Finish(answer.Message, answer.status)
	}
}

// serveExchange returns the response, or false if the exchange needs none.
func (g *Guard) serveExchange(x *mcp.Exchange) (reply, bool) {
	origin := x.HTTP.Header.Get("Origin")
	isOwnHost := g.options.AnyHost || outbound.IsLoopbackURL("http://"+x.HTTP.Host)
	if !isOwnHost || origin != "" && !outbound.IsLoopbackURL(origin) {
		const text = "Host and Origin must name this machine's loopback interface"
		f := &failure{code: mcp.CodeInvalidRequest, text: text, status: http.StatusForbidden}
		return g.errorReply(nil, f), true
	}
	err := asFailure(x.Read(g.options.MaxMessageBytes, g.clients.budget))
	if !x.IsRequest() {
		if err == nil {
			err = g.serveWithoutResponse(x)
		}
		if err != nil {
			return g.errorReply(nil, err), true
		}
		return reply{}, false
	}
	r, parseErr := parseRequest(x.Message)
	if parseErr != nil {
		return g.errorReply(nil, parseErr), true
	}
	if err != nil {
		return g.refuse(r, err), true
	}
	r.header, r.out, r.until = x.HTTP.Header, x.Send, x.HTTP.Context()
	if x.Stateless {
		return g.serveStateless(x, r), true
	}
	if r.Method == mcp.MethodInitialize {
		return g.serveInitialize(x, r), true
	}
	return g.serveInSession(x, r)
}

// serveWithoutResponse serves a notification, a client's response, a GET or a DELETE.
func (g *Guard) serveWithoutResponse(x *mcp.Exchange) error {
	if x.Stateless {
		// No server waits for such a message from a stateless client.
		x.Accept()
		return nil
	}
	c, err := g.clients.legacy.Find("", x)
	if err != nil {
		return asFailure(err)
	}
	defer c.Release()
	switch {
	case x.HTTP.Method != http.MethodPost:
		c.ServeStream(x.HTTP.Context(), x)
		return nil
	case x.Method == "":
		c.server.respond(x.Message)
	default:
		c.server.notify(x.Message)
	}
	x.Accept()
	return nil
}

func (g *Guard) serveStateless(x *mcp.Exchange, r *request) reply {
	if r.Method == mcp.MethodInitialize {
		// It would change the era of a process that other clients share.
		const text = "method not found: the stateless era has no initialize"
		return g.errorReply(r.ID, failf(mcp.CodeMethodNotFound, text))
	}
	x.KeepAlive()
	s, err := g.statelessSession()
	if err == nil {
		err = s.accept(r)
	}
	if err != nil {
		return g.refuse(r, err)
	}
	defer r.cancelWith(x.HTTP.Context())()
	answer, _ := g.serveOrEnd(s, r)
	return answer
}

func (g *Guard) statelessSession() (s *session, err error) {
	t := &g.clients
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stateless == nil || t.stateless.state.ctx.Err() != nil {
		t.stateless, err = g.open(nil, nil)
	}
	return t.stateless, err
}

func (g *Guard) serveInitialize(x *mcp.Exchange, r *request) reply {
	c, err := g.clients.legacy.Open("", "", func(client *mcp.Session) (httpClient, error) {
		s, err := g.open(client.Queue, nil)
		if err == nil {
			client.Context, client.End = s.state.ctx, func() { s.state.end(errHungUp) }
		}
		return httpClient{client, s}, err
	})
	if err == nil {
		defer x.Hold(c.Release)()
		err = c.server.accept(r)
	}
	if err != nil {
		return g.refuse(r, asFailure(err))
	}
	// The session's id is a header, so the reply must not begin before the server's greeting has passed.
	r.out = discard
	defer r.cancelWith(x.HTTP.Context())()
	answer, _ := g.serveOrEnd(c.server, r)
	if answer.Error == nil {
		x.SetHeader(mcp.SessionHeader, c.ID)
	} else {
		c.End()
	}
	return answer
}

// serveInSession goes on if the client hangs up, because in the legacy era only a notification cancels.
func (g *Guard) serveInSession(x *mcp.Exchange, r *request) (reply, bool) {
	x.KeepAlive()
	c, err := g.clients.legacy.Find("", x)
	if err == nil {
		defer x.Hold(c.Release)()
		err = c.server.accept(r)
	} else if refusal := g.Err(); refusal != nil {
		// The session has ended for a reason, which "not found" would hide.
		err = refusal
	}
	if err != nil {
		return g.refuse(r, asFailure(err)), true
	}
	answer, wanted := g.serveOrEnd(c.server, r)
	if !wanted {
		x.StartStream()
	}
	// A client with a session would take the status 404 to mean that the session is gone.
	answer.status = 0
	return answer, wanted
}
