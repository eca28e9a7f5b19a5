// Package policy decides whether a call may be sent to a server. docs/policy.md describes the file format. This package
// is not supported API.
//
// [Load] reads a file of rules, and [Policy.Decide] allows a call, denies it, or requires a person to confirm it. To
// get a confirmation from a client of the legacy era, send it [Question] and pass the reply to [Decision.Answered].
// For a stateless client, use a [Confirmer]. Package schema validates the arguments.
//
// A decision depends only on the call, not on what the model was told. It cannot control what the server then does.
package policy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/secret"
)

// An Action says what to do with a call. Only [Allow] lets it be sent.
type Action string

// The actions that a rule can choose.
const (
	Allow   Action = "allow"
	Deny    Action = "deny"
	Confirm Action = "confirm"
)

// A Principal identifies who makes a call. It must never be taken from what a client says about itself.
type Principal struct {
	ID     string
	Groups []string
	// GroupsError is set if the groups are unknown. A condition that reads them then fails, which denies the call.
	GroupsError error
	// Verified means that an OIDC issuer vouches for the ID and the groups. If they come from a registry's statement,
	// Registry names it. An organisation's policy reads them only if they are verified, and not by another registry.
	Verified bool
	Registry ledger.Origin

	// unknown makes a condition that reads the ID fail too.
	unknown bool
}

// A Call is a tools/call, a prompts/get or a resources/read.
type Call struct {
	Server manifest.Name
	// Kind says whether the call is for a tool, a prompt or a resource.
	Kind manifest.Kind
	// Name is the server's own name for the tool or prompt, or the resource's URI.
	Name string
	// Prefix is the prefix that a gateway adds to Name. It defaults to the part of the server's name after the slash.
	Prefix string
	// Definition is the signed definition. A resource may have none.
	Definition manifest.Definition
	// Arguments is the JSON that the client sent, or nil.
	Arguments []byte
	Principal Principal
	// Seen is the union of [Decision.Risk] over the calls that were sent earlier in the same conversation. If the
	// conversation is unknown, it covers the earlier calls of the same principal.
	Seen Risk
	// Copied returns the call's destinations that an earlier untrusted result held. If it is nil, there are none.
	Copied func() ([]destination.Copy, error)
	// Secrets has the pin's own secrets.
	Secrets secret.Set
}

// A Decision is a policy's result for one call. The zero value refuses the call.
type Decision struct {
	Action Action `json:"action"`
	// Observed is set in observe mode. It is the action that enforcement would have taken.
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
	// Confirmation is set if the call needed a person's confirmation.
	Confirmation Confirmation `json:"confirmation,omitempty"`
}

// These names stand in [Decision.Rule] when no rule made the decision.
const ruleDefault, ruleRisk = "default", "risk"

// maxRuleTime is a second limit beside CEL's cost limit, which can only estimate the work of a function.
// Each MiB of arguments adds as much again, up to maxLargeRuleTime.
const maxRuleTime, maxLargeRuleTime = 5 * time.Second, time.Minute

func (c Call) ruleTime() time.Duration {
	return min(maxRuleTime*time.Duration(1+len(c.Arguments)>>20), maxLargeRuleTime)
}

// A Policy is a parsed policy file. It is safe for concurrent use. A nil Policy allows every call.
type Policy struct {
	digest manifest.Digest
	// path is the file that a user's policy was loaded from.
	path string
	// org is the organisation's policy that this one is a section of, or nil for a user's file.
	org           *verify.OrgPolicy
	rules         []rule
	defaultAction Action
	observe       bool
	// tiers is nil unless the file has a risk section.
	tiers   []tier
	limits  []limit
	results []resultEntry
}

// Digest returns the SHA-256 of the file.
func (p *Policy) Digest() manifest.Digest { return p.digest }

// Path returns the file that [Load] read.
func (p *Policy) Path() string { return p.path }

// Observing returns a copy of p in observe mode, which records its decisions but allows every call.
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
	c = p.view(c)
	var d Decision
	for i, reading := range c.readings() {
		next := p.firstMatch(reading)
		if i == 0 || next.isStricterThan(d) {
			d = next
		}
	}
	d.Policy = p.digest
	if p.tiers != nil {
		var why string
		d.Risk, why = p.assessRisk(c)
		if why != "" && d.Action == Allow {
			d.Action, d.Observed, d.Rule, d.Reason = Confirm, "", ruleRisk, why
		}
	}
	if p.observe {
		d.Observed, d.Action = cmp.Or(d.Observed, d.Action), Allow
	}
	return d
}

func (d Decision) isStricterThan(other Decision) bool {
	strictness := func(a Action) int { return slices.Index([]Action{Allow, Confirm, Deny}, a) }
	return cmp.Or(strictness(d.Action)-strictness(other.Action), strictness(d.Observed)-strictness(other.Observed)) > 0
}

// firstMatch passes over the rules in observe mode. If the call is then allowed, it reports the first that matched.
func (p *Policy) firstMatch(c reading) Decision {
	ctx, cancel := context.WithTimeout(context.Background(), c.ruleTime())
	defer cancel()
	in := newInput(c.Call)
	enforced := Decision{Action: p.defaultAction, Rule: ruleDefault}
	enforced.Reason = explain(p.defaultAction, p.possessive("the policy's ")+"default")
	var observed Decision
	for _, r := range p.rules {
		if !r.covers(c) || r.observe && observed.Action != "" {
			continue
		}
		if d := p.apply(ctx, r, in); r.observe {
			observed = d
		} else if d.Action != "" {
			enforced = d
			break
		}
	}
	if enforced.Action == Allow && observed.Action != "" {
		observed.Observed, observed.Action = observed.Action, Allow
		return observed
	}
	return enforced
}

