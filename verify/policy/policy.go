// Package policy decides whether a call may go out to a server. docs/policy.md is its manual.
//
// [Schema.Check] holds a tool's arguments against its signed schema. [Load] reads a file of rules,
// and [Policy.Decide] allows a call, denies it, or wants a person to confirm it. For that, a client
// of the legacy era is sent [Question] and its reply goes to [Decision.Answered]; a stateless one
// goes through a [Confirmer].
//
// A decision rests on the call alone, whatever the model was told. It says nothing of what the
// server then does.
package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

// An Action is what is done with a call. Only [Allow] lets it go out.
type Action string

// The actions that a rule can choose.
const (
	Allow   Action = "allow"
	Deny    Action = "deny"
	Confirm Action = "confirm"
)

// A Principal is who makes a call. It must not come from what a client says of itself.
type Principal struct {
	ID     string
	Groups []string
	// GroupsError is set if the groups are not known. A condition that needs them then fails, which denies the call.
	GroupsError error
}

// A Call is a tools/call, a prompts/get or a resources/read.
type Call struct {
	Server manifest.Name
	// Kind is that of a tool, a prompt or a resource.
	Kind manifest.Kind
	// Name is the server's own name for the tool or prompt, or the resource's URI.
	Name string
	// Prefix is what a gateway puts before Name. If it is empty, the server's name after the slash is taken.
	Prefix string
	// Definition is the signed one. A resource may have none.
	Definition manifest.Definition
	// Arguments is the JSON that the client sent, or nil.
	Arguments []byte
	Principal Principal
	// Seen is the union of [Decision.Risk] over the calls that went out before, in the same
	// conversation or, where that is unknown, for the same principal.
	Seen Risk
}

// A Decision is a policy's word on one call. The zero value refuses.
type Decision struct {
	Action Action `json:"action"`
	// Observed is what Action would be, if the policy did not only observe.
	Observed Action `json:"observed,omitempty"`
	// Rule is the name of the rule that decided, or "default" or "risk".
	Rule   string          `json:"rule"`
	Policy manifest.Digest `json:"policy,omitzero"`
	// Reason quotes no argument, and may be logged.
	Reason string `json:"reason,omitempty"`
	// Detail says why a rule failed. It may quote an argument.
	Detail string `json:"detail,omitempty"`
	// Risk has the call's own labels. It is zero unless the policy has risk tiers.
	Risk Risk `json:"risk,omitzero"`
	// Confirmation is set once a person was to be asked.
	Confirmation Confirmation `json:"confirmation,omitempty"`
}

// The names of decisions that no rule made.
const ruleDefault, ruleRisk = "default", "risk"

// maxRuleTime backs up the cost limit, which can only estimate the work of a function.
const maxRuleTime = 5 * time.Second

// A Policy is a parsed policy file. It is safe for concurrent use. A nil Policy allows every call.
type Policy struct {
	digest   manifest.Digest
	rules    []rule
	fallback Action
	observe  bool
	// tiers is nil unless the file turns them on.
	tiers  []tier
	limits []limit
}

// Digest returns the SHA-256 of the file.
func (p *Policy) Digest() manifest.Digest { return p.digest }

// Observing returns a policy that decides as p does, and allows every call all the same.
func (p *Policy) Observing() *Policy {
	observing := *p
	observing.observe = true
	return &observing
}

// Decide applies the first rule that matches, and then the risk tiers. It does not check the schema.
func (p *Policy) Decide(c Call) Decision {
	if p == nil {
		return Decision{Action: Allow, Rule: ruleDefault}
	}
	var d Decision
	for i, reading := range c.readings() {
		next := p.firstMatch(reading)
		if i == 0 || d.Action == Allow && next.Action != Allow || d.Action == Confirm && next.Action == Deny {
			d = next
		}
	}
	d.Policy = p.digest
	if p.tiers != nil {
		var why string
		if d.Risk, why = p.weigh(c); why != "" && d.Action == Allow {
			d.Action, d.Rule, d.Reason = Confirm, ruleRisk, why
		}
	}
	if p.observe {
		d.Observed, d.Action = d.Action, Allow
	}
	return d
}

func (p *Policy) firstMatch(c reading) Decision {
	ctx, cancel := context.WithTimeout(context.Background(), maxRuleTime)
	defer cancel()
	in := newInput(c.Call)
	for _, r := range p.rules {
		if !r.covers(c) {
			continue
		}
		switch matched, err := r.when.holds(ctx, in); {
		case err != nil:
			return Decision{Action: Deny, Rule: r.name, Reason: fmt.Sprintf("rule %q could not be evaluated, which denies the call", r.name), Detail: fmt.Sprintf("%.300s", err)}
		case matched:
			d := Decision{Action: r.action, Rule: r.name, Reason: explain(r.action, fmt.Sprintf("rule %q", r.name))}
			if d.Reason != "" && r.message != "" {
				d.Reason += ": " + r.message
			}
			return d
		}
	}
	return Decision{Action: p.fallback, Rule: ruleDefault, Reason: explain(p.fallback, "the policy's default")}
}

func explain(a Action, who string) string {
	switch a {
	case Deny:
		return who + " denies this call"
	case Confirm:
		return who + " wants this call confirmed"
	}
	return ""
}

// Hides reports whether the rules deny c whatever its arguments, so that a list may leave it out.
func (p *Policy) Hides(c Call) bool {
	return p != nil && !p.observe && slices.ContainsFunc(c.readings(), p.hides)
}

func (p *Policy) hides(c reading) bool {
	ctx, cancel := context.WithTimeout(context.Background(), maxRuleTime)
	defer cancel()
	in := newInput(c.Call)
	for _, r := range p.rules {
		switch {
		case !r.covers(c):
		case r.when.readsArguments:
			if r.action != Deny && r.when.mayHold(ctx, in) {
				return false
			}
		default:
			if matched, err := r.when.holds(ctx, in); matched || err != nil {
				return r.action == Deny || err != nil
			}
		}
	}
	return p.fallback == Deny
}

// Message words a refusal for the client that made the call.
func (d Decision) Message() string {
	if d.Detail != "" {
		return d.Reason + ": " + d.Detail
	}
	return cmp.Or(d.Reason, "the call is not allowed")
}

type rule struct {
	scope
	name, message string
	when          condition
	action        Action
}
