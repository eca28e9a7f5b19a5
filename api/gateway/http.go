package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	// speaker begins the message of every error that the gateway or its guards send to a client.
	speaker = "assay gateway"
	// selfInfo is how the gateway introduces itself, to clients and to servers.
	selfInfo = `{"name":"assay-gateway","version":"1"}`
)

func errorf(code int, format string, args ...any) *mcp.Error {
	return &mcp.Error{Code: code, Message: speaker + ": " + fmt.Sprintf(format, args...)}
}

func failure(code int, format string, args ...any) mcp.Message {
	return mcp.Message{Error: errorf(code, format, args...)}
}

func success(result mcp.Members) mcp.Message { return mcp.Message{Result: result.JSON()} }

// A request is one from a client whose principal is known.
type request struct {
	*mcp.Exchange
	// ctx ends when the client no longer wants the answer.
	ctx       context.Context
	params    mcp.Members
	principal *principal
	client    *client
}

// rejected answers the request if err is an [*mcp.Rejection], and reports whether it did.
func (r *request) rejected(err error) bool {
	rejection, ok := errors.AsType[*mcp.Rejection](err)
	if ok {
		r.Finish(failure(rejection.Code, "%s", rejection.Text), rejection.Status)
	}
	return ok
}

// respond uses the status 429 only outside a session. Inside one, a client would take it for a failure of
// the transport.
func (r *request) respond(answer mcp.Message) {
	status := 0
	limited := answer.Error != nil && answer.Error.Code == mcp.CodeRateLimited
	if limited && (r.Stateless || r.Method == mcp.MethodInitialize) {
		status = http.StatusTooManyRequests
	}
	r.Finish(answer, status)
}

func (g *Gateway) serveMCP(w http.ResponseWriter, req *http.Request) {
	x := mcp.NewExchange(w, req)
	defer x.Close()
	r := &request{Exchange: x, ctx: req.Context(), principal: g.auth.admit(x, w)}
	if r.principal == nil || r.rejected(x.Read(g.maxMessageBytes, g.requestBudget)) {
		return
	}
	if req.Method == http.MethodPost {
		g.serveMessage(r)
	} else {
		g.serveStream(r)
	}
}

// serveStream serves a session's GET or DELETE. Every idle client has a goroutine that waits here, and whose stack can
// shrink only if these few calls are all that it holds.
func (g *Gateway) serveStream(r *request) {
	if !g.findClient(r) {
		return
	}
	defer r.client.Release()
	ctx, cancel := r.principal.untilExpiry(r.ctx)
	defer cancel()
	defer context.AfterFunc(g.serving, cancel)()
	r.client.ServeStream(ctx, r.Exchange)
}

func (g *Gateway) serveMessage(r *request) {
	r.params = mcp.Parse(r.Params)
	version := r.HTTP.Header.Get(mcp.VersionHeader)
	unknown := version != "" && r.Method != mcp.MethodInitialize && !slices.Contains(mcp.Versions(), version)
	switch {
	case unknown, r.Stateless && version != mcp.StatelessVersion:
		answer := failure(mcp.CodeUnsupportedVersion, "unsupported protocol version")
		supported := mcp.Strings(mcp.Versions()...)
		answer.Error.Data = mcp.Members{}.With("supported", supported).WithText("requested", version).JSON()
		r.Finish(answer, http.StatusBadRequest)
	case r.IsRequest() && r.Stateless:
		g.serveStateless(r)
	case r.IsRequest() && r.Method == mcp.MethodInitialize:
		g.serveInitialize(r)
	case r.Stateless, !r.IsRequest() && r.Method != "" && r.HTTP.Header.Get(mcp.SessionHeader) == "":
		// Outside a session, no server waits for a client's notification or response.
		r.Accept()
	default:
		g.serveSession(r)
	}
}

// findClient is [Gateway.openClient] for a request that names a session.
func (g *Gateway) findClient(r *request) bool {
	c, err := g.clients.Find(r.principal.subject, r.Exchange)
	if r.rejected(err) {
		return false
	}
	c.principal.Store(r.principal)
	r.client = c
	return true
}

// openClient sets r.client, which the caller must release. It reports false if it has answered the request.
func (g *Gateway) openClient(r *request, p profile) bool {
	var shared string
	if p.stateless() {
		shared = p.capabilities
	}
	c, err := g.clients.Open(r.principal.subject, shared, func(s *mcp.Session) (*client, error) {
		s.Context, s.End = context.WithCancel(g.ctx)
		return newClient(s, r.principal, p), nil
	})
	if err != nil {
		r.Finish(failure(mcp.CodeRefused, "%v", err), http.StatusServiceUnavailable)
		return false
	}
	c.principal.Store(r.principal)
	r.client = c
	return true
}

