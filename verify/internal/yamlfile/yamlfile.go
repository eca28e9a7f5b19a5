// Package yamlfile reads YAML files that people write. It works on nodes, since decoding into a
// struct would lose the lines that an error must name.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Parse returns a file's one document, or nil if it is empty. The advice goes with a syntax error.
func Parse(data []byte, advice string) (*yaml.Node, error) {
	var file, more yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(strictjson.Text(data)))
	if err := dec.Decode(&file); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("not YAML: %s (%s)", strings.TrimPrefix(err.Error(), "yaml: "), advice)
	}
	if err := dec.Decode(&more); !errors.Is(err, io.EOF) && (err != nil || !IsNull(more.Content[0])) {
		return nil, errors.New(`more follows the first YAML document; remove the "---" between them`)
	}
	return file.Content[0], nil
}

// Members returns a mapping's values by key, and refuses keys that are unknown or repeated.
func Members(node *yaml.Node, noun string, known []string) (map[string]*yaml.Node, error) {
	if IsNull(node) {
		return nil, nil
	}
	if node.Kind != yaml.MappingNode {
		return nil, Errorf(node, `want lines of the form "%s: value"`, known[0])
	}
	values := map[string]*yaml.Node{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if !slices.Contains(known, key.Value) {
			return nil, Errorf(key, "unknown %s %.80q; %s", noun, key.Value, Suggest(key.Value, known))
		}
		if values[key.Value] != nil {
			return nil, Errorf(key, "%s stands twice", key.Value)
		}
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		values[key.Value] = value
	}
	return values, nil
}

// Choice returns a value that is one of those known.
func Choice(node *yaml.Node, noun string, known ...string) (string, error) {
	if node.Kind != yaml.ScalarNode || !slices.Contains(known, node.Value) {
		return "", Errorf(node, "unknown %s %.80q; %s", noun, node.Value, Suggest(node.Value, known))
	}
	return node.Value, nil
}

// IsNull reports whether a value is missing or left empty.
func IsNull(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

// Errorf returns an error that names the node's line.
func Errorf(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}

// maxWord bounds the work of a suggestion.
const maxWord = 64

// Suggest names the known word that is nearest to a misspelt one, or else lists them all.
func Suggest(word string, known []string) string {
	best, least := "", 4
	for _, k := range known {
		if d := distance(strings.ToLower(word[:min(len(word), maxWord)]), strings.ToLower(k)); d < least && d < len(k) {
			best, least = k, d
		}
	}
	if best == "" {
		return "want one of " + strings.Join(known, ", ")
	}
	return `did you mean "` + best + `"?`
}

// distance is Levenshtein's.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
