package gateway

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/guard"
)

const (
	// probeWait is how long server/discover may go unanswered before initialize is tried beside it.
	probeWait = 2 * time.Second
	// eraMemory is how long a server that refused an era is not asked for it first.
	eraMemory = 10 * time.Minute
)

// A linkKey says whom a connection to a server is for. Calls go over a client's own, so whatever
// the server says there is for that client. One without an owner only ever greets and lists.
type linkKey struct {
	server  *server
	owner   *client
	profile profile
}

// A link is one guarded connection to a server, in whichever era that speaks.
type link struct {
	linkKey
	pool   *pool
	number int
	// payer is the principal against whose share of the connections it counts.
	payer string
	began time.Time
	// ctx ends with the link.
	ctx context.Context
	end context.CancelFunc
	// ready is closed once line is set, and settled says when.
	ready   chan struct{}
	settled time.Time
	line
	// missed says that a list was answered without waiting for it.
	missed atomic.Bool

	// The pool's lock guards these.
	busy int
	used time.Time

	// turn is held while the server is told of a level of logging or a subscription.
	turn          sync.Mutex
	level         string
	subscriptions map[string]*subscription
}

// A line is the outcome of a handshake.
type line struct {
	conn     *guard.Conn
	modern   bool
	greeting object
	// err is why it failed, for a client, and cause is the same for the operator.
	err   *guard.RPCError
	cause error
}

func (n line) close() {
	if n.conn != nil {
		n.conn.Close()
	}
}

// run lasts as long as the link.
func (l *link) run() {
	defer l.end()
	l.line = l.dial()
	if l.settled = time.Now(); l.ctx.Err() == nil {
		l.server.failing.Store(l.err != nil && l.err.Code != codeRefused)
	}
	if close(l.ready); l.err != nil {
		if l.ctx.Err() == nil && l.server.guard.Err() == nil {
			l.server.complain(l.cause.Error())
		}
		return
	}
	defer l.close()
	if l.missed.Load() {
		l.changed(listChanges()...)
	}
	if l.modern {
		l.pool.running.Go(l.watch)
	}
	select {
	case <-l.conn.Done():
		if l.ctx.Err() == nil && l.server.err() == nil {
			l.server.complain("its process or session has ended, and the next request starts another")
		}
	case <-l.ctx.Done():
	}
}

// dial prefers the client's era, which needs no translation. Each attempt has a connection of
// its own, since a server keeps to the era of the first message that it sees.
func (l *link) dial() line {
	modern := l.profile.modern()
	if known := l.server.era.Load(); known != nil && time.Since(known.time) < eraMemory {
		modern = known.modern
	}
	ctx, abandon := context.WithCancel(l.ctx)
	defer abandon()
	attempt := make(chan line, 1)
	go func() { attempt <- l.greet(ctx, modern) }()
	var silence <-chan time.Time
	if modern {
		silence = time.After(probeWait)
	}
	var first, second line
	select {
	case first = <-attempt:
		if first.err == nil {
			return first
		}
		second = l.greet(l.ctx, !modern)
	case <-silence:
		// The server ignores server/discover or is still starting, and only its answer to initialize tells which.
		second = l.greet(l.ctx, false)
		if second.err == nil {
			defer time.AfterFunc(probeWait, abandon).Stop()
		}
		if first = <-attempt; first.err == nil {
			second.close()
			return first
		}
	}
	if second.err == nil {
		l.server.era.Store(&era{!modern, time.Now()})
	} else if first.err.Code != codeMethodNotFound && first.err.Code != codeUnsupportedVersion {
		return first
	}
	return second
}

func (l *link) greet(ctx context.Context, modern bool) (n line) {
	ctx, cancel := context.WithTimeout(ctx, l.pool.timeout)
	defer cancel()
	hello, unasked := guard.Request{Method: methodDiscover, Params: l.stamp(nil).json()}, l.unasked
	if n.modern = modern; modern {
		unasked = nil
	} else {
		hello.Method = methodInitialize
		hello.Params = object{}.withText("protocolVersion", min(l.profile.version, legacyVersion)).
			with("capabilities", jsontext.Value(l.profile.capabilities)).with("clientInfo", jsontext.Value(selfInfo)).json()
	}
	if n.conn, n.cause = l.server.guard.Connect(unasked); n.cause != nil {
		n.err = guard.ClientError(n.cause)
		return n
	}
	answer := n.conn.Do(ctx, hello)
	n.greeting = parse(answer.Result)
	fail := func(code int, text string) {
		answer.Message = failure(code, "%s %s", l.server.name, text)
		answer.Err = fmt.Errorf("it %s; run `assay verify %s` for details", text, l.server.name)
	}
	switch offered := n.greeting.get("supportedVersions"); {
	case ctx.Err() != nil:
		fail(codeServerFailed, fmt.Sprintf("did not answer within %s (timeout)", l.pool.timeout))
	case offered != nil && !bytes.Contains(offered, quote(modernVersion)):
		fail(codeUnsupportedVersion, "does not speak revision "+modernVersion)
	case answer.Error == nil && !modern:
		n.conn.Send(guard.Message{Method: "notifications/initialized"})
	}
	if n.err, n.cause = answer.Error, answer.Err; n.err != nil {
		n.close()
	}
	return n
}

// stamp adds what every request of the stateless era carries.
func (l *link) stamp(params object) object {
	return params.with("_meta", params.at("_meta").withText(metaVersion, modernVersion).
		with(metaCapabilities, jsontext.Value(l.profile.capabilities)).with(metaClientInfo, jsontext.Value(selfInfo)).json())
}

// do sends a request in the server's era.
func (l *link) do(ctx context.Context, r guard.Request, params object) guard.Reply {
	if l.modern {
		params = l.stamp(params)
	}
	r.Params = params.json()
	return l.conn.Do(ctx, r)
}

func (l *link) offers(capability string) bool { return l.greeting.at("capabilities").has(capability) }

// await returns why the link cannot be used, or nil.
func (l *link) await(ctx context.Context) *guard.RPCError {
	select {
	case <-l.ready:
		if l.err != nil && l.err.Code != codeRefused {
			// The code of a failed handshake is about the gateway's request, not the client's.
			return &guard.RPCError{Code: codeServerFailed, Message: l.err.Message}
		}
		return l.err
	case <-ctx.Done():
		return failure(codeServerFailed, "%s has not answered yet", l.server.name).Error
	}
}
