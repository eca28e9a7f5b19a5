package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A pattern is a name in which "*" stands for any text.
type pattern struct {
	// pieces are what stands between the stars.
	pieces []string
	line   int
}

func (p pattern) matches(name string) bool {
	last := len(p.pieces) - 1
	rest, ok := strings.CutPrefix(name, p.pieces[0])
	if last == 0 {
		return ok && rest == ""
	}
	for i := 1; ok && i < last; i++ {
		_, rest, ok = strings.Cut(rest, p.pieces[i])
	}
	return ok && strings.HasSuffix(rest, p.pieces[last])
}

// names also takes the name that a gateway's clients see, since people copy it from there. The
// prefix must be spelled out, or "read*" would cover all the tools of a server named "reader".
func (p pattern) names(c Call, name string) bool {
	if p.matches(name) {
		return true
	}
	_, short, _ := strings.Cut(string(c.Server), "/")
	before, after := "", "."
	if c.Kind == manifest.KindResource {
		before, after = "assay://", "/"
	}
	prefix := before + cmp.Or(c.Prefix, short) + after
	return strings.HasPrefix(p.pieces[0], prefix) && p.matches(prefix+name)
}

// compared returns the form in which names and their patterns meet.
func compared(kind manifest.Kind, name string) string {
	if kind == manifest.KindResource {
		return spelledOut(name)
	}
	return name
}

// A scope says which calls a rule, a limit or a tier is about. Without names it covers every call.
type scope struct {
	servers []pattern
	names   map[manifest.Kind][]pattern
}

func (s scope) covers(c Call) bool {
	if s.servers != nil && !slices.ContainsFunc(s.servers, func(p pattern) bool { return p.matches(c.Server.Lower()) }) {
		return false
	}
	if s.names[c.Kind] == nil {
		return len(s.names) == 0
	}
	name := compared(c.Kind, c.Name)
	return slices.ContainsFunc(s.names[c.Kind], func(p pattern) bool { return p.names(c, name) })
}

// Strays describes, by line, each name of a server, tool or prompt that none of the known calls has.
func (p *Policy) Strays(known []Call) (strays []string) {
	if p == nil {
		return nil
	}
	look := func(what string, patterns []pattern, fits func(pattern, Call) bool) {
		for _, name := range patterns {
			if !slices.ContainsFunc(known, func(c Call) bool { return fits(name, c) }) {
				strays = append(strays, fmt.Sprintf("line %d: %.200q matches no %s", name.line, strings.Join(name.pieces, "*"), what))
			}
		}
	}
	check := func(s scope) {
		look("pinned server's whole name", s.servers, func(name pattern, c Call) bool { return name.matches(c.Server.Lower()) })
		for _, kind := range []manifest.Kind{manifest.KindTool, manifest.KindPrompt} {
			look("pinned "+string(kind), s.names[kind], func(name pattern, c Call) bool { return c.Kind == kind && name.names(c, c.Name) })
		}
	}
	for _, r := range p.rules {
		check(r.scope)
	}
	for _, t := range p.tiers {
		check(t.scope)
	}
	for _, l := range p.limits {
		check(l.scope)
	}
	return strays
}
