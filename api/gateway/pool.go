package gateway

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

// retryInterval keeps requests from starting a broken server again and again.
const retryInterval = 3 * time.Second

// A pool has the connections to the servers, each of which may be a process.
type pool struct {
	ctx     context.Context
	clients *clients
	timeout time.Duration
	// limit bounds all connections, and principalLimit those of one principal.
	limit, principalLimit int
	running               sync.WaitGroup

	// mu guards the rest, and each connection's users and lastUsed.
	mu          sync.Mutex
	connections map[connectionKey]*connection
	lastNumber  int
}

// acquire returns a connection that may not be ready yet. The caller must release it.
func (p *pool) acquire(key connectionKey, subject string) (*connection, *mcp.Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.connections[key]
	if c == nil || c.lost() && !c.failedRecently() {
		delete(p.connections, key)
		if p.ctx.Err() != nil || !p.makeRoom(subject) {
			const text = "every connection to the servers is in use (max-connections); try again later"
			return nil, errorf(mcp.CodeRefused, text)
		}
		p.lastNumber++
		c = &connection{
			connectionKey: key, pool: p, number: p.lastNumber, subject: subject, began: time.Now(),
			ready: make(chan struct{}), subscriptions: map[string]*subscription{},
		}
		parent := p.ctx
		if key.owner != nil {
			parent = key.owner.Context
		}
		c.ctx, c.end = context.WithCancel(parent)
		p.connections[key] = c
		p.running.Go(c.run)
	}
	c.users++
	return c, nil
}

// failedRecently is false after a guard's refusal, which may have been lifted and costs nothing to check.
func (c *connection) failedRecently() bool {
	return isClosed(c.ready) && c.serverFailed() && time.Since(c.readyAt) < retryInterval
}

// find returns a connection that already exists, or nil. The caller must release it.
func (p *pool) find(key connectionKey) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.connections[key]
	if c == nil || c.lost() {
		return nil
	}
	c.users++
	return c
}

// retain adds a user to a connection that the caller has acquired.
func (c *connection) retain() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.users++
}

func (c *connection) release() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.users--
	c.lastUsed = time.Now()
}

// makeRoom reports whether there may be another connection. If it must, it ends the one that has been idle
// longest. Principals who are at their own limit can displace only their own connections.
func (p *pool) makeRoom(subject string) bool {
	var all, own []*connection
	for _, c := range p.connections {
		if c.ctx.Err() != nil {
			continue
		}
		all = append(all, c)
		if c.subject == subject {
			own = append(own, c)
		}
	}
	if len(own) >= p.principalLimit {
		all = own
	} else if len(all) < p.limit {
		return true
	}
	idle := slices.DeleteFunc(all, func(c *connection) bool { return c.users > 0 })
	if len(idle) > 0 {
		slices.MinFunc(idle, func(a, b *connection) int { return a.lastUsed.Compare(b.lastUsed) }).end()
	}
	return len(idle) > 0
}

// expire ends idle connections. It keeps the shared ones, through which clients learn of changes.
func (p *pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, c := range p.connections {
		if c.owner != nil && c.users == 0 && time.Since(c.lastUsed) > mcp.MaxIdle {
			c.end()
		}
		if c.ctx.Err() != nil && !c.failedRecently() {
			delete(p.connections, key)
		}
	}
}

// endShared ends a server's shared connections, so that the next list starts its new release.
func (p *pool) endShared(s *server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.connections {
		if c.server == s && c.owner == nil {
			c.end()
		}
	}
}

func (p *pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.connections)
}

// spawn runs a goroutine that [pool.wait] waits for, unless the pool has ended.
func (p *pool) spawn(work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		p.running.Go(work)
	}
}

// wait returns when the connections have ended. The pool's context must have ended.
func (p *pool) wait() {
	// Whoever saw the context alive holds the lock until their goroutine has started.
	p.mu.Lock()
	clear(p.connections)
	p.mu.Unlock()
	p.running.Wait()
}
