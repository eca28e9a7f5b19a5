package guard

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// This file has the details of the pipeline's stages for the policy and the confirmation.

// A Caller says who makes one call and how their client is reached. If a server needs several
// rounds for the call, pass the same Caller with each, and the policy decides only once.
type Caller struct {
	Principal policy.Principal
	// Subject identifies the principal to risk labels and confirmations. Two principals can have
	// one ID, but never one subject.
	Subject string
	// Prefix is what a gateway puts before the server's names.
	Prefix string
	// Stateless is the era of the client, which may differ from the server's.
	Stateless bool
	// Capabilities are those that the client has declared.
	Capabilities jsontext.Value
	// Elicit sends elicitation/create to a client of the legacy era, and returns its result or nil.
	Elicit func(ctx context.Context, params jsontext.Value) jsontext.Value
	// Charge counts the call against the policy's limits. If it is nil, they do not apply.
	Charge func([]policy.Limit) (refund func(), refusal *mcp.Error)
	// NoteTool is called when a tool call is sent, and returns the client's previous tool. It may be nil.
	NoteTool func() (previous string)

	// allowed is the call that the policy has allowed for this Caller, if any.
	allowed *policy.Call
	// unknown is set for a request over a [Conn] that names no caller.
	unknown bool
}

// localCaller describes the client of a guard that serves one user.
func (g *Guard) localCaller(s *session, r *request) *Caller {
	c := &Caller{Principal: g.rules.principal(), Subject: g.options.Principal.ID, Stateless: r.stateless()}
	if c.Stateless {
		c.Capabilities = r.meta[mcp.MetaCapabilities]
	} else if greeting := s.initialize.Load(); greeting != nil {
		c.Capabilities = greeting.params["capabilities"]
	}
	c.Elicit = func(_ context.Context, params jsontext.Value) jsontext.Value {
		return s.elicit(r, params, g.answerTime)
	}
	c.NoteTool = func() string { return *cmp.Or(g.lastTool.Swap(new(mcp.String(r.params["name"]))), new("")) }
	return c
}

func (c *Caller) describe(server manifest.Name, kind manifest.Kind, name string, arguments []byte) policy.Call {
	return policy.Call{
		Server: server, Kind: kind, Name: name, Prefix: c.Prefix, Arguments: arguments, Principal: c.Principal,
	}
}

// continues reports whether call is a later round of the one that was allowed.
func (c *Caller) continues(call policy.Call) bool {
	was := c.allowed
	return was != nil && was.Server == call.Server && was.Kind == call.Kind && was.Name == call.Name &&
		was.Definition.Digest == call.Definition.Digest && bytes.Equal(was.Arguments, call.Arguments)
}

// PolicyState is what a policy remembers between calls. The guards of a gateway share one.
type PolicyState struct {
	Confirmer *policy.Confirmer
	Risks     RiskStore
	// Destinations has what untrusted results have held.
	Destinations destination.Store

	compiledPolicies
}

// A RiskStore has the risk labels of each subject's calls.
type RiskStore interface {
	// AddRisk adds labels, if any, and returns all that the subject then has. Its error reaches the client.
	AddRisk(ctx context.Context, subject string, add policy.Risk) (policy.Risk, error)
}

// maxSpent bounds the confirmations that a single guard accepts within one [policy.AnswerTime].
const maxSpent = 10_000

// newPolicyState makes a key that never leaves the process, so no other guard accepts its confirmations.
func newPolicyState() (*PolicyState, error) {
	confirmer, err := policy.NewConfirmer([]byte(rand.Text()+rand.Text()), policy.NewMemoryStore(maxSpent))
	return &PolicyState{Confirmer: confirmer, Risks: new(processRisks)}, err
}

// processRisks has the labels of a guard's one user. They outlast a connection.
type processRisks struct{ labels atomic.Uint32 }

func (p *processRisks) AddRisk(_ context.Context, _ string, add policy.Risk) (policy.Risk, error) {
	return policy.Risk(p.labels.Or(uint32(add))) | add, nil
}

// decide stores a call's risk labels in the same step that allows it. Otherwise, concurrent calls
// would not see each other's labels.
func (p *pipeline) decide() error {
	p.decision = p.guard.Policies().Decide(p.call)
	if p.decision.Risk == 0 || p.decision.Action == policy.Deny {
		return nil
	}
	err := p.addRisk(0)
	if err == nil && p.decision.Action == policy.Allow {
		err = p.addRisk(p.decision.Risk)
	}
	return err
}

