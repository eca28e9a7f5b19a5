package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// inPlace returns the subschemas that describe the same value as n does.
func (n *node) inPlace() []*node {
	all := slices.Concat([]*node{n.ref, n.dynamicRef, n.when, n.then, n.orElse}, n.allOf, n.anyOf, n.oneOf, slices.Collect(maps.Values(n.dependents)))
	return slices.DeleteFunc(all, func(n *node) bool { return n == nil })
}

// refuseLoops rejects references that lead back to a node without descending into the value.
func (c *compiler) refuseLoops() error {
	open, done := map[*node]bool{}, map[*node]bool{}
	var visit func(*node)
	visit = func(n *node) {
		if n == nil || done[n] {
			return
		}
		if open[n] {
			c.failf(n.at, "the schema refers to itself without end")
			return
		}
		open[n] = true
		for _, next := range append(n.inPlace(), n.not) {
			visit(next)
		}
		done[n] = true
	}
	for _, at := range slices.Sorted(maps.Keys(c.nodes)) {
		visit(c.nodes[at])
	}
	return c.err
}

// declarations lists the properties that any branch of a schema declares for the outermost object.
type declarations struct {
	// listed is set if some branch has "properties", and open if some branch explicitly allows other properties.
	listed, open bool
	names        map[string]bool
	patterns     []*pattern
}

func (d *declarations) gather(root *node) {
	d.names = map[string]bool{}
	seen := map[*node]bool{root: true}
	for queue := []*node{root}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		d.listed = d.listed || n.properties != nil
		d.open = d.open || n.additional != nil && !n.additional.never || n.restProp != nil && !n.restProp.never
		for _, name := range slices.AppendSeq(slices.Clone(n.required), maps.Keys(n.properties)) {
			d.names[name] = true
		}
		for _, p := range n.patterned {
			d.patterns = append(d.patterns, p.pattern)
		}
		for _, next := range n.inPlace() {
			if !seen[next] {
				seen[next], queue = true, append(queue, next)
			}
		}
	}
}

// CheckDeclared refuses a property that the schema does not declare, unless the schema or the caller allows others. It
// always refuses a name that differs from a declared one only in case, because a server that ignores case would use a
// value that was never validated.
func (s *Schema) Declares(object map[string]any, allowOthers bool) error {
	d := &s.declared
	var others []string
	for name := range object {
		if !d.names[name] {
			others = append(others, name)
		}
	}
	slices.Sort(others)
	r := run{Schema: s}
	for _, name := range others {
		r.charge(len(d.names))
		for declared := range d.names {
			if strings.EqualFold(name, declared) {
				return fmt.Errorf("the argument %.80q is not declared; did you mean %.80q?", name, declared)
			}
		}
		known := !d.listed || d.open || allowOthers || slices.ContainsFunc(d.patterns, func(p *pattern) bool { return r.matches(p, name) })
		if r.exhausted {
			return errExhausted
		}
		if !known {
			return fmt.Errorf("the argument %.80q is not declared", name)
		}
	}
	return nil
}
