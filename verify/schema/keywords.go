package schema

import (
	"maps"
	"slices"
	"strconv"
)

// keywords fills a node from its object.
type keywords struct {
	*compiler
	n      *node
	object map[string]any
}

// get returns a keyword's value, and reports one of another type. Null counts as left out.
func get[T any](k keywords, keyword string) (T, bool) {
	v, ok := k.object[keyword].(T)
	if !ok && k.object[keyword] != nil {
		k.failf(k.n.at, "%s cannot be of type %s", keyword, typeOf(k.object[keyword]))
	}
	return v, ok
}

func (k keywords) identify() {
	n := k.n
	isResource := n.at == ""
	if id, ok := get[string](k, "$id"); ok && (!k.old || k.object["$ref"] == nil) {
		resource, fragment := k.absolute(n, id)
		if isResource, n.base = isResource || resource != n.base, resource; fragment != "" {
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
		k.failf(n.at, "$recursiveRef belongs to neither draft-07 nor 2020-12")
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

// byName returns nil only if the keyword is left out.
func (k keywords) byName(keyword string) map[string]*node {
	object, ok := get[map[string]any](k, keyword)
	if !ok {
		return nil
	}
	nodes := map[string]*node{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if _, isList := object[name].([]any); !isList || keyword != "dependencies" {
			nodes[name] = k.compile(object[name], k.n.at+"/"+keyword+"/"+escape(name), k.n.base)
		}
	}
	return nodes
}

func (k keywords) applicators() {
	n := k.n
	n.allOf, n.anyOf, n.oneOf = k.list("allOf"), k.list("anyOf"), k.list("oneOf")
	n.not, n.when, n.then, n.orElse = k.one("not"), k.one("if"), k.one("then"), k.one("else")
	if _, tuple := k.object["items"].([]any); tuple {
		n.prefix, n.items = k.list("items"), k.one("additionalItems")
	} else {
		n.prefix, n.items = k.list("prefixItems"), k.one("items")
	}
	n.contains, n.restItem, n.restProp = k.one("contains"), k.one("unevaluatedItems"), k.one("unevaluatedProperties")
	n.properties, n.additional, n.names = k.byName("properties"), k.one("additionalProperties"), k.one("propertyNames")
	if n.dependents = k.byName("dependentSchemas"); n.dependents == nil {
		n.dependents = k.byName("dependencies")
	}
	for source, sub := range k.byName("patternProperties") {
		n.patterned = append(n.patterned, patterned{k.regexp(source), sub})
	}
}

func (k keywords) regexp(source string) *pattern {
	p, err := compilePattern(source)
	if err != nil {
		k.failf(k.n.at, "%.100q is not a regular expression", source)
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
		k.failf(k.n.at, "%s must be a list of strings", keyword)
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
			k.failf(n.at, "there is no type %.100q", name)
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
	n.unique, _ = get[bool](k, "uniqueItems")
	// Draft-03's "required": true lives on in real schemas, and later drafts give it no meaning.
	if _, old := k.object["required"].(bool); !old {
		n.required = k.strings("required", k.object["required"])
	}
	n.requires = map[string][]string{}
	for _, keyword := range []string{"dependencies", "dependentRequired"} {
		object, _ := get[map[string]any](k, keyword)
		for name, v := range object {
			if _, isList := v.([]any); isList || keyword != "dependencies" {
				n.requires[name] = append(n.requires[name], k.strings(keyword, v)...)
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
		if plain := map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}[keyword]; plain != "" && limit == true {
			limit = k.object[plain]
		} else if plain != "" && limit == false {
			continue
		}
		switch {
		case limit == nil:
		case !isNumber(limit), keyword == "multipleOf" && compare(limit, int64(0)) <= 0:
			k.failf(n.at, "%s must be a fitting number", keyword)
		case keyword == "multipleOf":
			n.multipleOf = limit
		default:
			n.bounds = append(n.bounds, bound{keyword, limit})
		}
	}
}
