package guard

import (
	"bytes"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// maxIDBytes bounds the id of a server's request, which is kept until the client answers.
const maxIDBytes = 1024

// An inbound checks the requests and notifications that the server sends, and passes them to the client.
type inbound struct {
	state   *sessionState
	server  *upstream
	lists   *lister
	content *contentChecker
	results *resultFilter
	// out receives what belongs to no request. It is nil if stateless clients share the session.
	out outlet

	// mu guards the fields below. It is never held while sending.
	mu     sync.Mutex
	lastID int
	// requests maps the id that the client sees to the server's own, which could carry unchecked text.
	// The value is nil while the client's response is being sent.
	requests map[string]jsontext.Value
}

func (in *inbound) receive(m mcp.Message, during *call) {
	switch {
	case len(m.ID) > maxIDBytes:
		in.state.events.Dropped(m.Method, "the server sent a request with an overlong id")
	case m.IsRequest():
		if err := in.request(m, during); err != nil {
			in.server.sendLater(errorReply(in.server.options.Speaker, m.ID, err).Message)
		}
	default:
		in.notification(m, during)
	}
}

func (in *inbound) request(m mcp.Message, during *call) (err error) {
	if in.state.pin.err() != nil {
		return errors.New("the server may not be used now")
	}
	if in.out == nil {
		return failf(mcp.CodeInvalidRequest, "a stateless client takes no requests")
	}
	if m.Params, err = in.content.checkServerRequest(m.Method, m.Params); err != nil {
		return err
	}
	if m.Params, err = in.content.check(m); err != nil {
		return err
	}
	if m, err = in.results.applyOutside(m, during); err != nil {
		return err
	}
	in.mu.Lock()
	in.lastID++
	id, full := strconv.Itoa(in.lastID), len(in.requests) >= maxInFlight
	if !full {
		in.requests[id] = m.ID.Clone()
	}
	in.mu.Unlock()
	m.ID = jsontext.Value(id)
	if full || !in.deliver(m, during, true) {
		in.remove(id)
		return errors.New("the client cannot be asked now")
	}
	return nil
}

// respond passes the client's response to the server.
func (in *inbound) respond(m mcp.Message) {
	id := string(m.ID)
	in.mu.Lock()
	m.ID = in.requests[id]
	if m.ID != nil {
		// The request counts as open until the server has read the response, which bounds those that wait.
		in.requests[id] = nil
	}
	in.mu.Unlock()
	if m.ID != nil {
		in.server.send(m)
		in.remove(id)
	}
}

func (in *inbound) remove(id string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.requests, id)
}

// forgetRequests drops the server's open requests, whose ids may mean something else in a new session.
func (in *inbound) forgetRequests() {
	in.mu.Lock()
	defer in.mu.Unlock()
	clear(in.requests)
}

func (in *inbound) notification(m mcp.Message, during *call) {
	subscription := mcp.At(m.Params, "_meta", mcp.MetaSubscription)
	var err error
	if kinds := listChanges[m.Method]; kinds != nil {
		in.lists.changed(kinds)
		m.Params = nil
	} else if m.Params, err = in.content.check(m); err == nil {
		m, err = in.results.applyOutside(m, in.callOf(m, during))
	}
	switch {
	case err != nil || in.state.pin.err() != nil:
	case m.Method == mcp.MethodProgress:
		in.progress(m, during)
	case m.Method == mcp.MethodCancelled:
		in.cancelled(m, during)
	case listChanges[m.Method] == nil && !serverNotifications[m.Method] && !in.state.allowsMethod(m.Method):
		in.state.events.Dropped(m.Method, "the server sent a notification that the guard does not know")
	case subscription != nil:
		if c := in.server.callByID(subscription); c != nil && c.Method == mcp.MethodListen {
			m.Params = mcp.With(m.Params, c.ID, "_meta", mcp.MetaSubscription)
			c.out(m)
		}
	default:
		in.deliver(m, during, m.Method == mcp.MethodLog)
	}
}

// callOf returns the call that a notification is known to belong to, or nil.
func (in *inbound) callOf(m mcp.Message, during *call) *call {
	if m.Method == mcp.MethodProgress {
		return in.server.callByToken(mcp.At(m.Params, mcp.KeyProgress))
	}
	return during
}

func (in *inbound) progress(m mcp.Message, during *call) {
	token := mcp.At(m.Params, mcp.KeyProgress)
	if c := in.server.callByToken(token); c != nil {
		if own := c.meta[mcp.KeyProgress]; !bytes.Equal(token, own) {
			m.Params = mcp.With(m.Params, own, mcp.KeyProgress)
		}
		c.out(m)
	} else if token != nil && in.out != nil {
		// A task goes on reporting after its call has returned.
		in.deliver(m, during, false)
	}
}

// cancelled tells the client that the server has ended a subscription, or cancelled one of its own requests.
func (in *inbound) cancelled(m mcp.Message, during *call) {
	if c := in.server.callByID(mcp.At(m.Params, "requestId")); c != nil && c.Method == mcp.MethodListen {
		m.Params = mcp.With(mcp.With(m.Params, c.ID, "requestId"), c.ID, "_meta", mcp.MetaSubscription)
		c.out(m)
		// Clients on HTTP learn of the end only from the response, which the server need not send.
		c.resolve(resultReply(mcp.Object()))
		return
	}
	key := mcp.IDKey(mcp.At(m.Params, "requestId"))
	var id jsontext.Value
	in.mu.Lock()
	for ours, theirs := range in.requests {
		if theirs != nil && mcp.IDKey(theirs) == key {
			id = jsontext.Value(ours)
		}
	}
	delete(in.requests, string(id))
	in.mu.Unlock()
	if id != nil {
		m.Params = mcp.With(m.Params, id, "requestId")
		in.deliver(m, during, true)
	}
}

