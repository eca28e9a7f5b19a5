package gateway

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

const (
	maxClients             = 16384
	maxClientsPerPrincipal = 256
	// maxOpenRequests is for each client.
	maxOpenRequests = 1024
)

type clients = mcp.Sessions[*client]

// A client is a session of the legacy era, or else all stateless requests of one principal that have the
// same profile. It never serves two principals.
type client struct {
	*mcp.Session
	profile profile
	// principal is that of the latest request. It decides which servers' changes the client is told of.
	principal atomic.Pointer[principal]
	// In a session, requests has the context.CancelFunc of each open request, by its id.
	requests  sync.Map
	questions mcp.Questions
	// serving counts the requests that have not been answered, including those whose client has hung up.
	serving atomic.Int32

	// mu guards the rest.
	mu sync.Mutex
	// lastTool is the tool that the client called last, and lastServer is that tool's server.
	lastTool   string
	lastServer *server
	// remembering has the number of the connection on which each server may remember the client's calls.
	remembering map[manifest.Name]int
	// A session has a log level, and for each subscribed URI the function that ends the subscription.
	logLevel   string
	subscribed map[string]func()
	// Stateless requests have listeners, and calls that wait for input, by their requestState.
	listeners map[*listener]bool
	suspended map[string]*bridgedCall
}

func newClient(s *mcp.Session, who *principal, p profile) *client {
	c := &client{
		Session: s, profile: p, remembering: map[manifest.Name]int{},
		subscribed: map[string]func(){}, listeners: map[*listener]bool{}, suspended: map[string]*bridgedCall{},
	}
	c.principal.Store(who)
	return c
}

// deliver sends a message that belongs to no request. It never waits for the client.
func (c *client) deliver(m mcp.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.profile.stateless() {
		return (m.Method != mcp.MethodUpdated || isUpdateOf(m, slices.Collect(maps.Keys(c.subscribed)))) && c.Queue(m)
	}
	for l := range c.listeners {
		if slices.Contains(l.methods, m.Method) || m.Method == mcp.MethodUpdated && isUpdateOf(m, l.uris) {
			trySend(l.messages, m)
		}
	}
	return true
}

// announce tells the client that lists have changed.
func (c *client) announce(methods ...string) {
	for _, method := range methods {
		c.deliver(mcp.Message{Method: method})
	}
}

// broadcast tells the clients that may know of a server that its lists have changed.
func broadcast(to []*client, s *server, methods ...string) {
	for _, c := range to {
		if s.visibleTo(c.principal.Load()) {
			c.announce(methods...)
		}
	}
}

func trySend(queue chan<- mcp.Message, m mcp.Message) bool {
	select {
	case queue <- m:
		return true
	default:
		return false
	}
}

// noteTool remembers a call, and returns the tool before it. A tool of another server has that server's name.
func (c *client) noteTool(s *server, name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.lastTool
	if c.lastServer != nil && c.lastServer != s {
		previous += " of " + string(c.lastServer.name)
	}
	c.lastTool, c.lastServer = name, s
	return previous
}

// noteAnswer takes a server's answer to a call, which that server may remember. A stateless server promises to remember
// nothing, but a client with a session may rely on its process.
func (c *client) noteAnswer(conn *connection) {
	if conn.stateless && (c.profile.stateless() || conn.server.isRemote()) {
		return
	}
	conn.hasState.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remembering[conn.server.name] = conn.number
}

// forget is for a connection whose end the client knows of, and need not be told again.
func (c *client) forget(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.remembering[conn.server.name] == conn.number {
		delete(c.remembering, conn.server.name)
	}
}

// hasLostState reports, once, that a connection has replaced one on which the server answered the client's calls.
func (c *client) hasLostState(conn *connection) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	number, remembers := c.remembering[conn.server.name]
	if remembers && number != conn.number {
		delete(c.remembering, conn.server.name)
	}
	return remembers && number != conn.number
}

func (c *client) cancel(id jsontext.Value) {
	if cancel, ok := c.requests.Load(mcp.IDKey(id)); ok {
		cancel.(context.CancelFunc)()
	}
}

// ask puts a question to a session's client, on the stream of its request.
func (r *request) ask(ctx context.Context, question mcp.Message) (jsontext.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, policy.AnswerTime)
	defer cancel()
	result, err := r.client.questions.Ask(ctx, question, r.Send)
	return mcp.Parse(result).JSON(), err
}

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// severity returns -1 for what is not a log level.
func severity(level string) int { return slices.Index(logLevels, level) }

func setLogLevel(r *request) mcp.Message {
	level := r.params.Text("level")
	if severity(level) < 0 {
		return failure(mcp.CodeInvalidParams, "the level must be one of %s", strings.Join(logLevels, ", "))
	}
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.client.logLevel = level
	return success(nil)
}

func (c *client) sessionLogLevel() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.logLevel
}

// logLevel returns "" if the client has asked for no level.
func (r *request) logLevel() string {
	if level := r.params.At("_meta").Text(mcp.MetaLogLevel); r.Stateless && severity(level) >= 0 {
		return level
	}
	return r.client.sessionLogLevel()
}

// A profile is all that a server learns of a client. It holds only names that the gateway knows, so the
// number of profiles is small, and one client's text never reaches a connection that others use.
type profile struct {
	version, capabilities string
}

func newProfile(version string, declared mcp.Members) profile {
	var kept mcp.Members
	for _, known := range [][]string{{"elicitation", "form", "url"}, {"roots"}, {"sampling", "context", "tools"}} {
		name := known[0]
		if declared.Get(name).Kind() != '{' {
			continue
		}
		var parts mcp.Members
		for _, part := range known[1:] {
			if declared.At(name).Has(part) {
				parts = parts.With(part, mcp.Object())
			}
		}
		if name == "roots" && version != mcp.StatelessVersion && declared.At(name).Bool("listChanged") {
			parts = parts.With("listChanged", []byte("true"))
		}
		kept = kept.With(name, parts.JSON())
	}
	return profile{version, string(kept.JSON())}
}

func (p profile) stateless() bool { return p.version == mcp.StatelessVersion }

func (p profile) opensPages() bool {
	return mcp.Parse([]byte(p.capabilities)).At("elicitation").Has("url")
}

// canAnswer reports whether the client has declared the capability that a question needs.
func (p profile) canAnswer(question mcp.Message) bool {
	declared := mcp.Parse([]byte(p.capabilities))
	switch question.Method {
	case "roots/list":
		return declared.Has("roots")
	case mcp.MethodSampling:
		return declared.Has("sampling")
	case mcp.MethodElicit:
		modes := declared.At("elicitation")
		if mcp.Parse(question.Params).Text("mode") == "url" {
			return p.opensPages()
		}
		return declared.Has("elicitation") && (len(modes) == 0 || modes.Has("form"))
	}
	return false
}
