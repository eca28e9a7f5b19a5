package manifest

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Equivalent reports whether two definitions differ at most in the order of a set in a tool's schemas.
// Generators write such sets from a hash table, so their order can change with each process.
func (d Definition) Equivalent(other Definition) bool {
	return d.Kind == other.Kind && d.Name == other.Name &&
		(d.Digest == other.Digest || d.SortedDigest() == other.SortedDigest())
}

// SortedDigest returns the digest that d would have if the sets in its schemas were sorted. Those sets are
// "required", the lists of "dependentRequired" and "dependencies", and a list of types.
func (d Definition) SortedDigest() Digest {
	var tool map[string]any
	if d.Kind != KindTool || strictjson.Unmarshal(d.Raw, &tool) != nil {
		return d.Digest
	}
	sortSets(tool["inputSchema"])
	sortSets(tool["outputSchema"])
	sorted, err := json.Marshal(tool)
	if err != nil || (*jsontext.Value)(&sorted).Canonicalize() != nil {
		return d.Digest
	}
	return Sum(sorted)
}

// sortSets follows only the keywords that hold schemas. So it changes no value such as a default or an example.
func sortSets(schema any) {
	if list, ok := schema.([]any); ok {
		for _, item := range list {
			sortSets(item)
		}
	}
	object, _ := schema.(map[string]any)
	for keyword, value := range object {
		byName, _ := value.(map[string]any)
		switch keyword {
		case "required", "type":
			sortNames(value)
		case "dependentRequired", "dependencies":
			for _, item := range byName {
				sortNames(item)
				sortSets(item)
			}
		case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
			for _, item := range byName {
				sortSets(item)
			}
		case "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems",
			"contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties":
			sortSets(value)
		}
	}
}

// sortNames sorts a list of strings, and leaves any other value as it is.
func sortNames(value any) {
	list, _ := value.([]any)
	for _, item := range list {
		if _, ok := item.(string); !ok {
			return
		}
	}
	slices.SortFunc(list, func(a, b any) int { return cmp.Compare(a.(string), b.(string)) })
}

// SpelledAs returns l with each definition replaced by the first [Definition.Equivalent] one in known, or
// else earlier in l.
func (l Listing) SpelledAs(known []Definition) Listing {
	byName := map[string][]Definition{}
	for _, d := range known {
		byName[d.Name] = append(byName[d.Name], d)
	}
	l.Definitions = slices.Clone(l.Definitions)
	for i, d := range l.Definitions {
		if first := slices.IndexFunc(byName[d.Name], d.Equivalent); first < 0 {
			byName[d.Name] = append(byName[d.Name], d)
		} else if byName[d.Name][first].Digest != d.Digest {
			l.Definitions[i] = byName[d.Name][first]
		}
	}
	return l
}