// deliver sends a message on the stream of its call, or else on the session's. A process does not say
// which call a message is about, so a message that is likely to be about one goes with the newest call.
// If several clients share the session and several calls are open, deliver does not guess.
func (in *inbound) deliver(m mcp.Message, during *call, aboutACall bool) bool {
	if during == nil && aboutACall && in.server.process != nil {
		if newest, count := in.server.newestCall(); count == 1 || in.out != nil {
			during = newest
		}
	}
	return during != nil && during.out(m) || in.out != nil && in.out(m)
}

// A contentChecker checks the definitions that a server can put into a result or into a message's
// parameters: its serverInfo, and the tools of a sampling request. Other content passes unchanged.
type contentChecker struct {
	state *sessionState
	// serverInfo is the signed value that replaces whatever the server says about itself.
	serverInfo atomic.Pointer[jsontext.Value]
}

func newContentChecker(state *sessionState) *contentChecker {
	c := &contentChecker{state: state}
	info, _ := signedGreeting(state.release(), manifest.Greeting{})
	c.serverInfo.Store(&info)
	return c
}

func (c *contentChecker) withServerInfo(content jsontext.Value) jsontext.Value {
	return mcp.With(content, *c.serverInfo.Load(), "_meta", mcp.MetaServerInfo)
}

// newResult builds a result from members alone, so that nothing else of the server's result is passed on.
func (c *contentChecker) newResult(r *request, members ...mcp.Member) jsontext.Value {
	if !r.stateless() {
		return mcp.Object(members...)
	}
	if listMethods[r.Method] != "" || r.Method == mcp.MethodDiscover {
		// A client that cached the result would not hear of a withdrawal, so the server cannot allow caching.
		members = append(members, member("ttlMs", []byte("0")), member("cacheScope", mcp.Quote("private")))
	}
	return c.withServerInfo(mcp.Object(append(members, member("resultType", mcp.Quote("complete")))...))
}

func member(key string, value jsontext.Value) mcp.Member { return mcp.Member{Key: key, Value: value} }

// check returns a message's result or parameters as the client may see them.
func (c *contentChecker) check(m mcp.Message) (jsontext.Value, error) {
	content := m.Body()
	if !mcp.IsSet(content) {
		return content, nil
	}
	f, err := m.Fields("_meta", "inputRequests")
	var meta map[string]jsontext.Value
	if err == nil && mcp.IsSet(f["_meta"]) {
		meta, err = mcp.Fields(f["_meta"], mcp.MetaServerInfo, mcp.MetaSubscription)
	}
	if err != nil {
		return nil, c.state.malformed()
	}
	if meta[mcp.MetaServerInfo] != nil {
		content = c.withServerInfo(content)
	}
	if !mcp.IsSet(f["inputRequests"]) {
		return content, nil
	}
	requests, err := strictjson.Members(f["inputRequests"])
	if err != nil {
		return nil, c.state.malformed()
	}
	for i, request := range requests {
		f, err := mcp.Fields(request.Value, "method", "params")
		if err != nil {
			return nil, c.state.malformed()
		}
		params, err := c.checkServerRequest(mcp.String(f["method"]), f["params"])
		if err != nil {
			return nil, err
		}
		requests[i].Value = mcp.With(request.Value, params, "params")
	}
	return mcp.With(content, mcp.Object(requests...), "inputRequests"), nil
}

// checkServerRequest checks what a server asks of the client, in either era. The tools of a sampling
// request reach a model without passing through a list, so each of them must be a signed tool.
func (c *contentChecker) checkServerRequest(method string, params jsontext.Value) (jsontext.Value, error) {
	switch {
	case !serverRequests[method] && !c.state.allowsMethod(method):
		const reason = "the server called a method that the guard does not know"
		c.state.events.Dropped(method, reason)
		return nil, failf(mcp.CodeMethodNotFound, reason)
	case method == "ping":
		return nil, nil
	case method != mcp.MethodSampling:
		return params, nil
	}
	f, err := mcp.Fields(params, "tools")
	if err == nil && !mcp.IsSet(f["tools"]) {
		return params, nil
	}
	var tools []jsontext.Value
	if err != nil || json.Unmarshal(f["tools"], &tools) != nil {
		return nil, c.state.malformed()
	}
	for i, raw := range tools {
		live, err := manifest.ParseDefinition(manifest.KindTool, raw)
		if err != nil {
			return nil, c.state.malformed()
		}
		signed, problem := c.state.release().Match(live)
		if problem != nil {
			e := telemetry.DefinitionEvent(telemetry.EventWithheld, withoutSecrets(live, c.state.started.secrets))
			e.Method, e.Code, e.Reason = method, problem.Code, "a sampling request offers a tool that is not signed"
			c.state.events.RecordOnce(e)
			return nil, failf(mcp.CodeRefused, "%s, and was not passed on", e.Reason)
		}
		tools[i] = jsontext.Value(signed.Raw)
	}
	return mcp.With(params, mcp.Array(tools), "tools"), nil
}
