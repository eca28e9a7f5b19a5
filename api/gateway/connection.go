package gateway

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	// discoverTimeout is how long server/discover may go unanswered before initialize is tried as well.
	discoverTimeout = 2 * time.Second
	// eraMemory is how long the gateway remembers that a server has refused an era.
	eraMemory = 10 * time.Minute
	// A call waits callPatience times the timeout for a server's start.
	callPatience = 2
)

// A connectionKey says whom a connection is for. Calls use a client's own connection, so whatever the server
// says there is meant for that client. A connection without an owner is shared, and only greets and lists.
type connectionKey struct {
	server  *server
	owner   *client
	profile profile
}

// A connection is one guarded process or session of a server, in whichever era the server speaks.
type connection struct {
	connectionKey
	pool   *pool
	number int
	// subject is the principal against whose limit the connection counts.
	subject string
	began   time.Time
	// vault has the principal's login. It is nil if the connection can use none.
	vault *vault
	// ctx ends with the connection.
	ctx context.Context
	end context.CancelFunc
	// ready is closed once handshake and readyAt are set.
	ready   chan struct{}
	readyAt time.Time
	handshake
	// missedList says that a list was answered without waiting for this connection.
	missedList atomic.Bool
	// lateAnswers counts the lists that nobody waits for any more.
	lateAnswers atomic.Int32
	// hasState says that the server has answered a call here, and may remember it.
	hasState atomic.Bool

	// The pool's lock guards these.
	users    int
	lastUsed time.Time

	// mu guards the rest. It is held while the server is told of a log level or a subscription.
	mu            sync.Mutex
	logLevel      string
	subscriptions map[string]*subscription
}

// A handshake is the outcome of initialize or server/discover.
type handshake struct {
	guarded   *guard.Conn
	stateless bool
	greeting  mcp.Members
	// err tells a client why it failed, and cause tells the operator.
	err   *mcp.Error
	cause error
	// needsLogin says that the principal must log in first.
	needsLogin bool
}

func (h handshake) close() {
	if h.guarded != nil {
		h.guarded.Close()
	}
}

// serverFailed reports whether the handshake failed for a reason other than the guard's refusal or a login.
func (h handshake) serverFailed() bool {
	return h.err != nil && h.err.Code != mcp.CodeRefused && !h.needsLogin
}

// start makes the handshake, and arranges for the connection and its server to end together.
func (c *connection) start() {
	c.handshake = c.dial()
	c.readyAt = time.Now()
	if c.ctx.Err() == nil {
		c.server.failing.Store(c.serverFailed())
	}
	close(c.ready)
	if c.err != nil {
		if !c.needsLogin {
			c.warn(c.cause.Error())
		}
		c.end()
		return
	}
	context.AfterFunc(c.ctx, c.close)
	context.AfterFunc(c.guarded.Context(), func() {
		c.warn("its process or session has ended, and the next request starts another")
		c.end()
	})
	if c.missedList.Load() {
		c.announce(listChanges...)
	}
	if c.stateless {
		c.pool.running.Go(c.watchLists)
	}
}

// warn reports a failure, unless the gateway itself has ended the connection.
func (c *connection) warn(text string) {
	if c.ctx.Err() == nil {
		c.server.warn(text)
	}
}

// dial prefers the client's era, which needs no translation. Each attempt has a process or session of its
// own, because a server keeps to the era of the first message that it sees.
func (c *connection) dial() handshake {
	stateless := c.profile.stateless()
	if known := c.server.era.Load(); known != nil && time.Since(known.learned) < eraMemory {
		stateless = known.stateless
	}
	ctx, abandon := context.WithCancel(c.ctx)
	defer abandon()
	patience := c.pool.timeout
	if stateless {
		patience = discoverTimeout
	}
	preferred, fallback := c.attempt(ctx, stateless), (<-chan handshake)(nil)
	var first, second *handshake
	for unanswered := time.After(patience); first == nil || second == nil; {
		select {
		case h := <-preferred:
			if first = &h; h.err == nil || h.needsLogin {
				if second != nil {
					second.close()
				} else if fallback != nil {
					go func() { (<-fallback).close() }()
				}
				return h
			}
		case <-unanswered:
			// The server either ignores this era's greeting or is still starting. The other era's answer tells which.
		case h := <-fallback:
			if second = &h; h.err == nil {
				time.AfterFunc(discoverTimeout, abandon)
			}
		}
		if fallback == nil {
			fallback = c.attempt(ctx, !stateless)
		}
	}
	if second.err == nil {
		c.server.era.Store(&knownEra{!stateless, time.Now()})
	} else if code := first.err.Code; code != mcp.CodeMethodNotFound && code != mcp.CodeUnsupportedVersion {
		return *first
	}
	return *second
}

