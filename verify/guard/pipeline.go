package guard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/schema"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// A pipeline takes one request of a client to the server, and the result back. It is the only way
// out, on stdio, on HTTP and in the gateway. The stages are the pin's state, the listing, the
// schema, the policy, the confirmation, the log, sending, and the result.
type pipeline struct {
	session *session
	request *request
	caller  *Caller

	// release is the one that the request is checked against and logged under.
	release *verify.Release
	// call is what the request uses. Its definition is the signed one or, with a refusal, the withheld one.
	call     policy.Call
	decision policy.Decision
	// header has the Mcp-Param headers for the server.
	header http.Header
	// question is the result that asks a stateless client for a confirmation. The call stays here.
	question jsontext.Value
	// refund returns the call to the caller's limits.
	refund func()
}

func newPipeline(s *session, r *request) *pipeline {
	p := &pipeline{session: s, request: r, caller: r.caller, release: s.servedRelease(), refund: func() {}}
	if p.caller == nil {
		p.caller = s.localCaller(r)
	}
	return p
}

func (p *pipeline) run() (reply, error) {
	err := p.check()
	if err == nil && p.question != nil {
		p.refund()
		result := mcp.With(p.question, p.session.info(), "_meta", mcp.MetaServerInfo)
		return reply{Message: mcp.Message{Result: result}, confirming: true}, nil
	}
	if err = p.log(err); err != nil {
		p.refund()
		return reply{}, err
	}
	return p.checkResult(p.send())
}

// check returns why the request may not go out, or nil.
func (p *pipeline) check() error {
	s, r := p.session, p.request
	if err := s.usable(r); err != nil {
		return err
	}
	var err error
	switch {
	case uses[r.Method] != "":
		err = p.checkCall()
	case r.Method == methodSubscribe, r.Method == methodUnsubscribe:
		// The stateless era lacks these methods, which matters more to a client than a missing URI.
		if r.modern() && r.params["uri"] == nil {
			return failf(mcp.CodeMethodNotFound, "method not found")
		}
		err = p.checkMention(manifest.KindResource, r.params["uri"], nil)
	case r.Method == methodComplete:
		err = p.checkCompletion()
	case r.Method == methodListen:
		err = p.filterSubscriptions()
	case !isDiscovery(r.Method) && !acknowledged[r.Method] && !relayed[r.Method] && !s.allows(r.Method):
		const reason = "the client called a method that the guard does not know"
		s.events.Record(telemetry.Event{Event: telemetry.EventRefused, Method: r.Method, Reason: reason})
		advice := "`" + telemetry.Command("pin", s.pin) + " --allow-method METHOD` lets it pass unchecked"
		err = failf(mcp.CodeMethodNotFound, "method not found: the guard cannot check it").advising(advice)
	}
	// A listing or a person takes time, so the pin's state is asked again at the last moment.
	return cmp.Or(err, s.usable(r))
}

// checkCall checks a tools/call, a prompts/get or a resources/read.
func (p *pipeline) checkCall() error {
	r, kind := p.request, uses[p.request.Method]
	name := r.params["name"]
	if kind == manifest.KindResource {
		name = r.params["uri"]
	}
	if err := p.lookUp(kind, name, r.params["arguments"]); err != nil {
		return err
	}
	if err := p.checkSchema(); err != nil {
		return err
	}
	if err := p.authorize(); err != nil || p.decision.Confirmation != policy.Accepted {
		return err
	}
	// A person takes minutes, in which the server may have changed.
	confirmed := p.call.Definition.Digest
	if err := p.lookUp(kind, name, r.params["arguments"]); err != nil {
		return err
	}
	if kind != manifest.KindResource && p.call.Definition.Digest != confirmed {
		return failf(codeRefused, "the definition has changed since the call was confirmed; call again")
	}
	return nil
}

// lookUp sets p.call, with the definition that the current listing has under that name.
func (p *pipeline) lookUp(kind manifest.Kind, name, arguments jsontext.Value) error {
	s := p.session
	p.call = p.caller.describe(s.pin.Name, kind, mcp.String(name), arguments)
	if p.caller.unknown {
		return failf(codeRefused, "the request does not say who makes it")
	}
	if name.Kind() != '"' {
		return failf(mcp.CodeInvalidParams, "the %s must be named by a string", kind)
	}
	var found entry
	if kind == manifest.KindResource {
		// Templates and links lead to URIs that no list has, so only a withheld one is refused.
		found = s.resource(p.request, p.call.Name)
	} else {
		l, err := s.current(p.request, kind)
		if err != nil {
			return err
		}
		p.release = l.release
		var listed bool
		if found, listed = l.entries[p.call.Name]; !listed {
			return failf(mcp.CodeInvalidParams, "unknown %s: the server does not list it", kind)
		}
	}
	p.call.Definition = found.Definition
	if found.withheld != "" {
		f := failf(mcp.CodeInvalidParams, "this %s is withheld (%s)", kind, found.withheld)
		return f.advising("run `" + telemetry.Command("incident", s.pin) + "` to see why").because(found.withheld)
	}
	return nil
}

