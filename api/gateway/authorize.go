package gateway

import (
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/policy"
)

func subject(p *principal, s *server, kind manifest.Kind, name string) policy.Call {
	if kind == manifest.KindResourceTemplate {
		kind = manifest.KindResource
	}
	return policy.Call{Server: s.name, Kind: kind, Name: name, Prefix: s.prefix, Principal: policy.Principal{ID: p.name, Groups: p.groups}}
}

func (c *call) describe() policy.Call {
	judged := subject(c.principal, c.server, c.kind, c.name)
	judged.Arguments = c.params.get("arguments")
	return judged
}

// shows leaves out of a list what the principal could never use.
func (g *Gateway) shows(p *principal, s *server, kind manifest.Kind, name string) bool {
	return !g.policy.Hides(subject(p, s, kind, name))
}

// seesKind reports whether a server's list of that kind could have anything for the principal.
func (g *Gateway) seesKind(p *principal, s *server, kind manifest.Kind) bool {
	if s.guard == nil {
		return false
	}
	signed := s.guard.Signed()
	return slices.Contains(signed.Dynamic, kind) ||
		slices.ContainsFunc(signed.Definitions, func(d manifest.Definition) bool { return d.Kind == kind && g.shows(p, s, kind, d.Name) })
}

func (g *Gateway) sees(p *principal, s *server) bool {
	return slices.ContainsFunc(manifest.ListKinds(), func(kind manifest.Kind) bool {
		if s.guard != nil && slices.Contains(s.guard.Signed().Dynamic, kind) {
			return g.shows(p, s, kind, "")
		}
		return g.seesKind(p, s, kind)
	})
}

// strays tells the operator of names in the policy that match nothing, since such a rule stops nothing.
func (g *Gateway) strays(notice func(string)) {
	var known []policy.Call
	for _, s := range g.servers {
		if s.guard == nil {
			// What it offers is unknown, so any name could be right.
			return
		}
		known = append(known, subject(&principal{}, s, manifest.KindServer, ""))
		for _, d := range s.guard.Signed().Definitions {
			known = append(known, subject(&principal{}, s, d.Kind, d.Name))
		}
	}
	for _, stray := range g.policy.Strays(known) {
		notice("the policy, " + stray)
	}
}

// authorize is the guard's last step before a call goes out: the headers and the arguments fit
// the signed definition. Its error goes to the log, and c.instead to the client.
func (c *call) authorize(signed manifest.Definition) (jsontext.Value, error) {
	g := c.gateway
	refuse := func(answer guard.Message, reason string) (jsontext.Value, error) {
		c.instead = &answer
		return nil, errors.New(reason)
	}
	c.judged.Definition = signed
	if err := c.decide(); err != nil {
		return refuse(failure(codeRefused, "%v", err), err.Error())
	}
	refund := func() {}
	if c.decision.Action != policy.Deny {
		var refusal *guard.RPCError
		if refund, refusal = g.quota.call(c.request, g.policy.LimitsOn(c.judged)); refusal != nil {
			return refuse(guard.Message{Error: refusal}, refusal.Message)
		}
	}
	question, err := c.confirm(), error(nil)
	if g.policy != nil {
		err = c.server.guard.RecordDecision(c.judged, c.decision)
	}
	if err == nil && c.decision.Action == policy.Allow {
		if err = c.remember(); err == nil {
			c.authorized = true
			return c.link.dress(c.upstream), nil
		}
	}
	switch refund(); {
	case err != nil:
		c.server.complain("a call is refused: " + err.Error())
		return refuse(failure(codeRefused, "the decision on this call cannot be recorded; the gateway's log has the cause"), err.Error())
	case c.decision.Action == policy.Confirm:
		c.instead = &guard.Message{Result: question}
		return nil, nil
	}
	return refuse(c.denial(), c.decision.Reason)
}

// decide counts a call's labels in the step that allows it, or calls at one time would not see each other.
func (c *call) decide() error {
	c.decision = c.gateway.policy.Decide(c.judged)
	if c.decision.Risk == 0 || c.decision.Action == policy.Deny {
		return nil
	}
	err := c.weigh(0)
	if err == nil && c.decision.Action == policy.Allow {
		err = c.weigh(c.decision.Risk)
	}
	return err
}

func (c *call) weigh(add policy.Risk) error {
	seen, err := c.gateway.exposure.expose(c.ctx, c.principal.subject, add)
	if seen&^(c.judged.Seen|c.decision.Risk) != 0 {
		c.judged.Seen = seen
		c.decision = c.gateway.policy.Decide(c.judged)
	}
	return err
}

// remember comes before the call goes out, and so before any call that its result could bring about.
func (c *call) remember() (err error) {
	if c.decision.Confirmation == policy.Accepted && c.decision.Risk != 0 {
		_, err = c.gateway.exposure.expose(c.ctx, c.principal.subject, c.decision.Risk)
	}
	c.client.mu.Lock()
	defer c.client.mu.Unlock()
	if err == nil && c.kind == manifest.KindTool {
		c.client.previous, c.client.previousOf = c.name, c.server
	}
	return err
}

// confirm settles the decision in the client's era, whatever the server's. It returns the result
// that asks a stateless client, if the call is still to be confirmed.
func (c *call) confirm() jsontext.Value {
	if c.Stateless {
		given := c.params.only("requestState", "inputResponses", "_meta").json()
		round := c.gateway.confirmer.Round(c.ctx, c.sealed(), c.decision, given, time.Now())
		owed := parse(round.Params).only("requestState", "inputResponses")
		if c.decision = round.Decision; c.link.modern {
			c.upstream = slices.Concat(c.upstream, owed)
		} else if owed.has("requestState") {
			// The client means to go on with a call, and the server would take it for a second one.
			c.decision.Action, c.decision.Confirmation, c.decision.Reason = policy.Deny, policy.Invalid, "the requestState is altered, or was not issued here"
		}
		return round.Result
	}
	if c.decision.Action == policy.Confirm {
		if c.decision = c.decision.Ask([]byte(c.client.profile.capabilities)); c.decision.Action == policy.Confirm {
			answer, _ := c.ask(c.ctx, guard.Message{Method: methodElicit, Params: policy.Question(c.judged, c.decision)})
			c.decision = c.decision.Answered(answer.json())
		}
	}
	return nil
}

// sealed is the call to which a state is bound. Two principals can have one name, but never one subject.
func (c *call) sealed() policy.Call {
	bound := c.judged
	bound.Principal.ID = subjectPrefix + c.principal.subject
	return bound
}

func (c *call) denial() guard.Message {
	if c.Stateless && c.decision.Confirmation == policy.Unsupported {
		return withData(failure(codeMissingCapability, "%s", c.decision.Message()), parse(jsontext.Value(policy.RequiredCapabilities)))
	}
	return withData(failure(codeRefused, "%s", c.decision.Message()), object{}.withText("code", "denied").withText("rule", c.decision.Rule))
}
