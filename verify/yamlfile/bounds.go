package yamlfile

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
)

const (
	// maxEntries bounds the parser's memory: a node takes some hundred bytes, and can be written in two.
	maxEntries = 400_000
	// maxRepeated bounds what aliases may add to a file, in which a node counts as nodeBytes and its text.
	maxRepeated = 1 << 20
	nodeBytes   = 8
)

// checkEntries counts the marks that can start an entry, before any is parsed. Those inside a
// string or a comment count too, which only a file of many megabytes can notice.
func checkEntries(text []byte) error {
	marks := 0
	for _, mark := range []string{",", ":", "[", "{", "?", "- ", "-\t", "-\n", "-\r", "-\u0085", "-\u2028", "-\u2029"} {
		marks += bytes.Count(text, []byte(mark))
	}
	if marks > maxEntries {
		return fmt.Errorf("it has more than the limit of %d keys and list items", maxEntries)
	}
	return nil
}

// A budget is the room that is left for what aliases repeat.
type budget int

// spend walks a node as a reader would. The alias is the outermost one that led here, or nil.
func (b *budget) spend(node, alias *yaml.Node) error {
	if alias != nil {
		if *b -= budget(nodeBytes + len(node.Value)); *b < 0 {
			return Errorf(alias, "the aliases repeat more than the limit of %d bytes; write the values out", maxRepeated)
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
