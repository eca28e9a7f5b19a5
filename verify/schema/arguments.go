package schema

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/go-json-experiment/json/jsontext"
)

// A Side names one of a tool's two schemas.
type Side string

// Input describes a call's arguments, and Output a result's structured content.
const Input, Output Side = "inputSchema", "outputSchema"

// CompileTool compiles one schema of a tool. If the tool lacks that schema, the result accepts everything.
func CompileTool(tool manifest.Definition, side Side) (*Schema, error) {
	f, err := mcp.Fields(tool.Raw, string(side))
	if err != nil {
		return nil, err
	}
	if !mcp.IsSet(f[string(side)]) {
		return Compile([]byte("true"))
	}
	return Compile(f[string(side)])
}

var errNotObject = errors.New("the arguments must be an object")

func unreadable(err error) error { return fmt.Errorf("the arguments cannot be read: %w", err) }

// Check validates a call's arguments. If the schema lists properties and does not explicitly allow others, Check also
// refuses undeclared arguments, unless allowUndeclared is set. The error may quote the names of arguments, but never
// their values.
func (s *Schema) Check(arguments []byte, allowUndeclared bool) error {
	return s.CheckIn(mcp.Message{}, arguments, allowUndeclared)
}

// CheckIn is [Schema.Check] for the arguments of a message. It does not parse again what [mcp.Decode] has parsed.
func (s *Schema) CheckIn(m mcp.Message, arguments jsontext.Value, allowUndeclared bool) (err error) {
	var members []mcp.Member
	if len(arguments) > 0 && mcp.IsSet(arguments) {
		if arguments.Kind() != '{' {
			return errNotObject
		}
		if members, err = m.Members(arguments); err != nil {
			return unreadable(err)
		}
	}
	args, err := parseMembers(members)
	if err != nil {
		return unreadable(err)
	}
	if err := s.checkDeclared(args, allowUndeclared); err != nil {
		return err
	}
	return s.Validate(args)
}

// ParseArguments parses the arguments of a call. It treats missing or null arguments as an empty object.
func ParseArguments(raw []byte) (map[string]any, error) {
	if len(raw) == 0 {
		return map[string]any{}, nil
	}
	v, err := Parse(raw)
	if err != nil {
		return nil, unreadable(err)
	}
	if v == nil {
		return map[string]any{}, nil
	}
	args, ok := v.(map[string]any)
	if !ok {
		return nil, errNotObject
	}
	return args, nil
}

// inPlace returns the subschemas that describe the same value as n does.
func (n *node) inPlace() []*node {
	all := slices.Concat([]*node{n.ref, n.dynamicRef, n.ifSchema, n.thenSchema, n.elseSchema}, n.allOf, n.anyOf,
		n.oneOf,
		slices.Collect(maps.Values(n.dependentSchemas)))
	return slices.DeleteFunc(all, func(n *node) bool { return n == nil })
}

// breakLoops leaves out the subschemas that lead back to a node without descending into the value.
func (c *compiler) breakLoops() {
	entered, done := map[*node]bool{}, map[*node]bool{}
	var visit func(*node)
	visit = func(n *node) {
		if n == nil || entered[n] {
			return
		}
		entered[n] = true
		next := append(n.inPlace(), n.not)
		if slices.ContainsFunc(next, func(sub *node) bool { return entered[sub] && !done[sub] }) {
			c.skipf(n, "the schema refers to itself without end")
			n.inPlaceKeywords, n.open, next = inPlaceKeywords{}, true, nil
		}
		for _, sub := range next {
			visit(sub)
		}
		done[n] = true
	}
	for _, at := range slices.Sorted(maps.Keys(c.nodes)) {
		visit(c.nodes[at])
	}
}

// declarations lists the properties that any branch of a schema declares for the outermost object.
type declarations struct {
	// listed is set if some branch has "properties", and open if some branch explicitly allows other properties.
	listed, open bool
	names        map[string]bool
	patterns     []*pattern
}

func (d *declarations) collect(root *node) {
	d.names = map[string]bool{}
	for _, n := range withInPlace([]*node{root}) {
		d.listed = d.listed || n.properties != nil
		d.open = d.open || n.open || n.additional != nil && !n.additional.rejectsAll ||
			n.unevaluatedProperties != nil && !n.unevaluatedProperties.rejectsAll
		for _, name := range slices.AppendSeq(slices.Clone(n.required), maps.Keys(n.properties)) {
			d.names[name] = true
		}
		for _, p := range n.patternProperties {
			d.patterns = append(d.patterns, p.pattern)
		}
	}
}

// checkDeclared refuses a property that the schema does not declare, unless the schema or the caller allows others. It
// always refuses a name that differs from a declared one only in case, because a server that ignores case would use a
// value that was never validated.
func (s *Schema) checkDeclared(object map[string]any, allowOthers bool) error {
	d := &s.declared
	var others []string
	for name := range object {
		if !d.names[name] {
			others = append(others, name)
		}
	}
	slices.Sort(others)
	r := validation{Schema: s}
	for _, name := range others {
		r.addSteps(len(d.names))
		for declared := range d.names {
			if strings.EqualFold(name, declared) {
				return fmt.Errorf("the argument %.80q is not declared; did you mean %.80q?", name, declared)
			}
		}
		known := !d.listed || d.open || allowOthers || slices.ContainsFunc(d.patterns, func(p *pattern) bool {
			return r.matches(p, name)
		})
		if r.exhausted {
			return errExhausted
		}
		if !known {
			return fmt.Errorf("the argument %.80q is not declared", name)
		}
	}
	return nil
}
