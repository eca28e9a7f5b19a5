package policy

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/destination"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/results"
	"github.com/assay-mcp/assay/verify/yamlfile"
)

// This file has the section "results", and what a condition can ask about earlier results.

// A resultEntry gives a treatment to the results in its scope, and exempts them from settings of later entries.
type resultEntry struct {
	selector
	gives, exempts results.Treatment
}

func (p *Policy) parseResults(list *yaml.Node, cost uint64) error {
	keys := []string{"untrusted", "secrets", "mark", "name", "when"}
	return parseEntries(list, "results", keys, nil, func(e entry) (err error) {
		m := e.members
		if m["untrusted"] == nil && m["secrets"] == nil && m["mark"] == nil {
			return yamlfile.Errorf(e.node, "an entry under results needs untrusted, secrets or mark")
		}
		var r resultEntry
		if r.gives.Untrusted, r.exempts.Untrusted, err = parseSwitch(m["untrusted"]); err != nil {
			return err
		}
		if r.gives.Mark, r.exempts.Mark, err = parseSwitch(m["mark"]); err != nil {
			return err
		}
		if n := m["secrets"]; n != nil {
			word, err := yamlfile.Choice(n, "value", "redact", "deny", "allow")
			if err != nil {
				return err
			}
			r.gives.Secrets = map[string]results.SecretAction{"redact": results.Redact, "deny": results.Deny}[word]
			if word == "allow" {
				r.exempts.Secrets = results.Deny
			}
		}
		r.selector, err = e.selector(cost)
		p.results = append(p.results, r)
		return err
	})
}

// parseSwitch returns neither on nor off for a key that is missing.
func parseSwitch(n *yaml.Node) (on, off bool, err error) {
	if n == nil {
		return false, false, nil
	}
	if n.ShortTag() == "!!bool" && n.Decode(&on) == nil {
		return on, !on, nil
	}
	word, err := yamlfile.Choice(n, "value", "true", "false")
	return word == "true", word == "false", err
}

// Treatment returns all that any policy wants done with the result of c. If c has no kind, the message cannot be
// traced to one call, and gets the treatment of every entry for its server.
func (s Set) Treatment(c Call) (all results.Treatment) {
	for _, p := range s {
		if len(p.results) > 0 {
			all = all.And(p.treatment(p.view(c)))
		}
	}
	return all
}

func (p *Policy) treatment(c Call) (t results.Treatment) {
	if c.Kind == "" {
		t = p.serverTreatment(c.Server)
	} else {
		for _, reading := range c.readings() {
			t = t.And(p.callTreatment(reading))
		}
	}
	t.ByOrg = t.Untrusted && p.org != nil
	if p.observe {
		t.Secrets, t.Mark = min(t.Secrets, results.Observe), false
	}
	return t
}

func (p *Policy) serverTreatment(server manifest.Name) (t results.Treatment) {
	var exempt results.Treatment
	for _, e := range p.results {
		if e.coversServer(server) {
			t = t.And(e.without(exempt))
			if len(e.names) == 0 && e.when.program == nil {
				exempt = exempt.And(e.exempts)
			}
		}
	}
	return t
}

// callTreatment lets an entry whose condition cannot be evaluated give its treatment, but exempt from nothing.
func (p *Policy) callTreatment(c reading) (t results.Treatment) {
	ctx, cancel := context.WithTimeout(context.Background(), c.ruleTime())
	defer cancel()
	in := newInput(c.Call)
	var exempt results.Treatment
	for _, e := range p.results {
		if !e.covers(c) {
			continue
		}
		matched, err := e.when.holds(ctx, in)
		if matched || err != nil {
			t = t.And(e.without(exempt))
		}
		if matched {
			exempt = exempt.And(e.exempts)
		}
	}
	return t
}

func (e resultEntry) without(exempt results.Treatment) results.Treatment {
	t := e.gives
	t.Untrusted, t.Mark = t.Untrusted && !exempt.Untrusted, t.Mark && !exempt.Mark
	if exempt.Secrets != results.Allow {
		t.Secrets = results.Allow
	}
	return t
}

// ReadsCopied reports whether any condition asks for the destinations that a call has copied.
func (s Set) ReadsCopied() bool {
	return slices.ContainsFunc(s, (*Policy).readsCopied)
}

// HasUntrusted reports whether any policy calls some results untrusted.
func (s Set) HasUntrusted() bool {
	return slices.ContainsFunc(s, func(p *Policy) bool {
		return slices.ContainsFunc(p.results, func(e resultEntry) bool { return e.gives.Untrusted })
	})
}

func (p *Policy) readsCopied() bool {
	return slices.ContainsFunc(p.rules, func(r rule) bool { return r.when.readsCopied }) ||
		slices.ContainsFunc(p.limits, func(l limit) bool { return l.when.readsCopied }) ||
		slices.ContainsFunc(p.results, func(e resultEntry) bool { return e.when.readsCopied })
}

// Sent returns all that the client has chosen in a call, as JSON: the arguments, and a resource's URI.
func (c Call) Sent() []byte {
	if c.Kind != manifest.KindResource {
		return c.Arguments
	}
	if c.Arguments == nil {
		return mcp.Quote(c.Name)
	}
	return mcp.Array([]jsontext.Value{mcp.Quote(c.Name), c.Arguments})
}

// Source describes the call as the source of its result. It leaves out a resource's URI, which is an argument.
func (c Call) Source() destination.Source {
	if c.Kind == manifest.KindResource {
		return destination.Source{Server: c.Server}
	}
	return destination.Source{Server: c.Server, Tool: c.Name}
}

func (c Call) copies() ([]destination.Copy, error) {
	if c.Copied == nil {
		return nil, nil
	}
	return c.Copied()
}

// copiedVariable returns the value of "copied" for CEL.
func (c Call) copiedVariable() ([]any, error) {
	copies, err := c.copies()
	var list []any
	for _, d := range copies {
		list = append(list, map[string]any{
			"value": d.Value, "kind": string(d.Kind), "server": string(d.Server), "tool": d.Tool, "inText": d.InText,
		})
	}
	return list, err
}

// maxShownCopies bounds the copied destinations that a question names.
const maxShownCopies = 10

// describeCopies tells a person where a call's destinations came from. Those from running text come first.
func (c Call) describeCopies() (text string) {
	copies, _ := c.copies() // If this fails, a rule that needs the answer has denied the call.
	isField := func(d destination.Copy) bool { return !d.InText }
	inText := slices.DeleteFunc(slices.Clone(copies), isField)
	fields := slices.DeleteFunc(slices.Clone(copies), func(d destination.Copy) bool { return d.InText })
	for i, d := range slices.Concat(inText, fields) {
		if i == maxShownCopies {
			return text + fmt.Sprintf("\n[%d more copied destinations are NOT SHOWN]", len(copies)-i)
		}
		place, source := "a field", string(d.Server)
		if d.InText {
			place = "the running text"
		}
		if d.Tool != "" {
			source = displayValue(mcp.Quote(d.Tool)) + " of " + source
		}
		text += fmt.Sprintf("\n%s came from %s of an untrusted result from %s.",
			displayValue(mcp.Quote(d.Value)), place, source)
	}
	return text
}
