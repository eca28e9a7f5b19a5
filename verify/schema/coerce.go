package schema

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/mcp"
)

// maxQuotedDepth bounds the nesting of a value that is written inside a string.
const maxQuotedDepth = 64

// Coerce returns the arguments with the quotes removed from each string that holds the JSON of a value of the type that
// the schema wants there, such as "2" for an integer. It leaves a string where the schema allows one, and keeps all
// other bytes. It returns nil if it has changed nothing. The result still has to pass [Schema.Check].
func (s *Schema) Coerce(arguments []byte) []byte {
	if jsontext.Value(arguments).Kind() != '{' {
		return nil
	}
	r := &validation{Schema: s}
	out, err := r.coerce(arguments, []*node{s.root})
	if err != nil || bytes.Equal(out, arguments) {
		return nil
	}
	return out
}

func (r *validation) coerce(data []byte, schemas []*node) ([]byte, error) {
	c := coercion{validation: r, data: data, dec: jsontext.NewDecoder(bytes.NewBuffer(data))}
	err := c.value(schemas)
	return append(c.out, data[c.copied:]...), err
}

// A coercion rewrites one JSON text. out holds the rewritten form of data[:copied].
type coercion struct {
	*validation
	dec       *jsontext.Decoder
	data, out []byte
	copied    int
}

// value reads the next value, which any of the schemas may describe.
func (c *coercion) value(schemas []*node) error {
	schemas = withInPlace(schemas)
	c.addSteps(1 + len(schemas))
	if c.exhausted {
		return errExhausted
	}
	switch kind := c.dec.PeekKind(); {
	case len(schemas) == 0:
	case kind == '"':
		return c.text(schemas)
	case kind == '{', kind == '[':
		return c.container(schemas)
	}
	return c.dec.SkipValue()
}

// withInPlace returns the schemas that are not nil, and all subschemas that describe the same value.
func withInPlace(schemas []*node) (all []*node) {
	seen := map[*node]bool{}
	for queue := schemas; len(queue) > 0; queue = queue[1:] {
		if n := queue[0]; n != nil && !seen[n] {
			seen[n], all, queue = true, append(all, n), append(queue, n.inPlace()...)
		}
	}
	return all
}

func (c *coercion) container(schemas []*node) error {
	open, err := c.dec.ReadToken()
	isObject := open.Kind() == '{'
	for i := 0; err == nil && c.dec.PeekKind() != '}' && c.dec.PeekKind() != ']'; i++ {
		var inner []*node
		if isObject {
			key, err := c.dec.ReadToken()
			if err != nil {
				return err
			}
			inner = c.propertySchemas(schemas, key.String())
		} else {
			inner = itemSchemas(schemas, i)
		}
		err = c.value(inner)
	}
	if err == nil {
		_, err = c.dec.ReadToken()
	}
	return err
}

func (r *validation) propertySchemas(schemas []*node, name string) (inner []*node) {
	for _, n := range schemas {
		inner = append(inner, n.properties[name])
		declared := n.properties[name] != nil
		for _, p := range n.patternProperties {
			if r.matches(p.pattern, name) {
				inner, declared = append(inner, p.node), true
			}
		}
		if !declared {
			inner = append(inner, n.additional)
		}
	}
	return inner
}

func itemSchemas(schemas []*node, i int) (inner []*node) {
	for _, n := range schemas {
		if i < len(n.prefixItems) {
			inner = append(inner, n.prefixItems[i])
		} else {
			inner = append(inner, n.items)
		}
	}
	return inner
}

func (c *coercion) text(schemas []*node) error {
	quoted, err := c.dec.ReadValue()
	if err != nil || allowsType(schemas, "string") {
		return err
	}
	inner := []byte(mcp.String(quoted))
	if !wantsValue(schemas, inner) {
		return nil
	}
	if inner, err = c.coerce(inner, schemas); err != nil {
		return err
	}
	end := int(c.dec.InputOffset())
	c.out = append(append(c.out, c.data[c.copied:end-len(quoted)]...), inner...)
	c.copied = end
	return nil
}

// wantsValue reports whether text is unambiguous JSON of a type that one of the schemas names.
func wantsValue(schemas []*node, text []byte) bool {
	if strictjson.Check(text, maxQuotedDepth) != nil {
		return false
	}
	v, err := Parse(text)
	return err == nil && (allowsType(schemas, typeOf(v)) || isNumber(v) && allowsType(schemas, "number"))
}

func allowsType(schemas []*node, name string) bool {
	return slices.ContainsFunc(schemas, func(n *node) bool { return slices.Contains(n.types, name) })
}
