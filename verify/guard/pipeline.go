package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// A pipeline takes one request from a client to the server, and the result back. There is no other way
// to the server: not on stdio, not on HTTP and not in the gateway.
type pipeline struct {
	guard   *Guard
	session *session
	request *request
	caller  *Caller
	// kind is what a tools/call, a prompts/get or a resources/read uses. It is empty for other requests.
	kind manifest.Kind

	// release is the one that the request is checked against and logged under.
	release *verify.Release
	// call has the signed definition that the request uses or, after a refusal, the withheld one.
	call policy.Call
	// coerced replaces the client's arguments, if the guard has converted some of them.
	coerced jsontext.Value
	// continued marks a later round of a call that the policy has already allowed. It has no decision.
	continued bool
	decision  policy.Decision
	// header has the Mcp-Param headers for the server.
	header http.Header
	// question is a result that asks a stateless client for a confirmation. The call is not sent.
	question jsontext.Value
	// refund undoes the call's charge against the caller's limits.
	refund func()
	// origin is how the stage for results knows the call. It is set before the request is sent.
	origin origin
}

// callChecks are the stages before a call is logged and sent, and otherChecks those for any other
// request. A listing or a person takes time, so both end by checking the pin's state again.
var (
	callChecks = []func(*pipeline) error{
		(*pipeline).checkPinState,
		(*pipeline).checkListing,
		(*pipeline).checkSchema,
		(*pipeline).checkPolicy,
		(*pipeline).confirm,
		(*pipeline).restoreState,
		(*pipeline).checkPinState,
	}
	otherChecks = []func(*pipeline) error{
		(*pipeline).checkPinState, (*pipeline).checkOther, (*pipeline).restoreState, (*pipeline).checkPinState,
	}
)

// run has the stages in order: the checks, the log, sending, and the result.
func (p *pipeline) run() (reply, error) {
	err := p.check()
	if err == nil && p.question != nil {
		p.refund()
		answer := resultReply(p.session.content.withServerInfo(p.question))
		answer.confirming = true
		return answer, nil
	}
	if err = p.log(err); err != nil {
		p.refund()
		return reply{}, err
	}
	p.noteOrigin()
	answer, err := p.send()
	if err != nil {
		return reply{}, err
	}
	return p.checkResult(answer)
}

// check returns why the request may not be sent, or nil.
func (p *pipeline) check() error {
	stages := callChecks
	if p.kind == "" {
		stages = otherChecks
	}
	for _, stage := range stages {
		if err := stage(p); err != nil {
			return err
		}
	}
	return nil
}

// checkPinState refuses if the server is blocked or withdrawn or has no status, or the request has ended.
func (p *pipeline) checkPinState() error {
	if err := p.guard.state.admit(); err != nil {
		return err
	}
	err := context.Cause(p.request.ctx)
	if r, ok := errors.AsType[*pinRefusal](err); ok && !r.sessionOnly {
		return cmp.Or(p.guard.Err(), errLifted)
	}
	return err
}

// checkListing refuses a call of anything that the current listing does not serve.
func (p *pipeline) checkListing() error {
	name := p.request.params["name"]
	if p.kind == manifest.KindResource {
		name = p.request.params["uri"]
	}
	if p.coerced != nil {
		return p.lookUp(p.kind, name, p.coerced)
	}
	return p.lookUp(p.kind, name, p.request.params["arguments"])
}

// lookUp sets p.call, with the definition that the current listing has under that name.
func (p *pipeline) lookUp(kind manifest.Kind, name, arguments jsontext.Value) error {
	pin := &p.guard.state.pin
	p.call = p.caller.describe(pin.Name, kind, mcp.String(name), arguments)
	p.describeEarlierResults()
	if p.caller.unknown {
		return failf(mcp.CodeRefused, "the request does not say who makes it")
	}
	if name.Kind() != '"' {
		return failf(mcp.CodeInvalidParams, "the %s must be named by a string", kind)
	}
	var found entry
	if kind == manifest.KindResource {
		// Templates and links lead to URIs that no list has, so only a withheld URI is refused.
		found = p.session.lists.resource(p.request, p.call.Name)
	} else {
		l, err := p.session.lists.current(p.request, kind)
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
		return f.withAdvice("run `" + telemetry.Command("incident", *pin) + "` to see why").because(found.withheld)
	}
	return nil
}

