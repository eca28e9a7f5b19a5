package gateway

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
)

// A call is a request about one tool, prompt or resource, on its way to the server that has it.
type call struct {
	*request
	server *server
	conn   *connection
	kind   manifest.Kind
	// name is the server's own name for it, and serverParams are the parameters that the server gets.
	name         string
	serverParams mcp.Members
	caller       *guard.Caller
	// until ends when the client has taken the answer, or has hung up.
	until context.Context
}

// route finds the server and the client's own connection to it, which the caller must release.
func (g *Gateway) route(r *request, kind manifest.Kind, qualified string) (*call, *mcp.Error) {
	s, name := g.servers.all().resolve(kind, qualified)
	if s == nil {
		code := mcp.CodeInvalidParams
		if isURI(kind) && !r.Stateless {
			code = mcp.CodeResourceNotFound
		}
		return nil, errorf(code, "unknown %s: use a name as the gateway lists it, with its server's prefix", kind)
	}
	if s.guard == nil {
		const text = "%s is left out because its pin is refused; the gateway's log says why"
		return nil, errorf(mcp.CodeRefused, text, s.name)
	}
	described := s.policyCall(r.principal, kind, name)
	described.Arguments = r.params.Get("arguments")
	// This comes before any connection, so that principals cannot start a server that they may not use.
	if refusal := s.guard.Precheck(r.Method, described); refusal != nil {
		return nil, refusal
	}
	g.pool.logins.await(r, s)
	conn, refusal := g.pool.acquire(connectionKey{s, r.client, r.client.profile}, r.principal.subject)
	if refusal == nil {
		if refusal = conn.await(r.ctx); refusal != nil {
			conn.release()
		}
	}
	if refusal != nil {
		s.guard.RecordUnsent(r.Method, described, errors.New(refusal.Message))
		if conn != nil && isClosed(conn.ready) && conn.needsLogin {
			refusal = g.pool.logins.demand(r, s)
		}
		return nil, refusal
	}
	caller := &guard.Caller{
		Principal:    r.principal.Principal,
		Subject:      r.principal.subject,
		Prefix:       s.prefix,
		Stateless:    r.Stateless,
		Capabilities: []byte(r.client.profile.capabilities),
		Elicit: func(ctx context.Context, params jsontext.Value) jsontext.Value {
			answer, _ := r.ask(ctx, mcp.Message{Method: mcp.MethodElicit, Params: params})
			return answer
		},
		Charge:   func(limits []policy.Limit) (func(), *mcp.Error) { return g.quota.chargeCall(r, limits) },
		NoteTool: func() string { return r.client.noteTool(s, name) },
	}
	return &call{
		request: r, server: s, conn: conn, kind: kind, name: name, caller: caller, until: r.HTTP.Context(),
	}, nil
}

// call serves tools/call, prompts/get and resources/read.
func (g *Gateway) call(r *request) mcp.Message {
	if hasDeclinedPage(r) {
		return failure(mcp.CodeRefused, "the call needs a visit to a web page, which the user declined")
	}
	kind := callKinds[r.Method]
	c, refusal := g.route(r, kind, r.params.Text(nameKey(kind)))
	if refusal != nil {
		return r.askToVisit(refusal)
	}
	defer r.Hold(c.conn.release)()
	bridged := r.Stateless && !c.conn.stateless
	// The prefix alone is not enough: a stateless server may be another gateway, whose states have it too.
	if state := r.params.Text(mcp.KeyState); bridged && strings.HasPrefix(state, suspendedPrefix) {
		return resume(r, state)
	}
	if r.client.hasLostState(c.conn) {
		const text = "%s was restarted, and has lost whatever it remembered of your earlier calls. " +
			"This call was not sent; send it again if it does not depend on them"
		return c.refuse(errorf(mcp.CodeServerFailed, text, c.server.name))
	}
	// The parameters are built afresh, so that the server gets no member that the gateway has not read.
	c.serverParams = mcp.Members{}.WithText(nameKey(kind), c.name).With("arguments", r.params.Get("arguments"))
	meta := slices.DeleteFunc(r.params.At("_meta"), func(m mcp.Member) bool {
		return strings.HasPrefix(strings.ToLower(m.Key), mcp.MetaPrefix)
	})
	if len(meta) > 0 {
		c.serverParams = c.serverParams.With("_meta", meta.JSON())
	}
	if r.Stateless {
		c.serverParams = append(c.serverParams, r.params.Only(mcp.KeyState, mcp.KeyResponses)...)
	}
	c.askForLogs()
	switch {
	case bridged:
		return c.sendToLegacyServer()
	case c.conn.stateless && !r.Stateless:
		return c.sendInRounds()
	}
	return c.send(r.ctx, c.relay)
}

// refuse logs and answers a call that is not sent.
func (c *call) refuse(refusal *mcp.Error) mcp.Message {
	c.server.guard.RecordUnsent(c.Method, c.server.policyCall(c.principal, c.kind, c.name), errors.New(refusal.Message))
	return mcp.Message{Error: refusal}
}

func (g *Gateway) complete(r *request) mcp.Message {
	ref := r.params.At("ref")
	kind, key := manifest.KindPrompt, "name"
	if ref.Text("type") == "ref/resource" {
		kind, key = manifest.KindResourceTemplate, "uri"
	}
	c, refusal := g.route(r, kind, ref.Text(key))
	if refusal != nil {
		return mcp.Message{Error: refusal}
	}
	defer r.Hold(c.conn.release)()
	if !c.conn.offers("completions") {
		return mcp.Message{Result: []byte(`{"completion":{"values":[]}}`)}
	}
	params := r.params.Only("argument", "context").With("ref", ref.Only("type").WithText(key, c.name).JSON())
	answer := c.conn.do(r.ctx, guard.Request{Method: r.Method, Caller: c.caller, Until: c.until}, params)
	if answer.Error != nil {
		return c.translate(answer.Message)
	}
	return success(mcp.Parse(answer.Result).Only("completion"))
}