// attempt greets the server in the background.
func (c *connection) attempt(ctx context.Context, stateless bool) <-chan handshake {
	done := make(chan handshake, 1)
	go func() { done <- c.greet(ctx, stateless) }()
	return done
}

func (c *connection) greet(ctx context.Context, stateless bool) handshake {
	timeout := guard.StartPatience * c.pool.timeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	h := handshake{stateless: stateless}
	hello := guard.Request{Method: mcp.MethodDiscover, Params: c.addRequestMeta(nil).JSON()}
	var unsolicited func(mcp.Message) bool
	if !stateless {
		unsolicited = c.relayUnsolicited
		hello.Method = mcp.MethodInitialize
		hello.Params = mcp.Object(
			mcp.Member{Key: "protocolVersion", Value: mcp.Quote(min(c.profile.version, mcp.LegacyVersion))},
			mcp.Member{Key: "capabilities", Value: []byte(c.profile.capabilities)},
			mcp.Member{Key: "clientInfo", Value: []byte(selfInfo)})
	}
	if h.guarded, h.cause = c.server.guard.Connect(unsolicited, c.person()); h.cause != nil {
		h.err = guard.ClientError(speaker, h.cause)
		return h
	}
	answer := h.guarded.Do(ctx, hello)
	h.greeting, h.err, h.cause = mcp.Parse(answer.Result), answer.Error, answer.Err
	h.needsLogin = c.server.needsLogin(h.cause)
	fail := func(code int, text string) {
		h.err = errorf(code, "%s %s", c.server.name, text)
		h.cause = fmt.Errorf("it %s; run `assay verify %s` for details", text, c.server.name)
	}
	switch offered := h.greeting.Get("supportedVersions"); {
	case ctx.Err() != nil:
		fail(mcp.CodeServerFailed, fmt.Sprintf("did not answer within %s (timeout)", timeout))
	case offered != nil && !bytes.Contains(offered, mcp.Quote(mcp.StatelessVersion)):
		fail(mcp.CodeUnsupportedVersion, "does not speak revision "+mcp.StatelessVersion)
	case h.err == nil && !stateless:
		h.guarded.Send(mcp.Message{Method: mcp.MethodInitialized})
	}
	if h.err != nil {
		h.close()
	}
	return h
}

// addRequestMeta adds what every request of the stateless era carries.
func (c *connection) addRequestMeta(params mcp.Members) mcp.Members {
	meta := params.At("_meta").WithText(mcp.MetaVersion, mcp.StatelessVersion)
	meta = meta.With(mcp.MetaCapabilities, []byte(c.profile.capabilities)).With(mcp.MetaClientInfo, []byte(selfInfo))
	return params.With("_meta", meta.JSON())
}

// do sends a request in the server's era.
func (c *connection) do(ctx context.Context, r guard.Request, params mcp.Members) guard.Reply {
	if c.stateless {
		params = c.addRequestMeta(params)
	}
	r.Params = params.JSON()
	return c.guarded.Do(ctx, r)
}

// doWithTimeout is for a request that should take no time, and returns only its error.
func (c *connection) doWithTimeout(ctx context.Context, r guard.Request, params mcp.Members) *mcp.Error {
	ctx, cancel := context.WithTimeout(ctx, c.pool.timeout)
	defer cancel()
	return c.do(ctx, r, params).Error
}

func (c *connection) offers(capability string) bool {
	return c.greeting.At("capabilities").Has(capability)
}

// await waits for the handshake, and returns why the connection cannot be used, or nil.
func (c *connection) await(ctx context.Context) *mcp.Error {
	select {
	case <-c.ready:
		if c.serverFailed() {
			// The handshake's own code is about the gateway's request, and would mislead the client.
			return &mcp.Error{Code: mcp.CodeServerFailed, Message: c.err.Message}
		}
		return c.err
	case <-ctx.Done():
		return errorf(mcp.CodeServerFailed, "%s has not answered yet", c.server.name)
	case <-time.After(callPatience * c.pool.timeout):
		const text = "%s has not answered within %s (timeout); it may still be starting, so try again later"
		return errorf(mcp.CodeServerFailed, text, c.server.name, callPatience*c.pool.timeout)
	}
}

func (c *connection) lost() bool {
	return c.ctx.Err() != nil || isClosed(c.ready) && (c.err != nil || c.guarded.Context().Err() != nil)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
