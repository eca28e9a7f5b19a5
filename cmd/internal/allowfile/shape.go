package allowfile

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/verify/yamlfile"
)

// mergeKey is the YAML key that includes the members of other mappings.
const mergeKey = "<<"

// checkShape explains why a node does not fit a type, in the terms of the file. The library's errors name Go types,
// and its search for repeated keys takes quadratic time.
func checkShape(node *yaml.Node, t reflect.Type) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case yamlfile.IsNull(node), t == reflect.TypeFor[signer]() && node.Kind == yaml.ScalarNode:
		return nil
	case t == reflect.TypeFor[signer]():
		return checkMembers(node, reflect.TypeFor[keyless]())
	case t.Kind() == reflect.Struct:
		return checkMembers(node, t)
	case t.Kind() == reflect.Slice && node.Kind != yaml.SequenceNode:
		return yamlfile.Errorf(node, "want a list here")
	case t.Kind() == reflect.Slice:
		for _, item := range node.Content {
			if err := checkShape(item, t.Elem()); err != nil {
				return err
			}
		}
	case node.Kind != yaml.ScalarNode, t.Kind() == reflect.Bool && node.Decode(new(bool)) != nil:
		return yamlfile.Errorf(node, "want a %s here", t.Kind())
	}
	return nil
}

func checkMembers(node *yaml.Node, t reflect.Type) error {
	var keys []string
	types := map[string]reflect.Type{}
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		keys, types[key] = append(keys, key), field.Type
	}
	if slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.Value == mergeKey }) {
		keys = append(keys, mergeKey)
	}
	members, err := yamlfile.Members(node, "key", keys)
	if err != nil {
		return err
	}
	if merged := members[mergeKey]; merged != nil {
		types[mergeKey] = t
		if merged.Kind == yaml.SequenceNode {
			types[mergeKey] = reflect.SliceOf(t)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if err := checkShape(members[key], types[key]); err != nil {
			return err
		}
	}
	return nil
}
