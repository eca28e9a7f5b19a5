package gateway

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	keyResources = "resourceSubscriptions"
	// maxSubscriptions bounds the resources of one request or connection, and maxURIBytes each one's URI.
	maxSubscriptions, maxURIBytes = 256, 8 << 10
)

// A listener is one subscriptions/listen of a stateless client.
type listener struct {
	methods, uris []string
	messages      chan mcp.Message
}

// A subscription is one resource whose changes a server reports, for as long as it has users.
type subscription struct {
	users int
	stop  func()
	// ctx ends when the server ends the subscription, or with the connection.
	ctx context.Context
}

// isUpdateOf reports whether an update is about one of these resources, or about a part of one.
func isUpdateOf(update mcp.Message, uris []string) bool {
	uri := mcp.Parse(update.Params).Text("uri")
	return slices.ContainsFunc(uris, func(wanted string) bool { return strings.HasPrefix(uri, wanted) })
}

// changedList turns "notifications/tools/list_changed" into "tools".
func changedList(method string) string { return strings.Split(method, "/")[1] }

// listen serves a stateless client until it hangs up, its token expires, or a server that it needs ends.
func (g *Gateway) listen(r *request) mcp.Message {
	ctx, cancel := r.principal.untilExpiry(r.ctx)
	defer cancel()
	defer context.AfterFunc(g.serving, cancel)()
	asked, l := r.params.At("notifications"), &listener{messages: make(chan mcp.Message, mcp.MaxBacklog)}
	var accepted mcp.Members
	for _, method := range listChanges {
		if key := changedList(method) + "ListChanged"; asked.Bool(key) {
			l.methods = append(l.methods, method)
			accepted = accepted.With(key, []byte("true"))
		}
	}
	uris := asked.Items(keyResources)
	for _, uri := range uris[:min(len(uris), maxSubscriptions)] {
		if stop, refusal := g.subscribe(r, mcp.String(uri), cancel); refusal == nil {
			defer stop()
			l.uris = append(l.uris, mcp.String(uri))
		}
	}
	if len(l.uris) > 0 {
		accepted = accepted.With(keyResources, mcp.Strings(l.uris...))
	}
	c := r.client
	c.mu.Lock()
	c.listeners[l] = true
	c.mu.Unlock()
	m := mcp.Message{Method: mcp.MethodAcknowledged, Params: mcp.With(nil, accepted.JSON(), "notifications")}
	for ctx.Err() == nil {
		m.Params = mcp.With(m.Params, r.ID, "_meta", mcp.MetaSubscription)
		if !r.Send(m) {
			break
		}
		select {
		case m = <-l.messages:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	delete(c.listeners, l)
	c.mu.Unlock()
	return mcp.Message{Result: mcp.With(nil, r.ID, "_meta", mcp.MetaSubscription)}
}

// changeSubscription serves a session's resources/subscribe and resources/unsubscribe.
func (g *Gateway) changeSubscription(r *request) mcp.Message {
	c, uri := r.client, r.params.Text("uri")
	var stop func()
	if r.Method == mcp.MethodSubscribe {
		var refusal *mcp.Error
		if stop, refusal = g.subscribe(r, uri, func() {}); refusal != nil {
			return mcp.Message{Error: refusal}
		}
	}
	c.mu.Lock()
	stopPrevious := c.subscribed[uri]
	delete(c.subscribed, uri)
	if stop != nil {
		c.subscribed[uri] = stop
	}
	c.mu.Unlock()
	if stopPrevious != nil {
		stopPrevious()
	}
	return success(nil)
}

// subscribe adds a user to a resource's subscription. It calls lost if that ends before stop is called.
func (g *Gateway) subscribe(r *request, qualified string, lost func()) (stop func(), refusal *mcp.Error) {
	if len(qualified) > maxURIBytes {
		return nil, errorf(mcp.CodeInvalidParams, "the URI is longer than the limit of %d bytes", maxURIBytes)
	}
	routed, refusal := g.route(r, manifest.KindResource, qualified)
	if refusal != nil {
		return nil, refusal
	}
	c, uri := routed.conn, routed.name
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.subscriptions[uri]
	if s == nil || s.ctx.Err() != nil {
		if s, refusal = c.subscribe(r.ctx, routed.caller, uri); refusal != nil {
			c.release()
			return nil, refusal
		}
		c.subscriptions[uri] = s
	}
	s.users++
	stopWatching := context.AfterFunc(s.ctx, lost)
	return func() {
		stopWatching()
		defer c.release()
		c.mu.Lock()
		defer c.mu.Unlock()
		s.users--
		if s.users == 0 && c.subscriptions[uri] == s {
			delete(c.subscriptions, uri)
			s.stop()
		}
	}, nil
}

// subscribe asks the server to report a resource's changes. The caller holds c.mu.
func (c *connection) subscribe(ctx context.Context, caller *guard.Caller, uri string) (*subscription, *mcp.Error) {
	if len(c.subscriptions) >= maxSubscriptions {
		const text = "more than the limit of %d resources of one server are subscribed to"
		return nil, errorf(mcp.CodeRefused, text, maxSubscriptions)
	}
	if !c.stateless {
		params := mcp.Members{}.WithText("uri", uri)
		unsubscribe := guard.Request{Method: mcp.MethodUnsubscribe, Caller: caller}
		stop := func() { _ = c.doWithTimeout(c.ctx, unsubscribe, params) }
		refusal := c.doWithTimeout(ctx, guard.Request{Method: mcp.MethodSubscribe, Caller: caller}, params)
		return &subscription{stop: stop, ctx: c.ctx}, refusal
	}
	listening, stop := context.WithCancel(c.ctx)
	accepted := make(chan bool, 1)
	var once sync.Once
	c.pool.spawn(func() {
		defer stop()
		c.listen(listening, caller, mcp.With(nil, mcp.Strings(uri), keyResources), func(filter mcp.Members) {
			once.Do(func() { accepted <- len(filter.Items(keyResources)) > 0 })
		})
		once.Do(func() { accepted <- false })
	})
	select {
	case ok := <-accepted:
		if ok {
			return &subscription{stop: stop, ctx: listening}, nil
		}
	case <-ctx.Done():
	case <-time.After(c.pool.timeout):
	}
	stop()
	return nil, errorf(mcp.CodeServerFailed, "%s does not report changes of this resource", c.server.name)
}

// listen sends subscriptions/listen to a stateless server, and returns when that ends.
func (c *connection) listen(
	ctx context.Context, caller *guard.Caller, filter jsontext.Value, acknowledged func(filter mcp.Members),
) guard.Reply {
	out := func(m mcp.Message) bool {
		if m.Method != mcp.MethodAcknowledged {
			return c.relayUnsolicited(m)
		}
		acknowledged(mcp.Parse(m.Params).At("notifications"))
		return true
	}
	r := guard.Request{Method: mcp.MethodListen, Caller: caller, Out: out}
	return c.do(ctx, r, mcp.Members{}.With("notifications", filter))
}

// watchLists asks a stateless server to report changes of its lists. A legacy server does that unasked.
func (c *connection) watchLists() {
	var filter jsontext.Value
	for _, method := range listChanges {
		if list := changedList(method); c.greeting.At("capabilities").At(list).Bool("listChanged") {
			filter = mcp.With(filter, []byte("true"), list+"ListChanged")
		}
	}
	for wait := time.Second; filter != nil; wait = min(2*wait, time.Minute) {
		answer := c.listen(c.ctx, nil, filter, func(mcp.Members) {})
		if answer.Error != nil && answer.Error.Code == mcp.CodeMethodNotFound || !await.Sleep(c.ctx, wait) {
			return
		}
	}
}