// checkPolicy makes the policy's decision, and counts the call against its limits. The next stage enforces
// the decision.
func (p *pipeline) checkPolicy() error {
	p.continued = p.caller.continues(p.call)
	if p.continued {
		return nil
	}
	if err := p.decide(); err != nil || p.decision.Action == policy.Deny || p.caller.Charge == nil {
		return err
	}
	refund, refusal := p.caller.Charge(p.guard.Policies().LimitsOn(p.call))
	if refusal != nil {
		return &failure{code: refusal.Code, text: refusal.Message, data: refusal.Data}
	}
	p.refund = refund
	return nil
}

// confirm asks the user if the decision calls for that. It then logs the final decision and enforces it.
// Without an error, either the call is allowed or p.question is set.
func (p *pipeline) confirm() error {
	if p.continued {
		return nil
	}
	if p.caller.Stateless {
		p.confirmByRound()
	} else {
		p.confirmByElicitation()
	}
	if len(p.guard.Policies()) > 0 {
		e := telemetry.DecisionEvent(p.request.Method, p.call, p.decision).ForRelease(p.release)
		if err := recordOrRefuse(p.request.ctx, p.guard.events, e); err != nil {
			return err
		}
	}
	if p.question != nil {
		return nil
	}
	if p.decision.Action != policy.Allow {
		return denial(p.decision, p.caller.Stateless)
	}
	allowed := p.call
	if p.decision.Confirmation == policy.Accepted {
		if err := p.afterConfirmation(); err != nil {
			return err
		}
	}
	p.caller.allowed = &allowed
	return nil
}

// log writes a call to the event log before it is sent, and returns the refusal if there is one.
// A crash may leave a call in the log that was never sent, but not the reverse.
func (p *pipeline) log(refusal error) error {
	g, r := p.guard, p.request
	if p.kind == "" {
		return refusal
	}
	if p.call.Kind == "" {
		p.call = p.caller.describe(g.state.pin.Name, p.kind, mcp.String(r.params["name"]), nil)
	}
	e := telemetry.CallEvent(r.Method, p.call).ForRelease(p.release)
	if refusal == nil {
		refusal = recordOrRefuse(r.ctx, g.events, e)
	}
	if refusal != nil {
		g.events.Record(unsent(e, refusal))
	}
	return refusal
}

// observe gives a tool call to the anomaly detector. It runs while the server works on the call.
func (p *pipeline) observe() {
	m := p.release.Manifest()
	call := telemetry.ToolCall{
		Tool: p.call.Name, Principal: p.call.Principal.ID, Version: m.Ref().Version, Release: m.Digest(),
		Size: len(p.call.Arguments),
	}
	call.Arguments, _ = p.request.Members(p.call.Arguments) // A call may have none.
	if p.caller.NoteTool != nil {
		call.Previous = p.caller.NoteTool()
	}
	p.guard.events.Observe(call)
}

// send asks the server. For a greeting, a list or an empty result, the guard builds the result itself
// from signed parts. Any other response is returned as the server sent it.
func (p *pipeline) send() (reply, error) {
	s, r := p.session, p.request
	var members []mcp.Member
	var err error
	switch {
	case listMethods[r.Method] != "":
		members, err = s.lists.list(r, listMethods[r.Method])
		members = p.withoutHidden(listMethods[r.Method], members)
	case isDiscovery(r.Method):
		if r.Method == mcp.MethodInitialize {
			// The request itself would keep its whole pipeline in memory for as long as the session lasts.
			s.initialize.Store(&request{Message: r.Message, params: r.params, caller: r.caller})
		}
		members, err = s.greet(r)
		s.state.noteCheck(err)
	case emptyMethods[r.Method]:
		if _, err = s.server.ask(r.ctx, r, r.Message); err == nil && s.server.remote != nil {
			s.server.session.remember(r)
		}
	default:
		if next := r.sent; p.kind == manifest.KindTool {
			r.sent = func() {
				p.observe()
				next()
			}
		}
		return s.server.roundTrip(r.ctx, r, r.Message, p.header)
	}
	result := s.content.newResult(r, members...)
	if r.Method == mcp.MethodListen {
		result = mcp.With(result, r.ID, "_meta", mcp.MetaSubscription)
	}
	return resultReply(result), err
}

