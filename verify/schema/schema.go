// Package schema validates JSON against a JSON Schema of draft-07 or 2020-12. It is not supported API.
//
// [Compile] reads a schema, [Parse] reads a value, and [Schema.Validate] checks one against the other. Both may be
// untrusted: nothing is fetched, the work on one value is bounded, and errors quote no value. Patterns follow ECMA-262.
// As both drafts allow, "format" and the content keywords are not checked.
//
// Real generators write schemas that break the drafts. A part that cannot be understood is left unchecked and refuses
// no value, while the rest still applies. Null is accepted where a schema says "nullable" or has a default of null.
package schema

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A Schema is a compiled JSON Schema. It is safe for concurrent use.
type Schema struct {
	root *node
	// dynamic has each resource's $dynamicAnchors, by "URI#name".
	dynamic  map[string]*node
	declared declarations
	flaw     error
}

// Flaw describes the first part of the schema that cannot be checked, or returns nil.
func (s *Schema) Flaw() error { return s.flaw }

// A node is a schema or a subschema.
type node struct {
	// at is a JSON pointer from the root, and base the URI of the resource that holds it.
	at, base   string
	rejectsAll bool
	nullable   bool
	// partial is set if some keyword is left unchecked, and open if that keyword could have declared properties.
	partial, open bool

	inPlaceKeywords

	types                             []string
	choices                           []choice
	bounds                            []bound
	multipleOf                        any
	pattern                           *pattern
	hasFormat                         bool
	prefixItems                       []*node
	items, contains, unevaluatedItems *node
	unique                            bool

	properties                                       map[string]*node
	patternProperties                                []patternProperty
	additional, propertyNames, unevaluatedProperties *node
	required                                         []string
	dependentRequired                                map[string][]string
}