// checkSchema checks a tool's headers and arguments against its signed schema.
func (p *pipeline) checkSchema() error {
	s, r, tool := p.session, p.request, p.call.Definition
	if p.call.Kind != manifest.KindTool {
		return nil
	}
	// In the gateway, the client may be stateless though the server is not.
	if p.caller.Stateless && r.header != nil || r.modern() && s.remote != nil {
		header, err := mcp.ParamHeaders(r.header, tool.Raw, r.params["arguments"])
		if err != nil {
			return asFailure(err)
		}
		if r.modern() {
			p.header = header
		}
	}
	schema, err := s.schemas.compile(tool)
	if err != nil {
		const text = "the tool's signed schema cannot be compiled, so no call can be checked: %v; " +
			"ask its publisher to mend it"
		return &failure{code: codeRefused, text: fmt.Sprintf(text, err), data: reasonData("bad-schema")}
	}
	if err = schema.Check(p.call.Arguments, s.pin.Guard.AllowUndeclared); err == nil {
		return nil
	}
	const logged = "the arguments do not fit the signed schema"
	f := &failure{code: mcp.CodeInvalidParams, text: logged + ": " + err.Error(), logged: logged, forModel: true}
	if !s.pin.Guard.AllowUndeclared && schema.Check(p.call.Arguments, true) == nil {
		f.text += "; leave it out"
		f.advice = "`" + telemetry.Command("pin", s.pin) + " --allow-undeclared` allows arguments that it does not declare"
	}
	return f
}

// log writes a call to the event log before it goes out, and returns the refusal if there is one.
// A crash may leave a call in the log that never went out, but not the reverse.
func (p *pipeline) log(refusal error) error {
	s, r := p.session, p.request
	if uses[r.Method] == "" {
		return refusal
	}
	if p.call.Kind == "" {
		p.call = p.caller.describe(s.pin.Name, uses[r.Method], mcp.String(r.params["name"]), nil)
	}
	e := telemetry.CallEvent(r.Method, p.call).ForRelease(p.release)
	if refusal == nil {
		refusal = s.recordOrRefuse(r.ctx, e)
	}
	if refusal != nil {
		s.events.Record(unsentEvent(r.Method, p.call, refusal).ForRelease(p.release))
	} else if p.call.Kind == manifest.KindTool {
		call := telemetry.ToolCall{Tool: e.Name, Principal: e.Principal, Version: e.Version, Release: e.Release}
		call.Arguments, call.MessageBytes = p.call.Arguments, len(r.Params)
		if p.caller.NoteTool != nil {
			call.Previous = p.caller.NoteTool()
		} else if r.caller == nil {
			call.Previous = *cmp.Or(s.lastTool.Swap(&e.Name), new(""))
		}
		s.events.Observe(call)
	}
	return refusal
}

func (p *pipeline) send() (reply, error) {
	s, r := p.session, p.request
	switch {
	case lists[r.Method] != "":
		return s.list(r, lists[r.Method])
	case isDiscovery(r.Method):
		if r.Method == methodInitialize {
			s.initialize.Store(r)
		}
		answer, err := s.greet(r)
		s.noteCheck(err)
		return answer, err
	case acknowledged[r.Method]:
		return s.acknowledge(r)
	}
	return s.relay(r, p.header)
}

// checkResult is the last stage. It drops what a server has answered if that was withdrawn or blocked meanwhile.
func (p *pipeline) checkResult(answer reply, err error) (reply, error) {
	if err = cmp.Or(err, p.session.withdrawal()); err != nil {
		return reply{}, err
	}
	if p.decision.Confirmation == policy.Accepted && p.caller.Stateless && p.request.modern() {
		answer.Result, err = p.session.policyState.Confirmer.Wrap(p.sealedCall(), answer.Result, time.Now())
	}
	return answer, err
}

// usable returns why a request may not go out now, or nil.
func (s *session) usable(r *request) error {
	if err := s.admit(); err != nil {
		return err
	}
	err := context.Cause(r.ctx)
	if isRefusal(err) {
		return cmp.Or(s.Err(), errLifted)
	}
	return err
}

// A schemaCache compiles each signed tool's schema on its first call. The zero value is empty.
type schemaCache struct {
	// byDigest has a func() (*schema.Schema, error) for each tool.
	byDigest sync.Map
}

func (c *schemaCache) compile(tool manifest.Definition) (*schema.Schema, error) {
	compile, ok := c.byDigest.Load(tool.Digest)
	if !ok {
		once := sync.OnceValues(func() (*schema.Schema, error) { return schema.CompileTool(tool) })
		compile, _ = c.byDigest.LoadOrStore(tool.Digest, once)
	}
	return compile.(func() (*schema.Schema, error))()
}