// apply returns the zero decision if the rule's condition does not hold.
func (p *Policy) apply(ctx context.Context, r rule, in input) Decision {
	matched, err := r.when.holds(ctx, in)
	if err == nil && !matched {
		return Decision{}
	}
	who := fmt.Sprintf("%srule %q", p.possessive(""), r.name)
	if err != nil {
		reason := who + " could not be evaluated, which denies the call"
		return Decision{Action: Deny, Rule: r.name, Reason: reason, Detail: fmt.Sprintf("%.300s", err)}
	}
	d := Decision{Action: r.action, Rule: r.name, Reason: explain(r.action, who)}
	if d.Reason != "" && r.message != "" {
		d.Reason += ": " + r.message
	}
	return d
}

// possessive says whose a rule is. For a user's own file it returns own.
func (p *Policy) possessive(own string) string {
	if p.org != nil {
		return "the organisation's "
	}
	return own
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

// Hides reports whether the rules deny c for all possible arguments, so that it can be left out of a listing.
func (p *Policy) Hides(c Call) bool {
	return p != nil && !p.observe && slices.ContainsFunc(p.view(c).readings(), p.hides)
}

func (p *Policy) hides(c reading) bool {
	ctx, cancel := context.WithTimeout(context.Background(), c.ruleTime())
	defer cancel()
	in := newInput(c.Call)
	for _, r := range p.rules {
		switch {
		case r.observe || !r.covers(c):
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
	return p.defaultAction == Deny
}

// Message explains a refusal to the client that made the call.
func (d Decision) Message() string {
	if d.Detail != "" {
		return d.Reason + ": " + d.Detail
	}
	return cmp.Or(d.Reason, "the call is not allowed")
}

type rule struct {
	selector
	name, message string
	action        Action
	// observe means that the rule is only logged.
	observe bool
}

// A Risk is a set of labels. Join two with the | operator.
type Risk uint8

const (
	untrusted Risk = 1 << iota
	sensitive
	outside
)

// labels names the bits of a Risk, lowest first.
var labels = []string{"untrusted", "sensitive", "outside"}

// MarshalJSON lists the labels by name.
func (r Risk) MarshalJSON() ([]byte, error) {
	var names []string
	for i, name := range labels {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return json.Marshal(names)
}

const hintReadOnly, hintDestructive, hintOpenWorld = "readOnlyHint", "destructiveHint", "openWorldHint"

// A tier labels the calls in its scope.
type tier struct {
	scope
	labels Risk
	// assume gives default values for annotations that a tool lacks.
	assume map[string]bool
}

// assessRisk returns a call's labels, and the reason for a confirmation if it needs one. Annotations are only the
// publisher's claim, so they can add labels but never remove those that the policy assigns.
func (p *Policy) assessRisk(c Call) (risk Risk, why string) {
	hints := map[string]bool{hintReadOnly: false, hintDestructive: true, hintOpenWorld: true}
	readings := c.readings()
	for _, t := range p.tiers {
		if slices.ContainsFunc(readings, t.covers) {
			risk |= t.labels
			maps.Copy(hints, t.assume)
		}
	}
	if c.Kind == manifest.KindTool {
		annotations := mcp.At([]byte(c.Definition.Raw), "annotations")
		for hint := range hints {
			if kind := mcp.At(annotations, hint).Kind(); kind == 't' || kind == 'f' {
				hints[hint] = kind == 't'
			}
		}
		if hints[hintOpenWorld] {
			risk |= untrusted | outside
		}
		if mcp.At(annotations, hintDestructive).Kind() == 't' || hints[hintDestructive] && !hints[hintReadOnly] {
			why = "this tool may destroy data, or does not say that it cannot"
		}
	}
	if risk != 0 && risk|c.Seen == untrusted|sensitive|outside {
		why = "with this call, untrusted input, sensitive data and a way to the outside come together"
	}
	return risk, why
}

const maxLimitPeriod = 31 * 24 * time.Hour

// A Limit lets each principal make a burst of Calls, and refills at a rate of Calls in each period Per. A policy only
// says which limits apply. The gateway does the counting.
type Limit struct {
	Name  string
	Calls int
	Per   time.Duration
}

type limit struct {
	Limit
	selector
}

// HasLimits reports whether the policy has any rate limits.
func (p *Policy) HasLimits() bool { return p != nil && len(p.limits) > 0 }

// LimitsOn returns every limit that a call counts against. A limit whose condition cannot be evaluated applies.
func (p *Policy) LimitsOn(c Call) (applying []Limit) {
	if !p.HasLimits() || p.observe {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.ruleTime())
	defer cancel()
	for _, reading := range p.view(c).readings() {
		in := newInput(reading.Call)
		for _, l := range p.limits {
			if !l.covers(reading) || slices.Contains(applying, l.Limit) {
				continue
			}
			if matched, err := l.when.holds(ctx, in); matched || err != nil {
				applying = append(applying, l.Limit)
			}
		}
	}
	return applying
}