// inPlaceKeywords hold the subschemas that describe the same value as their node does.
type inPlaceKeywords struct {
	ref, dynamicRef *node
	// anchor is set if dynamicRef may be overridden.
	anchor string

	allOf, anyOf, oneOf                   []*node
	not, ifSchema, thenSchema, elseSchema *node
	dependentSchemas                      map[string]*node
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

type patternProperty struct {
	*pattern
	node *node
}

type compiler struct {
	*Schema
	document any
	// legacy is set for draft-07 and earlier, which ignore the keywords beside a $ref.
	legacy bool
	// nodes holds every node by its JSON pointer. named holds resources and anchors by their URI.
	nodes, named map[string]*node
	// links resolve the references. They run after all names are known.
	links []func()
}

// Compile reads a schema, and fails only if [Parse] does. A schema that names no known dialect is read as 2020-12, and
// may also use draft-07's keywords.
func Compile(raw []byte) (*Schema, error) {
	document, err := Parse(raw)
	if err != nil {
		return nil, err
	}
	c := &compiler{Schema: &Schema{dynamic: map[string]*node{}}, document: document, nodes: map[string]*node{},
		named: map[string]*node{}}
	object, _ := document.(map[string]any)
	dialect, _ := object["$schema"].(string)
	switch _, name, _ := strings.Cut(strings.TrimSuffix(dialect, "#"), "://json-schema.org/"); {
	case name == "draft-07/schema", name == "draft-06/schema", name == "draft-04/schema":
		c.legacy = true
	case dialect != "" && name != "draft/2020-12/schema" && name != "draft/2019-09/schema" && name != "schema":
		c.flaw = fmt.Errorf("the dialect %.100q is neither draft-07 nor 2020-12", dialect)
	}
	c.root = c.compile(document, "", "schema:///")
	for i := 0; i < len(c.links); i++ {
		c.links[i]()
	}
	c.breakLoops()
	c.declared.collect(c.root)
	return c.Schema, nil
}

// skipf records that a keyword of n is left unchecked.
func (c *compiler) skipf(n *node, format string, args ...any) {
	n.partial = true
	if c.flaw == nil {
		c.flaw = fmt.Errorf("at #%.200s: %s", n.at, fmt.Sprintf(format, args...))
	}
}

// isEmptyList reports whether v is [], which is how PHP and Lua write an empty object.
func isEmptyList(v any) bool {
	list, ok := v.([]any)
	return ok && len(list) == 0
}

func (c *compiler) compile(v any, at, base string) *node {
	if n := c.nodes[at]; n != nil {
		return n
	}
	n := &node{at: at, base: base}
	c.nodes[at] = n
	switch v := v.(type) {
	case bool:
		n.rejectsAll = !v
	case map[string]any:
		k := keywords{c, n, v}
		defaultValue, hasDefault := v["default"]
		n.nullable = v["nullable"] == true || v["x-nullable"] == true || hasDefault && defaultValue == nil
		k.identify()
		k.references()
		if !c.legacy || v["$ref"] == nil {
			k.applicators()
			k.assertions()
		}
	default:
		if !isEmptyList(v) {
			c.skipf(n, "a schema must be an object or a boolean")
		}
	}
	return n
}

// absolute resolves a reference, and splits off its fragment.
func (c *compiler) absolute(n *node, ref string) (resource, fragment string) {
	base, _ := url.Parse(n.base)
	u, err := url.Parse(ref)
	if err != nil || base == nil {
		c.skipf(n, "%.100q is not a URI", ref)
		// No resource has this name, unless an $id has the same mistake.
		return "invalid:" + url.PathEscape(ref), ""
	}
	fragment = u.Fragment
	if strings.HasPrefix(ref, "#") {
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
		c.skipf(from, "the reference %.100q leaves the schema, and is never fetched", ref)
		from.open = true
		return nil
	case strings.HasPrefix(fragment, "/"):
		if v, ok := follow(c.document, root.at+fragment); ok {
			return c.compile(v, root.at+fragment, resource)
		}
	case c.named[resource+"#"+fragment] != nil:
		return c.named[resource+"#"+fragment]
	}
	c.skipf(from, "the reference %.100q leads nowhere", ref)
	from.open = true
	return nil
}

func follow(v any, pointer string) (_ any, ok bool) {
	for step := range jsontext.Pointer(pointer).Tokens() {
		switch parent := v.(type) {
		case map[string]any:
			if v, ok = parent[step]; !ok {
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

// keywords fills in a node from the keywords of its JSON object.
type keywords struct {
	*compiler
	n      *node
	object map[string]any
}

// get returns a keyword's value, and skips the keyword if it has another type. Null counts as absent.
func get[T any](k keywords, keyword string) (T, bool) {
	v, ok := k.object[keyword].(T)
	if !ok && k.object[keyword] != nil {
		k.skipf(k.n, "%s cannot be of type %s", keyword, typeOf(k.object[keyword]))
	}
	return v, ok
}

func (k keywords) identify() {
	n := k.n
	isResource := n.at == ""
	if id, ok := get[string](k, "$id"); ok && (!k.legacy || k.object["$ref"] == nil) {
		resource, fragment := k.absolute(n, id)
		isResource, n.base = isResource || resource != n.base, resource
		if fragment != "" {
			k.named[resource+"#"+fragment] = n
		}
	}
	if isResource {
		k.named[n.base+"#"] = n
	}
	if name, ok := get[string](k, "$anchor"); ok {
		k.named[n.base+"#"+name] = n
	}
	if name, ok := get[string](k, "$dynamicAnchor"); ok {
		k.named[n.base+"#"+name], k.dynamic[n.base+"#"+name] = n, n
	}
}

func (k keywords) references() {
	n := k.n
	k.byName("$defs")
	k.byName("definitions")
	if ref, ok := get[string](k, "$ref"); ok {
		k.links = append(k.links, func() { n.ref = k.resolve(n, ref) })
	}
	if ref, ok := get[string](k, "$dynamicRef"); ok {
		k.links = append(k.links, func() {
			n.dynamicRef = k.resolve(n, ref)
			if resource, name := k.absolute(n, ref); k.dynamic[resource+"#"+name] != nil {
				n.anchor = name
			}
		})
	}
	if k.object["$recursiveRef"] != nil {
		k.skipf(n, "$recursiveRef belongs to neither draft-07 nor 2020-12")
		n.open = true
	}
}

func (k keywords) one(keyword string) *node {
	if k.object[keyword] == nil {
		return nil
	}
	return k.compile(k.object[keyword], k.n.at+"/"+keyword, k.n.base)
}

func (k keywords) list(keyword string) (nodes []*node) {
	list, _ := get[[]any](k, keyword)
	for i, v := range list {
		nodes = append(nodes, k.compile(v, k.n.at+"/"+keyword+"/"+strconv.Itoa(i), k.n.base))
	}
	return nodes
}

// byName compiles a keyword that maps names to subschemas. It returns nil if the keyword is absent or skipped.
func (k keywords) byName(keyword string) map[string]*node {
	if isEmptyList(k.object[keyword]) {
		return map[string]*node{}
	}
	object, ok := get[map[string]any](k, keyword)
	if !ok {
		return nil
	}
	nodes := map[string]*node{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if _, isList := object[name].([]any); !isList || keyword != "dependencies" {
			nodes[name] = k.compile(object[name], string(jsontext.Pointer(k.n.at+"/"+keyword).AppendToken(name)),
				k.n.base)
		}
	}
	return nodes
}

func (k keywords) applicators() {
	n := k.n
	n.allOf, n.anyOf, n.oneOf = k.list("allOf"), k.list("anyOf"), k.list("oneOf")
	n.not, n.ifSchema, n.thenSchema, n.elseSchema = k.one("not"), k.one("if"), k.one("then"), k.one("else")
	if _, tuple := k.object["items"].([]any); tuple {
		n.prefixItems, n.items = k.list("items"), k.one("additionalItems")
	} else {
		n.prefixItems, n.items = k.list("prefixItems"), k.one("items")
	}
	n.contains, n.unevaluatedItems, n.unevaluatedProperties = k.one("contains"), k.one("unevaluatedItems"),
		k.one("unevaluatedProperties")
	n.properties, n.additional, n.propertyNames = k.byName("properties"), k.one("additionalProperties"),
		k.one("propertyNames")
	n.dependentSchemas = k.byName("dependentSchemas")
	if n.dependentSchemas == nil {
		n.dependentSchemas = k.byName("dependencies")
	}
	unknownNames := n.properties == nil && k.object["properties"] != nil
	for source, sub := range k.byName("patternProperties") {
		if p := k.regexp(source); p != nil {
			n.patternProperties = append(n.patternProperties, patternProperty{p, sub})
		} else {
			unknownNames = true
		}
	}
	if unknownNames {
		n.open, n.additional = true, nil
	}
}

func (k keywords) regexp(source string) *pattern {
	p, err := compilePattern(source)
	if err != nil {
		k.skipf(k.n, "%.100q is not a regular expression", source)
		return nil
	}
	return p
}

func (k keywords) strings(keyword string, v any) (all []string) {
	list, ok := v.([]any)
	for _, item := range list {
		s, isString := item.(string)
		all, ok = append(all, s), ok && isString
	}
	if !ok && v != nil {
		k.skipf(k.n, "%s must be a list of strings", keyword)
		return nil
	}
	return all
}

func (k keywords) assertions() {
	n := k.n
	if name, ok := k.object["type"].(string); ok {
		n.types = []string{name}
	} else {
		n.types = k.strings("type", k.object["type"])
	}
	for _, name := range n.types {
		if !slices.Contains([]string{"null", "boolean", "string", "integer", "number", "array", "object"}, name) {
			k.skipf(n, "there is no type %.100q", name)
			n.types = nil
		}
	}
	if values, ok := get[[]any](k, "enum"); ok {
		n.choices = append(n.choices, newChoice("enum", values))
	}
	if v, ok := k.object["const"]; ok {
		n.choices = append(n.choices, newChoice("const", []any{v}))
	}
	if source, ok := get[string](k, "pattern"); ok {
		n.pattern = k.regexp(source)
	}
	n.hasFormat = k.object["format"] != nil || k.object["contentEncoding"] != nil || k.object["contentMediaType"] != nil
	n.unique, _ = get[bool](k, "uniqueItems")
	// Real schemas still use draft-03's "required": true, which has no meaning in later drafts.
	if _, old := k.object["required"].(bool); !old {
		n.required = k.strings("required", k.object["required"])
	}
	n.dependentRequired = map[string][]string{}
	for _, keyword := range []string{"dependencies", "dependentRequired"} {
		object, _ := get[map[string]any](k, keyword)
		for name, v := range object {
			if _, isList := v.([]any); isList || keyword != "dependencies" {
				n.dependentRequired[name] = append(n.dependentRequired[name], k.strings(keyword, v)...)
			}
		}
	}
	k.numbers()
}

func newChoice(keyword string, values []any) choice {
	c := choice{keyword, canonical(values), map[string]bool{}}
	for _, v := range values {
		c.values[canonical(v)] = true
	}
	return c
}

func (k keywords) numbers() {
	n := k.n
	for _, keyword := range []string{
		"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength",
		"minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties",
	} {
		limit := k.object[keyword]
		// Draft-04 and OpenAPI 3.0 have a flag here, which makes the plain bound exclusive.
		if plain := map[string]string{"exclusiveMinimum": "minimum",
			"exclusiveMaximum": "maximum"}[keyword]; plain != "" && limit == true {
			limit = k.object[plain]
		} else if plain != "" && limit == false {
			continue
		}
		switch {
		case limit == nil:
		case !isNumber(limit), keyword == "multipleOf" && compare(limit, int64(0)) <= 0:
			k.skipf(n, "%s must be a valid number for this keyword", keyword)
		case keyword == "multipleOf":
			n.multipleOf = limit
		default:
			n.bounds = append(n.bounds, bound{keyword, limit})
		}
	}
}