func (g *Gateway) serveStateless(r *request) {
	if !g.openClient(r, newProfile(mcp.StatelessVersion, r.params.At("_meta").At(mcp.MetaCapabilities))) {
		return
	}
	defer r.Hold(r.client.Release)()
	answer := g.dispatch(r)
	if answer.Error == nil {
		result := mcp.Parse(answer.Result)
		if !result.Has("resultType") {
			result = result.WithText("resultType", "complete")
		}
		answer = success(result.WithMeta(mcp.MetaServerInfo, []byte(selfInfo)))
	}
	r.respond(answer)
}

func (g *Gateway) serveInitialize(r *request) {
	version := r.params.Text("protocolVersion")
	if version == mcp.StatelessVersion || !slices.Contains(mcp.Versions(), version) {
		version = mcp.LegacyVersion
	}
	if refusal := g.quota.chargeRequest(r); refusal != nil {
		r.respond(mcp.Message{Error: refusal})
	} else if g.openClient(r, newProfile(version, r.params.At("capabilities"))) {
		defer r.client.Release()
		r.SetHeader(mcp.SessionHeader, r.client.ID)
		r.respond(success(g.greeting(r).WithText("protocolVersion", version).With("serverInfo", []byte(selfInfo))))
	}
}

// serveSession serves whatever a client of the legacy era posts after initialize.
func (g *Gateway) serveSession(r *request) {
	if !g.findClient(r) {
		return
	}
	c := r.client
	defer r.Hold(c.Release)()
	switch {
	case r.IsRequest():
		g.serveSessionRequest(r)
		return
	case r.Method == "":
		g.relayResponse(c, r.Message)
	case r.Method == mcp.MethodCancelled:
		c.cancel(r.params.Get("requestId"))
	case r.Method == "notifications/roots/list_changed":
		g.sendToServers(c, mcp.Message{Method: r.Method}, func(*connection) bool { return true })
	}
	r.Accept()
}

// serveSessionRequest goes on if the client hangs up, because in the legacy era only a notification cancels.
func (g *Gateway) serveSessionRequest(r *request) {
	ctx, cancel := context.WithCancel(r.client.Context)
	defer cancel()
	if _, open := r.client.requests.LoadOrStore(mcp.IDKey(r.ID), cancel); open {
		r.respond(failure(mcp.CodeInvalidRequest, "a request with this id is still open"))
		return
	}
	r.ctx = ctx
	answer := g.dispatch(r)
	r.client.requests.Delete(mcp.IDKey(r.ID))
	if ctx.Err() != nil && r.client.Context.Err() == nil {
		r.StartStream()
		return
	}
	r.respond(answer)
}

func (g *Gateway) dispatch(r *request) mcp.Message {
	serve := g.handler(r)
	if serve == nil {
		return failure(mcp.CodeMethodNotFound, "method not found")
	}
	defer r.client.serving.Add(-1)
	if r.client.serving.Add(1) > maxOpenRequests {
		return failure(mcp.CodeRefused, "more than the limit of %d requests are open", maxOpenRequests)
	}
	if refusal := g.quota.chargeRequest(r); refusal != nil {
		return mcp.Message{Error: refusal}
	}
	r.KeepAlive()
	answer := serve(r)
	if answer.Error != nil && answer.Error.Code == mcp.CodeHeaderMismatch {
		// Only the signed schema shows that an Mcp-Param header is wrong, so that is found after the charge.
		g.quota.refundRequest(r)
	}
	return answer
}

var callKinds = map[string]manifest.Kind{
	"tools/call": manifest.KindTool, "prompts/get": manifest.KindPrompt, "resources/read": manifest.KindResource,
}

// handler returns nil for a method that the request's era lacks, or that no guard could check.
func (g *Gateway) handler(r *request) func(*request) mcp.Message {
	for _, kind := range manifest.ListKinds() {
		if r.Method == mcp.ListMethod(kind) {
			return func(r *request) mcp.Message { return g.list(r, kind) }
		}
	}
	switch {
	case callKinds[r.Method] != "":
		return g.call
	case r.Method == mcp.MethodComplete:
		return g.complete
	case r.Stateless && r.Method == mcp.MethodDiscover:
		return g.discover
	case r.Stateless && r.Method == mcp.MethodListen:
		return g.listen
	case r.Stateless:
	case r.Method == "ping":
		return func(*request) mcp.Message { return success(nil) }
	case r.Method == mcp.MethodSetLevel:
		return setLogLevel
	case r.Method == mcp.MethodSubscribe, r.Method == mcp.MethodUnsubscribe:
		return g.changeSubscription
	}
	return nil
}
