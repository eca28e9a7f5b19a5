package gateway

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

const maxClients, maxClientsEach = 16384, 256

// A clientKey has the principal in it, so a session's id is of no use to another.
type clientKey struct {
	subject, id string
	profile     profile
}

type clientTable struct {
	ctx context.Context
	// sees reports whether a principal may know of a server.
	sees func(*principal, *server) bool
	// shows reports that for one of its tools, prompts or resources.
	shows func(*principal, *server, manifest.Kind, string) bool

	mu  sync.Mutex
	all map[clientKey]*client
}

// enter returns the client of a stateless request, or a new session. It returns nil if there is
// no room, and otherwise the caller must call leave.
func (t *clientTable) enter(p *principal, as profile) *client {
	key := clientKey{subject: p.subject, profile: as}
	if !as.modern() {
		key = clientKey{subject: p.subject, id: rand.Text()}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.all[key]
	if c == nil {
		if !t.makeRoom(p.subject) {
			return nil
		}
		c = &client{id: key.id, subject: p.subject, profile: as}
		if as.modern() {
			c.listeners, c.parked = map[*listener]bool{}, map[string]*parked{}
		} else {
			c.backlog, c.subscribed = make(chan guard.Message, maxBacklog), map[string]func(){}
			c.requests, c.questions = map[string]context.CancelFunc{}, map[string]chan guard.Message{}
		}
		c.ctx, c.end = context.WithCancel(t.ctx)
		t.all[key] = c
	}
	c.principal.Store(p)
	c.busy++
	return c
}

// find returns the principal's session with that id, or nil. The caller must call leave.
func (t *clientTable) find(p *principal, id string) *client {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.all[clientKey{subject: p.subject, id: id}]
	if c == nil || c.ctx.Err() != nil {
		return nil
	}
	c.principal.Store(p)
	c.busy++
	return c
}

func (t *clientTable) leave(c *client) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.busy, c.used = c.busy-1, time.Now()
}

func (t *clientTable) crowded(c *client) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return c.busy > maxInFlight
}

// makeRoom ends the principal's own idlest client if it must, and never another's.
func (t *clientTable) makeRoom(subject string) bool {
	var idlest clientKey
	held := 0
	for key, c := range t.all {
		if c.subject != subject {
			continue
		}
		if held++; c.busy == 0 && (t.all[idlest] == nil || c.used.Before(t.all[idlest].used)) {
			idlest = key
		}
	}
	if held < maxClientsEach && len(t.all) < maxClients {
		return true
	}
	c := t.all[idlest]
	if c != nil {
		c.end()
		delete(t.all, idlest)
	}
	return c != nil
}

func (t *clientTable) sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, c := range t.all {
		if c.ctx.Err() != nil || c.busy == 0 && time.Since(c.used) > maxIdle {
			c.end()
			delete(t.all, key)
		}
	}
}

// broadcast says that one of a server's lists has changed.
func (t *clientTable) broadcast(s *server, method string, wanted func(*client) bool) {
	t.mu.Lock()
	all := slices.Collect(maps.Values(t.all))
	t.mu.Unlock()
	for _, c := range all {
		if wanted(c) && t.sees(c.principal.Load(), s) {
			c.deliver(guard.Message{Method: method})
		}
	}
}
