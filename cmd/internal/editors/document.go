package editors

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// A document is the text of a TOML or YAML file. The file is read into the same tree as a JSON file, and is changed
// there. The document then turns each difference into an edit of the text, so that all other text stays as it is.
type document interface {
	// edit returns the edits that make the text say what the tree now does at a path.
	edit(difference) ([]textEdit, error)
}

// These formats are costlier to parse than JSON, and no editor keeps its history in them.
const maxDocumentBytes, maxDocumentDepth = 1 << 20, 64

// readerOf returns the function that reads a file of that name into its tree, or nil for JSON.
func readerOf(path string) func(*File) (*hujson.Object, document, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".toml":
		return readTOML
	case ".yaml", ".yml":
		return readYAML
	case ".md":
		return readFrontMatter
	}
	return nil
}

// IsFileName reports whether a path has the ending of an editor's file.
func IsFileName(path string) bool {
	return readerOf(path) != nil || hasWord(".json .jsonc", filepath.Ext(path))
}

// A keyPath leads from the top of a file to a member.
type keyPath []string

func (p keyPath) id() string               { return fmt.Sprintf("%q", []string(p)) }
func (p keyPath) with(name string) keyPath { return append(slices.Clip(p), name) }
func (p keyPath) parent() keyPath          { return p[:len(p)-1] }
func (p keyPath) last() string             { return p[len(p)-1] }

// A difference is a member that was added, changed or removed. A value that is absent is nil.
type difference struct {
	path     keyPath
	was, now hujson.ValueTrimmed
	// parents are the objects that now lead to the member, from the top of the file.
	parents []object
}

// valueAt returns the value that is now at the first n names of the path.
func (d difference) valueAt(n int) hujson.ValueTrimmed {
	if n == len(d.path) {
		return d.now
	}
	return d.parents[n].Object
}

// emptiesParent reports whether the object that had the member has none left.
func (d difference) emptiesParent() bool { return len(d.parents[len(d.parents)-1].members()) == 0 }

// differences compares two trees, whatever the order of their members.
func differences(was, now object) []difference { return differencesBelow(nil, nil, was, now) }

func differencesBelow(path keyPath, parents []object, was, now object) (found []difference) {
	parents = append(slices.Clip(parents), now)
	old := map[string]hujson.ValueTrimmed{}
	for _, m := range was.members() {
		old[nameOf(m)] = m.Value.Value
	}
	for _, m := range now.members() {
		name := nameOf(m)
		if a, b := objectOf(old[name]), objectOf(m.Value.Value); a.Object != nil && b.Object != nil {
			found = append(found, differencesBelow(path.with(name), parents, a, b)...)
		} else if !sameValue(old[name], m.Value.Value) {
			found = append(found, difference{path.with(name), old[name], m.Value.Value, parents})
		}
		delete(old, name)
	}
	for _, m := range was.members() {
		if value, removed := old[nameOf(m)]; removed {
			found = append(found, difference{path.with(nameOf(m)), value, nil, parents})
		}
	}
	return found
}

// A textEdit replaces a part of a file. Its text has plain line ends.
type textEdit struct {
	start, end int
	text       string
	// depth orders insertions at one place: a member of an inner table must come before the next outer one.
	depth int
}

var errLayout = errors.New("an entry is written in a way that cannot be changed safely, as with an anchor or an " +
	"alias; write it out in full, with one member on each line")

// documentText returns the file's text with the changes of its tree. It reads the result again, and fails unless that
// is exactly the tree.
func (f *File) documentText() ([]byte, error) {
	changes := differences(f.original, f.root)
	if len(changes) == 0 {
		return f.text, nil
	}
	var edits []textEdit
	for _, d := range changes {
		more, err := f.document.edit(d)
		if err != nil {
			return nil, fmt.Errorf("%s was left alone: %w", f.Place, err)
		}
		edits = append(edits, more...)
	}
	text := applyEdits(f.text, edits, f.root.eol)
	result, err := parse(f.Place, text)
	if err != nil || len(differences(result.root, f.root)) > 0 {
		return nil, fmt.Errorf("%s was left alone: %w", f.Place, errLayout)
	}
	return text, nil
}

func applyEdits(text []byte, edits []textEdit, eol string) (result []byte) {
	slices.SortStableFunc(edits, func(a, b textEdit) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end), cmp.Compare(b.depth, a.depth))
	})
	end := 0
	for _, e := range edits {
		// Several differences in one value each rewrite all of it.
		if e.start < end {
			continue
		}
		result = append(result, text[end:e.start]...)
		if e.start == len(text) && len(result) > 0 && !bytes.HasSuffix(result, []byte("\n")) {
			result = append(result, eol...)
		}
		result, end = append(result, strings.ReplaceAll(e.text, "\n", eol)...), e.end
	}
	return append(result, text[end:]...)
}

func lineStart(text []byte, offset int) int { return bytes.LastIndexByte(text[:offset], '\n') + 1 }

// nextLine returns the offset of the line after the one at offset, or the end of the text.
func nextLine(text []byte, offset int) int {
	if i := bytes.IndexByte(text[offset:], '\n'); i >= 0 {
		return offset + i + 1
	}
	return len(text)
}

// commentLines puts each comment on its own line.
func commentLines(indent string, comments []string) string {
	var lines strings.Builder
	for _, comment := range comments {
		lines.WriteString(indent + strings.TrimSpace(comment) + "\n")
	}
	return lines.String()
}

func newMember(name string, offset int, v hujson.ValueTrimmed) hujson.ObjectMember {
	key := hujson.Value{Value: hujson.String(name), StartOffset: offset}
	return hujson.ObjectMember{Name: key, Value: hujson.Value{Value: v, StartOffset: offset}}
}

// quote returns a string in quotes, with only the escapes that TOML and YAML share.
func quote(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case r < ' ' || r >= 0x7f && r <= 0x9f || r == '\u2028' || r == '\u2029' || r == '\ufeff':
			fmt.Fprintf(&quoted, `\u%04X`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// inlineText writes a value on one line. member writes a member's name with what follows it, and text a string.
func inlineText(v hujson.ValueTrimmed, member, text func(string) string) string {
	var parts []string
	switch v := v.(type) {
	case *hujson.Array:
		for _, e := range v.Elements {
			parts = append(parts, inlineText(e.Value, member, text))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case *hujson.Object:
		for _, m := range v.Members {
			parts = append(parts, member(nameOf(m))+inlineText(m.Value.Value, member, text))
		}
		if len(parts) == 0 {
			return "{}"
		}
		return "{ " + strings.Join(parts, ", ") + " }"
	}
	if v.Kind() == '"' {
		return text(textOf(v))
	}
	return string(packed(v))
}
