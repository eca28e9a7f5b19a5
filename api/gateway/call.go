package gateway

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

// A call is a request about one tool, prompt or resource, on its way to that one's server.
type call struct {
	*request
	gateway *Gateway
	server  *server
	link    *link
	kind    manifest.Kind
	// name and upstream are the server's name for it, and the parameters that the server gets.
	name     string
	upstream object
	caller   *guard.Caller
}

// route finds the server, and the client's own link to it, which the caller must release.
func (g *Gateway) route(r *request, kind manifest.Kind, qualified string) (*call, *guard.RPCError) {
	c := &call{request: r, gateway: g, kind: kind}
	if c.server, c.name = g.resolve(kind, qualified); c.server == nil {
		unknown := failure(codeInvalidParams, "unknown %s: use a name as the gateway lists it, with its server's prefix", kind)
		if isURI(kind) && !r.Stateless {
			unknown.Error.Code = codeResourceNotFound
		}
		return nil, unknown.Error
	}
	if c.server.guard == nil {
		return nil, failure(codeRefused, "%s is left out, since its pin is refused; the gateway's log says why", c.server.name).Error
	}
	// Before any connection, so that a principal cannot start a server that they may not use.
	refusal := c.server.guard.Precheck(r.Method, c.describe())
	if refusal != nil {
		return nil, refusal
	}
	c.caller = c.newCaller()
	if c.link, refusal = g.pool.acquire(linkKey{c.server, r.client, r.client.profile}, r.principal.subject); refusal != nil {
		return nil, c.unsent(refusal)
	}
	if refusal = c.link.await(r.ctx); refusal != nil {
		c.link.release()
		return nil, c.unsent(refusal)
	}
	return c, nil
}

// unsent logs a call that got no further than the gateway.
func (c *call) unsent(refusal *guard.RPCError) *guard.RPCError {
	c.server.guard.RecordUnsent(c.Method, c.describe(), errors.New(refusal.Message))
	return refusal
}

func (g *Gateway) use(r *request, kind manifest.Kind) guard.Message {
	c, refusal := g.route(r, kind, r.params.text(nameKey(kind)))
	if refusal != nil {
		return guard.Message{Error: refusal}
	}
	defer c.link.release()
	// A stateless server's own state may begin the same way, if that is another gateway.
	if state := r.params.text("requestState"); r.Stateless && !c.link.modern && strings.HasPrefix(state, parkedPrefix) {
		return resume(r, kind, state)
	}
	// Built from what is known, so that no member means something to the server that the gateway has not read.
	meta := r.params.at("_meta").where(func(key string) bool { return !strings.HasPrefix(strings.ToLower(key), metaPrefix) })
	c.upstream = object{}.withText(nameKey(kind), c.name).with("arguments", r.params.get("arguments"))
	if len(meta) > 0 {
		c.upstream = c.upstream.with("_meta", meta.json())
	}
	if r.Stateless {
		c.upstream = append(c.upstream, r.params.only("requestState", "inputResponses")...)
	}
	c.askForLogs()
	switch {
	case c.link.modern && !r.Stateless:
		return c.rounds()
	case !c.link.modern && r.Stateless:
		return c.park()
	}
	return c.send(r.ctx, c.relay)
}

func (c *call) relay(m guard.Message) bool { return c.link.relay(m, c.logLevel(), c.Send) }

// askForLogs only ever lowers a legacy server's level, since [link.relay] filters for each request.
func (c *call) askForLogs() {
	l, level := c.link, c.logLevel()
	if level == "" || !l.offers("logging") {
		return
	}
	if l.modern {
		c.upstream = c.upstream.withMeta(metaLogLevel, quote(level))
		return
	}
	l.turn.Lock()
	defer l.turn.Unlock()
	if l.level == "" || severity(level) < severity(l.level) {
		ctx, cancel := context.WithTimeout(c.ctx, l.pool.timeout)
		defer cancel()
		l.level = level
		l.do(ctx, guard.Request{Method: "logging/setLevel"}, object{}.withText("level", level))
	}
}

// send makes one round of the call, and returns the answer as the client's era has it.
func (c *call) send(ctx context.Context, out func(guard.Message) bool) guard.Message {
	r := guard.Request{Method: c.Method, Out: out, Caller: c.caller}
	if c.Stateless {
		r.Header = http.Header{}
		for name, values := range c.header {
			if strings.HasPrefix(name, "Mcp-Param-") {
				r.Header[name] = values
			}
		}
	}
	answer := c.link.do(ctx, r, c.upstream)
	if answer.Confirming {
		return guard.Message{Result: parse(answer.Result).withMeta(metaServerInfo, nil).json()}
	}
	return c.adapt(answer.Message)
}
