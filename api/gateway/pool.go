package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	// retryInterval keeps requests from starting a broken server again and again.
	retryInterval = 3 * time.Second
	// These are the default limits. A session with a remote server costs far less than a process.
	defaultProcesses, processesPerServer, defaultRemoteSessions = 256, 8, 16384
)

// A pool has the connections to the servers, each of which may be a process.
type pool struct {
	ctx     context.Context
	clients *clients
	timeout time.Duration
	servers *serverSet
	auth    *authenticator
	// home is the absolute path of ASSAY_HOME.
	home string
	// logins is nil if principals cannot log in.
	logins *loginService
	// limit bounds all connections together. If it is 0, processes and remote sessions each have their default.
	limit   int
	running sync.WaitGroup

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
		if p.ctx.Err() != nil || !p.makeRoom(key.server, subject) {
			const text = "this server or caller has no connection to spare (max-connections); try again later"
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
		if key.owner != nil && key.server.personal && p.logins != nil {
			c.vault = p.logins.vault(key.server, subject)
			c.vault.optional = true
		}
		c.ctx, c.end = context.WithCancel(parent)
		p.connections[key] = c
		p.running.Go(c.start)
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

// A share is a part of the connections, with the most that it may hold.
type share struct {
	limit int
	has   func(*connection) bool
}

// shares returns the limits that a new connection counts against, the narrowest first.
func (p *pool) shares(s *server, subject string) []share {
	competes := func(other *server) bool { return p.limit > 0 || other.isRemote() == s.isRemote() }
	servers, limit := len(p.servers.all().where(competes)), p.limit
	if limit == 0 && s.isRemote() {
		limit = defaultRemoteSessions
	} else if limit == 0 {
		limit = max(defaultProcesses, processesPerServer*servers)
	}
	var all []share
	if p.auth.issuer != nil {
		own := func(c *connection) bool { return c.subject == subject && competes(c.server) }
		all = append(all, share{max(limit/4, 2*servers), own})
	}
	if servers > 1 {
		all = append(all, share{max(limit/2, 1), func(c *connection) bool { return c.server == s }})
	}
	return append(all, share{limit, func(c *connection) bool { return competes(c.server) }})
}

// makeRoom reports whether there may be another connection. Where a share is full, it ends an idle connection of
// that share.
func (p *pool) makeRoom(s *server, subject string) bool {
	for _, share := range p.shares(s, subject) {
		var idlest *connection
		count := 0
		for _, c := range p.connections {
			if c.ctx.Err() != nil || !share.has(c) {
				continue
			}
			count++
			if c.users == 0 && (idlest == nil || c.givesWayBefore(idlest)) {
				idlest = c
			}
		}
		if count >= share.limit && idlest == nil {
			return false
		} else if count >= share.limit {
			idlest.end()
		}
	}
	return true
}

// givesWayBefore prefers to end a connection on which no state is lost, and then the one that has been idle longer.
func (c *connection) givesWayBefore(other *connection) bool {
	if mine := c.hasState.Load(); mine != other.hasState.Load() {
		return !mine
	}
	return c.lastUsed.Before(other.lastUsed)
}

// expire ends idle connections. It keeps the shared ones, through which clients learn of changes.
func (p *pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, c := range p.connections {
		maxIdle := mcp.MaxIdle
		if !isClosed(c.ready) {
			maxIdle = callPatience * p.timeout
		}
		if c.owner != nil && c.users == 0 && time.Since(c.lastUsed) > maxIdle {
			c.end()
		}
		if c.ctx.Err() != nil && !c.failedRecently() {
			delete(p.connections, key)
		}
	}
}

// where returns the wanted connections.
func (p *pool) where(wanted func(*connection) bool) (found []*connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.connections {
		if wanted(c) {
			found = append(found, c)
		}
	}
	return found
}

// endShared ends a server's shared connections, so that the next list starts its new release.
func (p *pool) endShared(s *server) {
	for _, c := range p.where(func(c *connection) bool { return c.server == s && c.owner == nil }) {
		c.end()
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
