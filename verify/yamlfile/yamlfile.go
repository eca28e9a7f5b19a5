// Package yamlfile reads YAML files that people write.
//
// [Parse] limits the size of a file and of its aliases, and returns nodes, so that an error can name its line. The
// caller checks what the values mean. The package is not supported API.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// Parse returns a file's only document, or nil if the file is empty. The advice is added to a syntax error. A caller
// may follow aliases freely, because their total size is limited and none contains itself.
func Parse(data []byte, advice string) (*yaml.Node, error) {
	text := strictjson.Text(data)
	if err := cmp.Or(strictjson.CheckText(text), checkEntries(text)); err != nil {
		return nil, err
	}
	var file, more yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(text))
	if err := dec.Decode(&file); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		if before, _, found := bytes.Cut(text, []byte("\u00a0")); found {
			advice = fmt.Sprintf("line %d has a no-break space, as text from a web page has; %s",
				1+bytes.Count(before, []byte("\n")), advice)
		} else if bytes.HasPrefix(text, []byte("```")) {
			advice = "remove the Markdown fence around it"
		}
		return nil, fmt.Errorf("not YAML: %s (%s)", strings.TrimPrefix(err.Error(), "yaml: "), advice)
	}
	if err := dec.Decode(&more); !errors.Is(err, io.EOF) && (err != nil || !IsNull(more.Content[0])) {
		return nil, errors.New(`more follows the first YAML document; remove the "---" between them`)
	}
	room := budget(maxRepeated)
	if err := room.spend(&file, nil); err != nil {
		return nil, err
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
			return nil, Errorf(key, "unknown %s %.80q; %s", noun, key.Value, strictjson.Suggest(key.Value, known))
		}
		if values[key.Value] != nil {
			return nil, Errorf(key, "%s appears twice", key.Value)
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
		return "", Errorf(node, "unknown %s %.80q; %s", noun, node.Value, strictjson.Suggest(node.Value, known))
	}
	return node.Value, nil
}

// IsNull reports whether a value is missing or left empty.
func IsNull(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

// Errorf returns an error that names the node's line.
func Errorf(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}

const (
	// maxEntries bounds the parser's memory. A node takes several hundred bytes, but only two bytes in a file.
	maxEntries = 400_000
	// maxRepeated bounds what aliases may add to a file. A node counts as nodeBytes plus the length of its text.
	maxRepeated = 1 << 20
	nodeBytes   = 8
)

// checkEntries counts the characters that can start an entry, before the file is parsed. It also counts those in
// strings and comments, which matters only in a file of many megabytes.
func checkEntries(text []byte) error {
	marks := 0
	starts := []string{",", ":", "[", "{", "?", "- ", "-\t", "-\n", "-\r", "-\u0085", "-\u2028", "-\u2029"}
	for _, mark := range starts {
		marks += bytes.Count(text, []byte(mark))
	}
	if marks > maxEntries {
		return fmt.Errorf("it has more than the limit of %d keys and list items", maxEntries)
	}
	return nil
}

// A budget is the number of bytes that aliases may still repeat.
type budget int

// spend walks a node and follows its aliases. alias is the outermost alias that led to the node, or nil.
func (b *budget) spend(node, alias *yaml.Node) error {
	if alias != nil {
		*b -= budget(nodeBytes + len(node.Value))
		if *b < 0 {
			return Errorf(alias, "the aliases repeat more than the limit of %d bytes; write the values out",
				maxRepeated)
		}
	}
	if node.Kind == yaml.AliasNode {
		if alias == nil {
			alias = node
		}
		return b.spend(node.Alias, alias)
	}
	for _, child := range node.Content {
		if err := b.spend(child, alias); err != nil {
			return err
		}
	}
	return nil
}
