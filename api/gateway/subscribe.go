package gateway

import (
	"context"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

// maxURIBytes bounds what is kept for each subscription.
const maxURIBytes = 8 << 10

// subscription serves a session's resources/subscribe and resources/unsubscribe.
func (g *Gateway) subscription(r *request) guard.Message {
	c, uri := r.client, r.params.text("uri")
	var stop func()
	if r.Method == "resources/subscribe" {
		var refusal *guard.RPCError
		if stop, refusal = g.subscribe(r, uri, func() {}); refusal != nil {
			return guard.Message{Error: refusal}
		}
	}
	c.mu.Lock()
	before := c.subscribed[uri]
	if delete(c.subscribed, uri); stop != nil {
		c.subscribed[uri] = stop
	}
	c.mu.Unlock()
	if before != nil {
		before()
	}
	return success(nil)
}

// A subscription is one resource of which a server reports, for as long as it has users.
type subscription struct {
	users int
	stop  func()
}

// subscribe calls lost if the server ends before stop is called.
func (g *Gateway) subscribe(r *request, qualified string, lost func()) (stop func(), refusal *guard.RPCError) {
	if len(qualified) > maxURIBytes {
		return nil, failure(codeInvalidParams, "the URI is longer than the limit of %d bytes", maxURIBytes).Error
	}
	c, refusal := g.route(r, manifest.KindResource, qualified)
	if refusal != nil {
		return nil, refusal
	}
	l, uri := c.link, c.name
	l.turn.Lock()
	defer l.turn.Unlock()
	s := l.subscriptions[uri]
	if s == nil {
		if s = new(subscription); len(l.subscriptions) >= maxSubscriptions {
			refusal = failure(codeRefused, "more than the limit of %d resources of one server are subscribed to", maxSubscriptions).Error
		} else {
			s.stop, refusal = l.subscribe(r.ctx, c.caller, uri)
		}
		if refusal != nil {
			l.release()
			return nil, refusal
		}
		l.subscriptions[uri] = s
	}
	s.users++
	forget := context.AfterFunc(l.ctx, lost)
	return func() {
		forget()
		defer l.release()
		l.turn.Lock()
		defer l.turn.Unlock()
		if s.users--; s.users == 0 {
			delete(l.subscriptions, uri)
			s.stop()
		}
	}, nil
}

func (l *link) subscribe(ctx context.Context, caller *guard.Caller, uri string) (stop func(), refusal *guard.RPCError) {
	ctx, cancel := context.WithTimeout(ctx, l.pool.timeout)
	defer cancel()
	if !l.modern {
		params := object{}.withText("uri", uri)
		return func() {
			ctx, cancel := context.WithTimeout(l.ctx, l.pool.timeout)
			defer cancel()
			l.do(ctx, guard.Request{Method: "resources/unsubscribe", Caller: caller}, params)
		}, l.do(ctx, guard.Request{Method: "resources/subscribe", Caller: caller}, params).Error
	}
	open, stop := context.WithCancel(l.ctx)
	taken, once := make(chan bool, 1), sync.Once{}
	l.pool.spawn(func() {
		l.listen(open, caller, object{}.with(keyResources, array([]string{uri})), func(accepted object) {
			once.Do(func() { taken <- len(accepted.items(keyResources)) > 0 })
		})
		once.Do(func() { taken <- false })
	})
	select {
	case ok := <-taken:
		if ok {
			return stop, nil
		}
	case <-ctx.Done():
	}
	stop()
	return nil, failure(codeServerFailed, "%s does not report changes of this resource", l.server.name).Error
}
