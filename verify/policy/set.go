package policy

import (
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A Set has the policies that apply to a call together: the organisation's, and then the user's. Each decides by
// itself, so no policy can lift another's rule. An empty Set allows every call.
type Set []*Policy

// With returns the set with one more policy, which may be nil.
func (s Set) With(p *Policy) Set {
	if p == nil {
		return s
	}
	return append(slices.Clip(s), p)
}

// Decide returns the strictest of the policies' decisions, with the risk labels of them all.
func (s Set) Decide(c Call) Decision {
	strictest := Decision{Action: Allow, Rule: ruleDefault}
	var risk Risk
	for i, p := range s {
		d := p.Decide(c)
		risk |= d.Risk
		// Where all allow a call, a rule that says so is worth more in the log than a default.
		namesRule := strictest.Rule == ruleDefault && d.Rule != ruleDefault && !strictest.isStricterThan(d)
		if i == 0 || d.isStricterThan(strictest) || namesRule {
			strictest = d
		}
	}
	strictest.Risk = risk
	return strictest
}

// Hides reports whether any policy denies c for all possible arguments.
func (s Set) Hides(c Call) bool {
	return slices.ContainsFunc(s, func(p *Policy) bool { return p.Hides(c) })
}

// HasLimits reports whether any policy has rate limits.
func (s Set) HasLimits() bool { return slices.ContainsFunc(s, (*Policy).HasLimits) }

// LimitsOn returns every limit that a call counts against.
func (s Set) LimitsOn(c Call) (applying []Limit) {
	for _, p := range s {
		for _, limit := range p.LimitsOn(c) {
			if !slices.Contains(applying, limit) {
				applying = append(applying, limit)
			}
		}
	}
	return applying
}

// Closes reports whether an organisation keeps the whole server for groups that the principal is not known to be in.
// Such a server need not be started.
func (s Set) Closes(server manifest.Name, principal Principal) bool {
	return slices.ContainsFunc(s, func(p *Policy) bool { return p.closes(server, principal) })
}

// Grants reports whether an organisation's policy gives any group this server by its name, or by a pattern of names.
func (s Set) Grants(server manifest.Name) bool {
	grants := func(r rule) bool { return r.when.groups != nil && r.servers != nil && r.coversServer(server) }
	return slices.ContainsFunc(s, func(p *Policy) bool { return slices.ContainsFunc(p.rules, grants) })
}
