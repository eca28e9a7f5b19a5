package gateway

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/policy"
)

func subject(p *principal, s *server, kind manifest.Kind, name string) policy.Call {
	if kind == manifest.KindResourceTemplate {
		kind = manifest.KindResource
	}
	return policy.Call{Server: s.name, Kind: kind, Name: name, Prefix: s.prefix, Principal: p.forPolicy()}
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

// newCaller tells the guard's pipeline who makes the call, and how to reach their client.
func (c *call) newCaller() *guard.Caller {
	return &guard.Caller{
		Principal:    c.describe().Principal,
		Subject:      c.principal.subject,
		Prefix:       c.server.prefix,
		Stateless:    c.Stateless,
		Capabilities: jsontext.Value(c.client.profile.capabilities),
		Elicit: func(ctx context.Context, params jsontext.Value) jsontext.Value {
			answer, _ := c.ask(ctx, guard.Message{Method: methodElicit, Params: params})
			return answer.json()
		},
		Charge: func(limits []policy.Limit) (func(), *guard.RPCError) {
			return c.gateway.quota.call(c.request, limits)
		},
		NoteTool: func() string { return c.client.noteTool(c.server, c.name) },
	}
}
