package policy

import (
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A NameCheck finds the names in policies that match nothing, because a rule with such a name stops nothing.
// Pass it every definition that is known, and then call [NameCheck.Unmatched].
type NameCheck struct {
	// adjective says where the known definitions come from, such as "pinned".
	adjective string
	unmatched []namePattern
}

// A namePattern is a pattern for a server, a tool or a prompt, with the policy that has it.
type namePattern struct {
	pattern
	kind   manifest.Kind
	policy *Policy
}

// NewNameCheck returns a check of the patterns for servers and for the given kinds.
func (s Set) NewNameCheck(adjective string, kinds ...manifest.Kind) *NameCheck {
	check := &NameCheck{adjective: adjective}
	for _, p := range s {
		for _, scope := range p.scopes() {
			for _, name := range scope.servers {
				check.unmatched = append(check.unmatched, namePattern{name, manifest.KindServer, p})
			}
			for _, kind := range kinds {
				for _, name := range scope.names[kind] {
					check.unmatched = append(check.unmatched, namePattern{name, kind, p})
				}
			}
		}
	}
	check.unmatched = slices.DeleteFunc(check.unmatched, func(name namePattern) bool { return name.text == "*" })
	return check
}

// scopes returns the scope of each entry in the file.
func (p *Policy) scopes() (all []scope) {
	for _, r := range p.rules {
		all = append(all, r.scope)
	}
	for _, t := range p.tiers {
		all = append(all, t.scope)
	}
	for _, l := range p.limits {
		all = append(all, l.scope)
	}
	for _, e := range p.results {
		all = append(all, e.scope)
	}
	return all
}

// NamesServers reports whether any entry applies only to servers with certain names.
func (s Set) NamesServers() bool { return !s.NewNameCheck("").Done() }

// Add takes a known server, or one of its definitions.
func (n *NameCheck) Add(known Call) {
	n.unmatched = slices.DeleteFunc(n.unmatched, func(name namePattern) bool {
		if name.kind == manifest.KindServer {
			return name.matchesServer(known.Server)
		}
		return known.Kind == name.kind && slices.ContainsFunc(name.policy.view(known).readings(), name.matches)
	})
}

// Done reports whether every name has matched something.
func (n *NameCheck) Done() bool { return len(n.unmatched) == 0 }

// Unmatched describes each name that has matched nothing.
func (n *NameCheck) Unmatched() (lines []string) {
	for _, name := range n.unmatched {
		what := string(name.kind)
		if name.kind == manifest.KindServer {
			what = "server's whole name"
		}
		line := fmt.Sprintf("line %d: %.200q matches no %s %s", name.line, name.text, n.adjective, what)
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// UnmatchedNames describes each server, tool or prompt pattern that matches none of the pinned definitions.
func (s Set) UnmatchedNames(pinned []Call) []string {
	check := s.NewNameCheck("pinned", manifest.KindTool, manifest.KindPrompt)
	for _, call := range pinned {
		check.Add(call)
	}
	return check.Unmatched()
}
