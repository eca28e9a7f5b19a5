package gateway

import (
	"net/http"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
)

const methodInitialize, methodDiscover = "initialize", "server/discover"

// handler returns nil for a method that the request's era lacks, or that no guard could check.
func (g *Gateway) handler(r *request) func(*request) guard.Message {
	over := func(serve func(*request, manifest.Kind) guard.Message, kind manifest.Kind) func(*request) guard.Message {
		return func(r *request) guard.Message { return serve(r, kind) }
	}
	switch r.Method {
	case "tools/call":
		return over(g.use, manifest.KindTool)
	case "prompts/get":
		return over(g.use, manifest.KindPrompt)
	case "resources/read":
		return over(g.use, manifest.KindResource)
	case "tools/list":
		return over(g.list, manifest.KindTool)
	case "prompts/list":
		return over(g.list, manifest.KindPrompt)
	case "resources/list":
		return over(g.list, manifest.KindResource)
	case "resources/templates/list":
		return over(g.list, manifest.KindResourceTemplate)
	case "completion/complete":
		return g.complete
	}
	switch {
	case r.Stateless && r.Method == methodDiscover:
		return g.discover
	case r.Stateless && r.Method == methodListen:
		return g.listen
	case r.Stateless:
	case r.Method == "ping":
		return func(*request) guard.Message { return success(nil) }
	case r.Method == "logging/setLevel":
		return setLevel
	case r.Method == "resources/subscribe", r.Method == "resources/unsubscribe":
		return g.subscription
	}
	return nil
}

func (g *Gateway) dispatch(r *request) guard.Message {
	serve := g.handler(r)
	if serve == nil {
		return failure(codeMethodNotFound, "method not found")
	}
	if g.clients.crowded(r.client) {
		return failure(codeRefused, "more than the limit of %d requests are open", maxInFlight)
	}
	if refusal := g.quota.request(r); refusal != nil {
		return guard.Message{Error: refusal}
	}
	answer := serve(r)
	if answer.Error != nil && answer.Error.Code == codeHeaderMismatch {
		// Only the signed schema shows that an Mcp-Param header is wrong, so that comes out late.
		g.quota.refund(r)
	}
	return answer
}

// finish gives only the stateless era a status: a session's client would take it for the transport's.
func (r *request) finish(answer guard.Message) {
	status := 0
	if answer.Error != nil && answer.Error.Code == codeRateLimited && (r.Stateless || r.Method == methodInitialize) {
		status = http.StatusTooManyRequests
	}
	r.Finish(answer, status)
}

func (g *Gateway) discover(r *request) guard.Message {
	return success(uncached(r, g.greeting(r).with("supportedVersions", array(versions()))))
}

func setLevel(r *request) guard.Message {
	level := r.params.text("level")
	if severity(level) < 0 {
		return failure(codeInvalidParams, "the level is none of debug, info, notice, warning, error, critical, alert and emergency")
	}
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.client.level = level
	return success(nil)
}

// logLevel returns "" if the client has named none.
func (r *request) logLevel() string {
	if !r.Stateless {
		return r.client.logLevel()
	}
	if level := r.params.at("_meta").text(metaLogLevel); severity(level) >= 0 {
		return level
	}
	return ""
}

func (g *Gateway) complete(r *request) guard.Message {
	ref := r.params.at("ref")
	kind, key := manifest.KindPrompt, "name"
	if ref.text("type") == "ref/resource" {
		kind, key = manifest.KindResourceTemplate, "uri"
	}
	c, refusal := g.route(r, kind, ref.text(key))
	if refusal != nil {
		return guard.Message{Error: refusal}
	}
	defer c.link.release()
	if !c.link.offers("completions") {
		return success(object{}.with("completion", []byte(`{"values":[]}`)))
	}
	params := r.params.only("argument", "context").with("ref", ref.only("type").withText(key, c.name).json())
	answer := c.link.do(r.ctx, guard.Request{Method: r.Method, Caller: c.caller}, params)
	if answer.Error != nil {
		return c.adapt(answer.Message)
	}
	return success(parse(answer.Result).only("completion"))
}
