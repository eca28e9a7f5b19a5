package scan

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// members returns a mapping's values by key, and refuses keys that are unknown or repeated.
// Decoding into a struct would lose the lines.
func members(node *yaml.Node, noun string, known []string) (map[string]*yaml.Node, error) {
	if isNull(node) {
		return nil, nil
	}
	if node.Kind != yaml.MappingNode {
		return nil, lineError(node, `want lines of the form "%s: value"`, known[0])
	}
	values := map[string]*yaml.Node{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if !slices.Contains(known, key.Value) {
			return nil, lineError(key, "unknown %s %.80q; %s", noun, key.Value, suggest(key.Value, known))
		}
		if values[key.Value] != nil {
			return nil, lineError(key, "%s stands twice", key.Value)
		}
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		values[key.Value] = value
	}
	return values, nil
}

func isNull(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

func lineError(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}
