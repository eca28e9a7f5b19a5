package guard

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	// maxClients bounds the sessions over HTTP, each of which may be a process.
	maxClients = 64
	// maxIdle ends the session of a client that left without a word.
	maxIdle = 30 * time.Minute
	// maxBacklog is what is kept for a client until it opens its stream.
	maxBacklog = 64
)

// A client is one of the legacy era, on HTTP. It has a session with the server to itself.
type client struct {
	*session
	id      string
	backlog chan mcp.Message
	// busy counts its open HTTP requests, and left is when the last of them ended.
	busy atomic.Int32
	left atomic.Int64
}

func (c *client) leave() {
	c.left.Store(time.Now().UnixNano())
	c.busy.Add(-1)
}

func (c *client) keep(m mcp.Message) bool {
	select {
	case c.backlog <- m:
		return true
	default:
		return false
	}
}

// A sessionTable has the sessions of the clients on HTTP. The zero value is empty.
type sessionTable struct {
	mu        sync.Mutex
	byID      map[string]*client
	stateless *session
}

// shared returns the one session that all stateless clients use.
func (t *sessionTable) shared(g *Guard) (s *session, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stateless == nil || t.stateless.ctx.Err() != nil {
		t.stateless, err = g.open(nil)
	}
	return t.stateless, err
}

// add and find return a client on which the caller must call leave.
func (t *sessionTable) add(g *Guard) (c *client, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sweep(maxClients - 1); len(t.byID) >= maxClients {
		return nil, rejection(http.StatusServiceUnavailable, "the guard has no room for another session")
	}
	c = &client{id: rand.Text(), backlog: make(chan mcp.Message, maxBacklog)}
	if c.session, err = g.open(c.keep); err != nil {
		return nil, err
	}
	if t.byID == nil {
		t.byID = map[string]*client{}
	}
	t.byID[c.id] = c
	c.busy.Add(1)
	return c, nil
}

func (t *sessionTable) find(req *http.Request) (*client, error) {
	id, version := req.Header.Get(mcp.SessionHeader), req.Header.Get(mcp.VersionHeader)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch c := t.byID[id]; {
	case id == "":
		return nil, rejection(http.StatusBadRequest, "there is no "+mcp.SessionHeader+"; begin with initialize")
	case version != "" && !revision.MatchString(version):
		return nil, rejection(http.StatusBadRequest, mcp.VersionHeader+" is no revision of MCP")
	case c == nil || c.ctx.Err() != nil:
		return nil, rejection(http.StatusNotFound, "the session has ended; begin again with initialize")
	default:
		c.busy.Add(1)
		return c, nil
	}
}

func (t *sessionTable) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep(maxClients)
}

// sweep drops the sessions that are over, and past room the one that has been idle longest.
func (t *sessionTable) sweep(room int) {
	var idlest *client
	for id, c := range t.byID {
		switch idle := c.busy.Load() == 0; {
		case c.ctx.Err() != nil || idle && time.Since(time.Unix(0, c.left.Load())) > maxIdle:
			c.end(errHungUp)
			delete(t.byID, id)
		case idle && (idlest == nil || c.left.Load() < idlest.left.Load()):
			idlest = c
		}
	}
	if len(t.byID) > room && idlest != nil {
		idlest.end(errHungUp)
		delete(t.byID, idlest.id)
	}
}

// attend serves a session's GET, which is the stream for what belongs to no request, or its DELETE.
func (g *Guard) attend(out *stream, req *http.Request) error {
	c, err := g.clients.find(req)
	if err != nil {
		return err
	}
	defer c.leave()
	if req.Method == http.MethodDelete {
		c.end(errHungUp)
		out.w.WriteHeader(http.StatusNoContent)
		return nil
	}
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	out.keepOpen()
	for open := out.open(); open; {
		select {
		case m := <-c.backlog:
			open = out.send(m)
		case <-ctx.Done():
			open = false
		}
	}
	return nil
}
