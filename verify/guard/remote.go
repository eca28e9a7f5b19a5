package guard

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/outbound"
)

// errSessionLost answers a request that the guard may not repeat by itself.
var errSessionLost = failf(mcp.CodeServerFailed, "the server had forgotten the session, and a new one is set up. "+
	"The request was not repeated; send it again if it has had no effect")

// pingAfter is how long an HTTP/2 connection may be silent before it is checked. A dead one would stall every session.
const pingAfter = 30 * time.Second

func newSharedTransport() *http.Transport {
	t := outbound.NewTransport()
	t.IdleConnTimeout, t.HTTP2 = time.Minute, &http.HTTP2Config{SendPingTimeout: pingAfter}
	// Each idle stream keeps these buffers, and a large body bypasses them.
	t.ReadBufferSize, t.WriteBufferSize = 1<<10, 1<<10
	return t
}

// A remoteSession keeps up the session with a remote server of the legacy era. It listens for what the server
// says outside any reply, and begins a new session when the server has forgotten the old one.
type remoteSession struct {
	*session
	// renewing is a lock for the fields below it. It is held while a new session is set up, and requests wait for it.
	renewing chan struct{}
	// lost says that the server has forgotten the session, and that no new one has been set up yet.
	lost bool

	// mu guards the rest. It is never held while sending.
	mu            sync.Mutex
	stopListening context.CancelFunc
	// settings has the client's log level and subscriptions, which a new session must be given too.
	settings map[string]mcp.Message
}

func newRemoteSession(s *session) *remoteSession {
	return &remoteSession{session: s, renewing: make(chan struct{}, 1), settings: map[string]mcp.Message{}}
}

// ready returns once there is a session to send a request in. If lost is not empty, the server has forgotten
// the session with that id.
func (rs *remoteSession) ready(ctx context.Context, lost string) error {
	select {
	case rs.renewing <- struct{}{}:
		defer func() { <-rs.renewing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Another request may have renewed the session already.
	rs.lost = rs.lost || lost != "" && lost == rs.server.remote.Session()
	if !rs.lost {
		return nil
	}
	err := rs.renew()
	rs.lost = err != nil
	return err
}

// renew repeats the client's handshake. The new session may be with another version of the server, so its
// greeting is checked, and no earlier listing counts.
func (rs *remoteSession) renew() error {
	hello := rs.initialize.Load()
	if hello == nil {
		return failf(mcp.CodeServerFailed, "the server has ended the session; connect again")
	}
	if err := rs.state.pin.admit(); err != nil {
		return err
	}
	rs.lists.invalidate(manifest.ListKinds()...)
	rs.inbound.forgetRequests()
	own := &request{Message: hello.Message, out: discard, sent: func() {}, ctx: rs.state.ctx, renews: true}
	ctx, cancel := rs.lists.withTimeout(own)
	defer cancel()
	own.ctx = ctx
	if _, err := rs.greet(own); err != nil {
		return err
	}
	rs.server.send(mcp.Message{Method: mcp.MethodInitialized})
	rs.mu.Lock()
	settings := maps.Clone(rs.settings)
	rs.mu.Unlock()
	for _, m := range settings {
		// A resource may be gone by now, which is no reason to refuse the session.
		_, _ = rs.server.ask(ctx, own, m)
	}
	rs.listen()
	return nil
}

// remember takes a request that the server has accepted.
func (rs *remoteSession) remember(r *request) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	m, key := mcp.Message{Method: r.Method, Params: r.Params}, "uri "+mcp.String(r.params["uri"])
	switch {
	case r.Method == mcp.MethodSetLevel:
		rs.settings[r.Method] = m
	case r.Method == mcp.MethodSubscribe && len(rs.settings) < maxInFlight:
		rs.settings[key] = m
	case r.Method == mcp.MethodUnsubscribe:
		delete(rs.settings, key)
	}
}

// listen opens the stream on which the server sends list_changed, in place of any earlier one.
// The guard needs those notifications even if the client does not ask for the stream.
func (rs *remoteSession) listen() {
	ctx, stop := context.WithCancel(rs.state.ctx)
	rs.mu.Lock()
	if rs.stopListening != nil {
		rs.stopListening()
	}
	rs.stopListening = stop
	rs.mu.Unlock()
	rs.state.pin.sessions.spawn(func() { rs.keepListening(ctx) })
}

func (rs *remoteSession) keepListening(ctx context.Context) {
	var at mcp.StreamPosition
	for wait := time.Second; ; wait = min(2*wait, time.Minute) {
		began := time.Now()
		err := rs.server.remote.Listen(ctx, &at, func(m mcp.Message) {
			wait = time.Second
			rs.server.dispatch(m, nil)
		})
		status, refused := errors.AsType[*mcp.StatusError](err)
		if ctx.Err() != nil || refused && !status.IsTemporary() {
			return
		}
		if time.Since(began) > time.Minute {
			wait = time.Second
		}
		// A notification may have been lost with the stream.
		rs.lists.invalidate(manifest.ListKinds()...)
		if !await.Sleep(ctx, max(wait, at.Retry)) {
			return
		}
	}
}