// checkResult is the stage through which every response passes on its way back to a client, in the guard
// and in the gateway. The response is a result, or the server's own error.
func (p *pipeline) checkResult(answer reply) (_ reply, err error) {
	if answer.Result, err = p.session.content.check(answer.Message); err != nil {
		return reply{}, err
	}
	if answer.Message, err = p.filterResult(answer.Message); err != nil {
		return reply{}, err
	}
	if p.decision.Confirmation == policy.Accepted && p.caller.Stateless && p.request.stateless() {
		// If the server needs another round, the confirmation must hold for that round too.
		answer.Result, err = p.guard.options.PolicyState.Confirmer.Wrap(p.sealedCall(), answer.Result, time.Now())
	}
	// This comes last: the server may have been withdrawn or blocked while it was answering.
	return answer, cmp.Or(p.session.state.withdrawal(), err)
}

// serve runs the pipeline for a request that s has accepted. It reports false if the client has cancelled
// the request, and so wants no response.
func (g *Guard) serve(s *session, r *request) (reply, bool) {
	p := &pipeline{guard: g, session: s, request: r, caller: r.caller, kind: callMethods[r.Method], refund: func() {}}
	p.release = s.state.servedRelease()
	if p.caller == nil {
		p.caller = g.localCaller(s, r)
	}
	answer, err := p.run()
	if err != nil {
		answer = p.replyWithError(err)
	}
	answer.ID = r.ID
	return answer, s.finish(r)
}

func (p *pipeline) replyWithError(err error) reply {
	r := p.request
	// A client may try server/discover on any server, and a gateway reports failed greetings and lists itself.
	// It also tells a person how to log in.
	isPersonal := p.session.state.person != nil && NeedsLogin(err)
	if r.Method != mcp.MethodDiscover && (r.caller == nil || !isDiscovery(r.Method)) && !isPersonal {
		p.guard.showAdvice(err)
	}
	answer := p.guard.errorReply(r.ID, err)
	f, ok := errors.AsType[*failure](err)
	if !ok {
		return answer
	}
	if r.caller == nil {
		answer.Error.Message += diff.Visible(f.localHint)
	} else {
		answer.Error.Message += f.remoteHint
	}
	if f.asToolResult {
		text := mcp.With(jsontext.Value(`{"type":"text"}`), mcp.Quote(answer.Error.Message), "text")
		content := member("content", mcp.Array([]jsontext.Value{text}))
		answer.Message = mcp.Message{Result: p.session.content.newResult(r, content, member("isError", []byte("true")))}
	}
	return answer
}

// refuse answers a request that no session has accepted.
func (g *Guard) refuse(r *request, err error) reply {
	g.showAdvice(err)
	call := policy.Call{Kind: callMethods[r.Method], Name: mcp.String(r.params["name"]), Principal: g.rules.principal()}
	g.RecordUnsent(r.Method, call, err)
	return g.errorReply(r.ID, err)
}

// RecordUnsent logs a call that was refused before it had a connection. It ignores other methods.
func (g *Guard) RecordUnsent(method string, c policy.Call, refusal error) {
	if callMethods[method] != "" {
		g.events.Record(unsent(telemetry.CallEvent(method, c), cmp.Or(g.Err(), refusal)))
	}
}

func unsent(e telemetry.Event, refusal error) telemetry.Event {
	e.Sent, e.Code, e.Reason = new(false), verify.CodeOf(refusal), loggedReason(refusal)
	return e
}

// showAdvice gives the user the advice that the client is not given.
func (g *Guard) showAdvice(err error) {
	if f, ok := errors.AsType[*failure](err); ok && f.advice != "" {
		g.events.NoticeOnce(fmt.Sprintf("%s: %s; %s", g.state.pin.Name, loggedReason(f), f.advice))
	}
}

// recordOrRefuse logs an event without which the guard may not go on.
func recordOrRefuse(ctx context.Context, events *telemetry.Recorder, e telemetry.Event) error {
	err := events.RecordOrFail(ctx, e)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return failf(mcp.CodeRefused, "the event log cannot be written").withAdvice(err.Error())
}
