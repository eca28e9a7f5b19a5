package guard

import (
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// relay passes on a request whose result is content, which no pin covers.
func (s *session) relay(r *request, header http.Header) (reply, error) {
	answer, err := s.ask(r.ctx, r, r.Message, header)
	if err == nil && answer.Error == nil {
		answer.Result, err = s.vetContent(answer.Result)
	}
	return answer, err
}

// acknowledge passes on a request whose result says nothing.
func (s *session) acknowledge(r *request) (reply, error) {
	answer, err := s.ask(r.ctx, r, r.Message, nil)
	switch {
	case err != nil:
		return reply{}, err
	case answer.Error != nil:
		return reply{}, s.reworded(r, answer)
	}
	result := s.result(r)
	if r.Method == methodListen {
		result = mcp.With(result, r.ID, "_meta", keySubscription)
	}
	return reply{Message: mcp.Message{Result: result}}, nil
}

// result builds one from nothing but members, so that whatever else the server put in its own is lost.
func (s *session) result(r *request, members ...mcp.Member) jsontext.Value {
	if !r.modern() {
		return mcp.Object(members...)
	}
	if lists[r.Method] != "" || r.Method == methodDiscover {
		// A client that kept the answer would not hear of a withdrawal, so the server has no say in this.
		members = append(members, mcp.Member{Key: "ttlMs", Value: []byte("0")}, mcp.Member{Key: "cacheScope", Value: []byte(`"private"`)})
	}
	return mcp.Object(append(members,
		mcp.Member{Key: "resultType", Value: []byte(`"complete"`)},
		mcp.Member{Key: "_meta", Value: mcp.With(nil, s.info(), mcp.MetaServerInfo)})...)
}

func (s *session) info() jsontext.Value {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.serverInfo
}

// vetContent deals with the definitions that can ride on a result or on a message's parameters:
// serverInfo, and the tools of a sampling request. Without them, the bytes pass as they are.
func (s *session) vetContent(content jsontext.Value) (jsontext.Value, error) {
	if !mcp.IsSet(content) {
		return content, nil
	}
	f, err := mcp.Fields(content, "_meta", "inputRequests")
	var meta map[string]jsontext.Value
	if err == nil && mcp.IsSet(f["_meta"]) {
		meta, err = mcp.Fields(f["_meta"], mcp.MetaServerInfo, keySubscription)
	}
	if err != nil {
		return nil, s.unreadable()
	}
	if meta[mcp.MetaServerInfo] != nil {
		content = mcp.With(content, s.info(), "_meta", mcp.MetaServerInfo)
	}
	if !mcp.IsSet(f["inputRequests"]) {
		return content, nil
	}
	requests, err := s.vetInputRequests(f["inputRequests"])
	return mcp.With(content, requests, "inputRequests"), err
}

func (s *session) vetInputRequests(object jsontext.Value) (jsontext.Value, error) {
	requests, err := strictjson.Members(object)
	if err != nil {
		return nil, s.unreadable()
	}
	for i, request := range requests {
		f, err := mcp.Fields(request.Value, "method", "params")
		if err != nil {
			return nil, s.unreadable()
		}
		params, err := s.vetQuestion(mcp.String(f["method"]), f["params"])
		if err != nil {
			return nil, err
		}
		requests[i].Value = mcp.With(request.Value, params, "params")
	}
	return mcp.Object(requests...), nil
}

// vetQuestion checks what a server asks of the client, in either era. The tools of a sampling
// request never pass through a list, and reach a model all the same: each must be a signed one.
func (s *session) vetQuestion(method string, params jsontext.Value) (jsontext.Value, error) {
	switch {
	case !serverRequests[method] && !s.allows(method):
		s.events.Dropped(method, "the server called a method that the guard does not know")
		return nil, failf(mcp.CodeMethodNotFound, "the server called a method that the guard does not know")
	case method == "ping":
		return nil, nil
	case method != methodSampling:
		return params, nil
	}
	f, err := mcp.Fields(params, "tools")
	if err == nil && !mcp.IsSet(f["tools"]) {
		return params, nil
	}
	var tools []jsontext.Value
	if err != nil || json.Unmarshal(f["tools"], &tools) != nil {
		return nil, s.unreadable()
	}
	for i, raw := range tools {
		live, err := manifest.ParseDefinition(manifest.KindTool, raw)
		if err != nil {
			return nil, s.unreadable()
		}
		signed, problem := s.release().Match(live)
		if problem != nil {
			e := telemetry.DefinitionEvent(telemetry.EventWithheld, live)
			e.Method, e.Code, e.Reason = method, problem.Code, "a sampling request offers a tool that is not signed"
			s.events.RecordOnce(e)
			return nil, failf(codeRefused, "%s, and was not passed on", e.Reason)
		}
		tools[i] = jsontext.Value(signed.Raw)
	}
	return mcp.With(params, mcp.Array(tools), "tools"), nil
}

// unreadable stands in for a parser's error, which would quote the server.
func (g *Guard) unreadable() error {
	g.events.Dropped("", "the server sent a malformed message")
	return g.serverFailure(&mcp.MalformedError{})
}
