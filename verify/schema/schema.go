// Package schema validates JSON against a JSON Schema of draft-07 or 2020-12.
//
// It is written for schemas and values that come from others. Nothing is fetched, the work on one
// value is bounded, errors quote no value, and patterns are ECMA-262's. As both drafts allow,
// "format" and the keywords about content are annotations. It does no work before it is called.
package schema

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// A Schema is compiled. It is safe for concurrent use.
type Schema struct {
	root *node
	// dynamic has each resource's $dynamicAnchors, by "URI#name".
	dynamic  map[string]*node
	declared declarations
}

// A node is a schema or a subschema.
type node struct {
	// at is a JSON pointer from the root, and base the URI of the resource that holds it.
	at, base string
	never    bool

	ref, dynamicRef *node
	// anchor is set if dynamicRef may be overridden.
	anchor string

	allOf, anyOf, oneOf       []*node
	not, when, then, orElse   *node
	types                     []string
	choices                   []choice
	bounds                    []bound
	multipleOf                any
	pattern                   *pattern
	prefix                    []*node
	items, contains, restItem *node
	unique                    bool

	properties, dependents      map[string]*node
	patterned                   []patterned
	additional, names, restProp *node
	required                    []string
	requires                    map[string][]string
}

// A choice is an enum or a const, in canonical form.
type choice struct {
	keyword, text string
	values        map[string]bool
}

// A bound is a keyword such as minimum or maxLength.
type bound struct {
	keyword string
	limit   any
}

type patterned struct {
	*pattern
	node *node
}

type compiler struct {
	*Schema
	document any
	// old marks draft-07 and those before it, where a $ref stands alone.
	old bool
	// nodes has each by its pointer, and named has resources and anchors by their URI.
	nodes, named map[string]*node
	// links resolve references, once every name is known.
	links []func()
	err   error
}

// Compile reads a schema. One that names no dialect is 2020-12, with draft-07's keywords too.
func Compile(raw []byte) (*Schema, error) {
	document, err := Parse(raw)
	if err != nil {
		return nil, err
	}
	c := &compiler{Schema: &Schema{dynamic: map[string]*node{}}, document: document, nodes: map[string]*node{}, named: map[string]*node{}}
	object, _ := document.(map[string]any)
	dialect, _ := object["$schema"].(string)
	switch _, name, _ := strings.Cut(strings.TrimSuffix(dialect, "#"), "://json-schema.org/"); {
	case name == "draft-07/schema", name == "draft-06/schema", name == "draft-04/schema":
		c.old = true
	case dialect != "" && name != "draft/2020-12/schema" && name != "draft/2019-09/schema" && name != "schema":
		return nil, fmt.Errorf("the dialect %.100q is neither draft-07 nor 2020-12", dialect)
	}
	c.root = c.compile(document, "", "schema:///")
	for i := 0; i < len(c.links); i++ {
		c.links[i]()
	}
	if c.err != nil {
		return nil, c.err
	}
	c.declared.gather(c.root)
	return c.Schema, c.refuseLoops()
}

func (c *compiler) failf(at, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("at #%.200s: %s", at, fmt.Sprintf(format, args...))
	}
}

func (c *compiler) compile(v any, at, base string) *node {
	if n := c.nodes[at]; n != nil {
		return n
	}
	n := &node{at: at, base: base}
	c.nodes[at] = n
	switch v := v.(type) {
	case bool:
		n.never = !v
	case map[string]any:
		k := keywords{c, n, v}
		k.identify()
		if k.references(); !c.old || v["$ref"] == nil {
			k.applicators()
			k.assertions()
		}
	default:
		c.failf(at, "a schema must be an object or a boolean")
	}
	return n
}

// absolute resolves a reference, and splits off its fragment.
func (c *compiler) absolute(n *node, ref string) (resource, fragment string) {
	base, _ := url.Parse(n.base)
	u, err := url.Parse(ref)
	if err != nil || base == nil {
		c.failf(n.at, "%.100q is not a URI", ref)
		return n.base, ""
	}
	if fragment = u.Fragment; strings.HasPrefix(ref, "#") {
		return n.base, fragment
	}
	u = base.ResolveReference(u)
	u.Fragment = ""
	return u.String(), fragment
}

func (c *compiler) resolve(from *node, ref string) *node {
	resource, fragment := c.absolute(from, ref)
	root := c.named[resource+"#"]
	switch {
	case root == nil:
		c.failf(from.at, "the reference %.100q leaves the schema, and is never fetched", ref)
		return nil
	case strings.HasPrefix(fragment, "/"):
		if v, ok := follow(c.document, root.at+fragment); ok {
			return c.compile(v, root.at+fragment, resource)
		}
	case c.named[resource+"#"+fragment] != nil:
		return c.named[resource+"#"+fragment]
	}
	c.failf(from.at, "the reference %.100q leads nowhere", ref)
	return nil
}

func follow(v any, pointer string) (_ any, ok bool) {
	for _, step := range strings.Split(pointer, "/")[1:] {
		switch parent := v.(type) {
		case map[string]any:
			if v, ok = parent[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]; !ok {
				return nil, false
			}
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil, false
			}
			v = parent[i]
		default:
			return nil, false
		}
	}
	return v, true
}

func escape(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
}
