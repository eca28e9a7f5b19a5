package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/assay-mcp/assay/verify/mcp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/guard"
)

const sessionHeader, versionHeader = "Mcp-Session-Id", "Mcp-Protocol-Version"

// A request is a client's, once its headers agree with its body.
type request struct {
	*mcp.Exchange
	// ctx ends when the client no longer wants the answer.
	ctx       context.Context
	header    http.Header
	params    object
	principal *principal
	client    *client
}

func (g *Gateway) serveMCP(w http.ResponseWriter, req *http.Request) {
	x := mcp.NewExchange(w, req)
	defer x.Close()
	p := g.door.admit(x, w, req)
	switch {
	case p == nil:
	case req.Method == http.MethodPost:
		if r, ok := errors.AsType[*mcp.Rejection](x.Read(cmp.Or(g.maxMessageBytes, mcp.DefaultMaxMessageBytes))); ok {
			x.Finish(failure(r.Code, "%s", r.Text), r.Status)
		} else {
			g.post(&request{Exchange: x, ctx: req.Context(), header: req.Header, params: parse(x.Params), principal: p}, w)
		}
	case req.Method != http.MethodGet && req.Method != http.MethodDelete || req.Header.Get(sessionHeader) == "" || req.Header.Get(versionHeader) == modernVersion:
		w.Header().Set("Allow", http.MethodPost)
		x.Finish(failure(codeInvalidRequest, "without a session there is only POST"), http.StatusMethodNotAllowed)
	default:
		g.attend(&request{Exchange: x, ctx: req.Context(), header: req.Header, principal: p}, w, req.Method)
	}
}

func (g *Gateway) post(r *request, w http.ResponseWriter) {
	switch version := r.header.Get(versionHeader); {
	case r.Stateless && version != modernVersion, version != "" && r.Method != methodInitialize && !slices.Contains(versions(), version):
		r.Finish(withData(failure(codeUnsupportedVersion, "unsupported protocol version"),
			object{}.with("supported", array(versions())).withText("requested", version)), http.StatusBadRequest)
	case !r.IsRequest():
		// Outside a session, a client has nothing that a server waits for.
		if r.Stateless || r.Method != "" && r.header.Get(sessionHeader) == "" || g.pass(r) {
			w.WriteHeader(http.StatusAccepted)
		}
	case r.Stateless:
		g.serveStateless(r)
	case r.Method == methodInitialize:
		g.initialize(r)
	case g.join(r):
		defer g.clients.leave(r.client)
		g.serveSession(r)
	}
}

// enter and join report false if they have answered. Otherwise the caller must leave the client.
func (g *Gateway) enter(r *request, as profile) bool {
	if r.client = g.clients.enter(r.principal, as); r.client == nil {
		r.Finish(failure(codeRefused, "there is no room for another client"), http.StatusServiceUnavailable)
	}
	return r.client != nil
}

func (g *Gateway) join(r *request) bool {
	id := r.header.Get(sessionHeader)
	if id == "" {
		r.Finish(failure(codeInvalidRequest, "there is no %s; begin with initialize", sessionHeader), http.StatusBadRequest)
	} else if r.client = g.clients.find(r.principal, id); r.client == nil {
		r.Finish(failure(codeInvalidRequest, "the session has ended; begin again with initialize"), http.StatusNotFound)
	}
	return r.client != nil
}

func (g *Gateway) serveStateless(r *request) {
	if g.enter(r, newProfile(modernVersion, r.params.at("_meta").at(metaCapabilities))) {
		defer g.clients.leave(r.client)
		r.KeepAlive()
		answer := g.dispatch(r)
		if answer.Error == nil {
			result := parse(answer.Result)
			if !result.has("resultType") {
				result = result.withText("resultType", "complete")
			}
			answer = success(result.withMeta(metaServerInfo, jsontext.Value(selfInfo)))
		}
		r.finish(answer)
	}
}

func (g *Gateway) initialize(r *request) {
	version := r.params.text("protocolVersion")
	if version == modernVersion || !slices.Contains(versions(), version) {
		version = legacyVersion
	}
	if refusal := g.quota.request(r); refusal != nil {
		r.finish(guard.Message{Error: refusal})
	} else if g.enter(r, newProfile(version, r.params.at("capabilities"))) {
		defer g.clients.leave(r.client)
		r.SetHeader(sessionHeader, r.client.id)
		r.finish(success(g.greeting(r).withText("protocolVersion", version).with("serverInfo", jsontext.Value(selfInfo))))
	}
}

// serveSession goes on when the client hangs up: in that era, only a notification cancels.
func (g *Gateway) serveSession(r *request) {
	ctx, cancel := context.WithCancel(r.client.ctx)
	defer cancel()
	done, ok := r.client.track(requestKey(r.ID), cancel)
	if !ok {
		r.finish(failure(codeInvalidRequest, "a request with this id is still open"))
		return
	}
	r.ctx = ctx
	r.KeepAlive()
	answer := g.dispatch(r)
	if done(); ctx.Err() != nil && r.client.ctx.Err() == nil {
		r.StartStream()
		return
	}
	r.finish(answer)
}

// requestKey is the same for two spellings of one string.
func requestKey(id jsontext.Value) string {
	if id.Kind() == '"' {
		return `"` + textOf(id)
	}
	return string(id)
}

// pass takes a session's notification or response.
func (g *Gateway) pass(r *request) bool {
	if !g.join(r) {
		return false
	}
	defer g.clients.leave(r.client)
	switch r.Method {
	case "":
		g.respond(r.client, r.Message)
	case methodCancelled:
		r.client.cancel(requestKey(r.params.get("requestId")))
	case "notifications/roots/list_changed":
		g.tellLinks(r.client, guard.Message{Method: r.Method}, func(*link) bool { return true })
	}
	return true
}

// attend serves a session's GET, which is the stream for what belongs to no request, or its DELETE.
func (g *Gateway) attend(r *request, w http.ResponseWriter, method string) {
	if !g.join(r) {
		return
	}
	defer g.clients.leave(r.client)
	if method == http.MethodDelete {
		r.client.end()
		w.WriteHeader(http.StatusNoContent)
		return
	}
	ctx, cancel := r.principal.until(r.ctx)
	defer cancel()
	defer context.AfterFunc(r.client.ctx, cancel)()
	defer context.AfterFunc(g.serving, cancel)()
	r.KeepAlive()
	for open := r.StartStream(); open; {
		select {
		case m := <-r.client.backlog:
			open = r.Send(m)
		case <-ctx.Done():
			open = false
		}
	}
}