// addRisk decides again if the subject has labels that the decision did not know of.
func (p *pipeline) addRisk(add policy.Risk) error {
	seen, err := p.guard.options.PolicyState.Risks.AddRisk(p.request.ctx, p.caller.Subject, add)
	if seen&^(p.call.Seen|p.decision.Risk) != 0 {
		p.call.Seen = seen
		p.decision = p.guard.Policies().Decide(p.call)
	}
	return err
}

func (p *pipeline) confirmByElicitation() {
	if p.decision.Action == policy.Confirm {
		p.decision = p.decision.Ask(p.caller.Capabilities)
	}
	if p.decision.Action == policy.Confirm {
		p.decision = p.decision.Answered(p.caller.Elicit(p.request.ctx, policy.Question(p.call, p.decision)))
	}
}

// confirmByRound asks a stateless client with input_required, or takes the answer that its request carries.
func (p *pipeline) confirmByRound() {
	r := p.request
	if p.decision.Action != policy.Confirm && r.params[mcp.KeyState] == nil && r.params[mcp.KeyResponses] == nil {
		return
	}
	params := r.Params
	if !r.stateless() {
		params = mcp.With(params, p.caller.Capabilities, "_meta", mcp.MetaCapabilities)
	}
	round := p.guard.options.PolicyState.Confirmer.Round(r.ctx, p.sealedCall(), p.decision, params, time.Now())
	p.decision, p.question = round.Decision, round.Result
	switch {
	case p.decision.Action != policy.Allow:
	case r.stateless():
		r.Params = round.Params
	case mcp.At(round.Params, mcp.KeyState) != nil:
		// The client means to go on with a call, and a server of the legacy era would take it for a second one.
		p.decision.Action, p.decision.Confirmation = policy.Deny, policy.Invalid
		p.decision.Reason = "the requestState is altered, or was not issued here"
	default:
		r.Params = mcp.With(mcp.With(r.Params, nil, mcp.KeyState), nil, mcp.KeyResponses)
	}
}

// afterConfirmation stores the call's risk labels, and checks that the user confirmed what is listed now.
func (p *pipeline) afterConfirmation() error {
	// The labels are stored before the call is sent, and so before any call that its result could cause.
	if p.decision.Risk != 0 {
		risks := p.guard.options.PolicyState.Risks
		if _, err := risks.AddRisk(p.request.ctx, p.caller.Subject, p.decision.Risk); err != nil {
			return err
		}
	}
	// A person takes minutes to answer, and the server or the organisation's policy may have changed meanwhile.
	confirmed := p.call.Definition.Digest
	if err := p.checkListing(); err != nil {
		return err
	}
	if d := p.guard.Policies().Decide(p.call); d.Action == policy.Deny {
		return denial(d, false)
	}
	if p.kind != manifest.KindResource && p.call.Definition.Digest != confirmed {
		return failf(mcp.CodeRefused, "the definition has changed since the call was confirmed; call again")
	}
	return nil
}

// sealedCall is the call to which a confirmation is bound. Instances of different versions may share
// a database, so its form must not change.
func (p *pipeline) sealedCall() policy.Call {
	bound := p.call
	bound.Principal.ID = "subject:" + p.caller.Subject
	return bound
}

func denial(d policy.Decision, stateless bool) error {
	data := mcp.With(reasonData("denied"), mcp.Quote(d.Rule), "rule")
	f := &failure{code: mcp.CodeRefused, text: d.Message(), logged: d.Reason, data: data}
	if d.Confirmation == policy.Unsupported && stateless {
		f.code, f.data = mcp.CodeMissingCapability, jsontext.Value(policy.RequiredCapabilities)
	}
	return f
}

// Precheck refuses and logs a request that the policy denies whatever the server lists, so that a
// gateway need not start the server for it. A request that it lets pass still goes through the pipeline.
func (g *Guard) Precheck(method string, call policy.Call) *mcp.Error {
	var err error
	switch {
	case method == mcp.MethodSubscribe, method == mcp.MethodListen:
		err = g.allowMention(method, call)
	case g.Policies().Hides(call):
		d := g.Policies().Decide(call)
		g.events.Record(telemetry.DecisionEvent(method, call, d))
		err = denial(d, false)
		g.RecordUnsent(method, call, err)
	}
	if err != nil {
		return ClientError(g.options.Speaker, err)
	}
	return nil
}