func (c *call) relay(m mcp.Message) bool { return c.conn.relay(m, c.logLevel(), c.Send) }

// askForLogs never raises a legacy server's level, because [connection.relay] filters for each request.
func (c *call) askForLogs() {
	conn, level := c.conn, c.logLevel()
	if level == "" || !conn.offers("logging") {
		return
	}
	if conn.stateless {
		c.serverParams = c.serverParams.WithMeta(mcp.MetaLogLevel, mcp.Quote(level))
		return
	}
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.logLevel == "" || severity(level) < severity(conn.logLevel) {
		conn.logLevel = level
		_ = conn.doWithTimeout(c.ctx, guard.Request{Method: mcp.MethodSetLevel}, mcp.Members{}.WithText("level", level))
	}
}

// send makes one round of the call, and returns the answer in the client's era.
func (c *call) send(ctx context.Context, out func(mcp.Message) bool) mcp.Message {
	r := guard.Request{Method: c.Method, Out: out, Caller: c.caller, Until: c.until}
	if c.Stateless {
		r.Header = c.HTTP.Header.Clone()
		maps.DeleteFunc(r.Header, func(name string, _ []string) bool {
			return !strings.HasPrefix(name, mcp.ParamPrefix)
		})
	}
	answer := c.conn.do(ctx, r, c.serverParams)
	switch {
	case answer.Err == nil && !answer.Confirming:
		c.client.noteAnswer(c.conn)
	case c.conn.lost() && c.until.Err() == nil:
		c.client.forget(c.conn)
	}
	if c.server.needsLogin(answer.Err) {
		return c.askToVisit(c.conn.pool.logins.demand(c.request, c.server))
	}
	if answer.Confirming {
		return success(mcp.Parse(answer.Result).WithMeta(mcp.MetaServerInfo, nil))
	}
	return c.translate(answer.Message)
}

// translate gives a server's answer the form of the client's era, and the gateway's names.
func (c *call) translate(answer mcp.Message) mcp.Message {
	if e := answer.Error; e != nil {
		if c.Stateless && e.Code == mcp.CodeResourceNotFound {
			e.Code = mcp.CodeInvalidParams
		} else if e.Code == mcp.CodeURLRequired {
			return c.askToVisit(c.server.labelPages(e))
		}
		return mcp.Message{Error: e}
	}
	result := mcp.Parse(answer.Result).WithMeta(mcp.MetaServerInfo, nil)
	switch resultType := result.Text("resultType"); {
	case !c.conn.stateless, resultType == "", resultType == "complete":
	case resultType == inputRequired:
		return success(c.attributeQuestions(result))
	default:
		return failure(mcp.CodeServerFailed, "%s gave a kind of result that the gateway does not know", c.server.name)
	}
	result = result.Without("resultType", "inputRequests", mcp.KeyState)
	switch c.kind {
	case manifest.KindTool:
		result = editItems(result, "content", c.server.renameContent)
		if c.conn.stateless && !c.Stateless && result.Get("structuredContent").Kind() != '{' {
			result = result.Without("structuredContent")
		}
	case manifest.KindPrompt:
		result = editItems(result, "messages", func(m mcp.Members) mcp.Members {
			return m.With("content", c.server.renameContent(m.At("content")).JSON())
		})
	default:
		result = editItems(result, "contents", func(o mcp.Members) mcp.Members { return c.server.rename(c.kind, o) })
		result = c.uncached(result)
	}
	return success(result)
}

// attributeQuestions applies [connection.attribute] to each question of an input_required result.
func (c *call) attributeQuestions(result mcp.Members) mcp.Members {
	requests := result.At("inputRequests")
	if len(requests) == 0 {
		return result
	}
	for i, member := range requests {
		requests[i].Value = mcp.With(member.Value, c.conn.attribute(questionOf(member)), "params")
	}
	return result.With("inputRequests", requests.JSON())
}

// editItems applies edit to each object in an array member that may have a URI.
func editItems(o mcp.Members, key string, edit func(mcp.Members) mcp.Members) mcp.Members {
	if !o.Has(key) {
		return o
	}
	return o.With(key, mcp.EditItems(o.Get(key), func(item jsontext.Value) jsontext.Value {
		// A key may be spelled with escapes.
		if item.Kind() != '{' || !bytes.Contains(item, []byte(`"uri"`)) && !bytes.Contains(item, []byte(`\u`)) {
			return nil
		}
		return edit(mcp.Parse(item)).JSON()
	}))
}

// renameContent qualifies the URI of a resource in a result. The resource can then be read through the
// gateway, and one server cannot point at another's. Web addresses stay, because a client fetches them itself.
func (s *server) renameContent(block mcp.Members) mcp.Members {
	switch kind, uri := block.Text("type"), block.Text("uri"); {
	case kind == "resource_link" && !strings.HasPrefix(uri, "https://") && !strings.HasPrefix(uri, "http://"):
		return s.rename(manifest.KindResource, block)
	case kind == "resource":
		return block.With("resource", s.rename(manifest.KindResource, block.At("resource")).JSON())
	}
	return block
}
