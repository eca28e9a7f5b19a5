package schema

import "github.com/assay-mcp/assay/verify/mcp"

// Accepts reports whether a JSON text matches the schema.
func (s *Schema) Accepts(data []byte) bool {
	v, err := Parse(data)
	return err == nil && s.Validate(v) == nil
}

// A TextRule says how far the string at one place in a value may be changed. The zero value allows no change.
type TextRule struct {
	// Free says that any text of at least MinLength characters will do.
	Free      bool
	MinLength int
}

// TextAt returns the rule that satisfies all of the schemas at a path, which is that of an [mcp.Place]. It reads
// only the schemas, so it heeds every subschema that might apply. It also heeds formats, which some clients check.
func TextAt(schemas []*Schema, path []string) TextRule {
	var nodes []*node
	for _, s := range schemas {
		nodes = append(nodes, s.root)
	}
	rule := TextRule{Free: true}
	for depth := 0; len(nodes) > 0; depth++ {
		var inner []*node
		for _, n := range withInPlace(nodes) {
			switch {
			case n.partial || n.choices != nil || n.not != nil:
				return TextRule{}
			case depth < len(path):
				inner = append(inner, n.mayDescribe(path[depth])...)
			case !rule.add(n):
				return TextRule{}
			}
		}
		nodes = inner
	}
	return rule
}

// mayDescribe returns the subschemas that may apply to a member or an item. Some of them are nil.
func (n *node) mayDescribe(key string) []*node {
	inner := []*node{n.properties[key]}
	if inner[0] == nil {
		inner = append(inner, n.additional, n.unevaluatedProperties)
	}
	for _, p := range n.patternProperties {
		inner = append(inner, p.node)
	}
	if key == mcp.AnyItem {
		inner = append(append(inner, n.items, n.contains, n.unevaluatedItems), n.prefixItems...)
	}
	return inner
}

// add takes a node that describes the string, and reports whether the text is still free.
func (r *TextRule) add(n *node) bool {
	for _, b := range n.bounds {
		if least, isWhole := b.limit.(int64); b.keyword == "minLength" && isWhole {
			r.MinLength = max(r.MinLength, int(least))
		} else if b.keyword == "maxLength" {
			return false
		}
	}
	return n.pattern == nil && !n.hasFormat
}
