package editors

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/lazy"
)

// maxBrackets bounds the recursion of the TOML parser, which has no limit of its own.
const maxBrackets = 100_000

// A statement is a table's header, or a key with its value.
type statement struct {
	// path is the whole path, and table is the part of it that the header above gives.
	path, table keyPath
	// start is the start of the first line, and end is the end of the value, before any comment.
	start, valueStart, end int
	// comments are those inside the value, and comment is the one after it.
	comments []string
	comment  string
}

type tomlDocument struct {
	file *File
	// values and headers have the statements of each kind, by their paths.
	values, headers map[string]*statement
	// below has the statements at or below each path.
	below map[string][]*statement
	// last has, for each table, the statement after which a key can be added to it.
	last map[string]*statement
	// tables has the tables of the tree. For a list of tables, it has the latest.
	tables map[string]*hujson.Object
	lists  map[string]*hujson.Array
}

func readTOML(f *File) (*hujson.Object, document, error) {
	brackets := bytes.Count(f.text, []byte("[")) + bytes.Count(f.text, []byte("{"))
	if len(f.text) > maxDocumentBytes || brackets > maxBrackets {
		return nil, nil, f.errorf(0, "it is past the limit of %d bytes or %d brackets", maxDocumentBytes, maxBrackets)
	}
	root := &hujson.Object{}
	d := &tomlDocument{
		file: f, values: map[string]*statement{}, below: map[string][]*statement{}, last: map[string]*statement{},
		tables: map[string]*hujson.Object{keyPath{}.id(): root}, lists: map[string]*hujson.Array{},
		headers: map[string]*statement{},
	}
	parser := unstable.Parser{KeepComments: true}
	parser.Reset(f.text)
	var table keyPath
	// The parser does not say where a value ends, so that is found from the start of whatever follows.
	previous := &statement{}
	endPrevious := func(next int) {
		if previous != nil {
			previous.end, previous = len(bytes.TrimRight(f.text[:next], " \t\r\n")), nil
		}
	}
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind == unstable.Comment {
			endPrevious(int(node.Raw.Offset))
			continue
		}
		s, err := d.read(node, table)
		if err != nil {
			return nil, nil, err
		}
		endPrevious(s.start)
		table, previous = s.table, s
		if after := node.Next(); after.Valid() {
			s.comment = string(after.Data)
			endPrevious(int(after.Raw.Offset))
		}
	}
	endPrevious(len(f.text))
	if err := parser.Error(); err != nil {
		// The parser's message could quote a secret.
		at := len(f.text)
		if cause, ok := errors.AsType[*unstable.ParserError](err); ok && len(cause.Highlight) > 0 {
			at = cap(f.text) - cap(cause.Highlight)
		}
		return nil, nil, f.errorf(at, "not valid TOML: look for a missing quote, comma or bracket, "+
			"a no-break space, or a backslash in double quotes")
	}
	return root, d, nil
}

// keyOf returns the parts of a node's key, and where the key starts and ends.
func keyOf(node *unstable.Node) (key keyPath, start, end int) {
	for parts := node.Key(); parts.Next(); {
		part := parts.Node()
		if key == nil {
			start = int(part.Raw.Offset)
		}
		key, end = append(key, string(part.Data)), int(part.Raw.Offset+part.Raw.Length)
	}
	return key, start, end
}

// read adds a header or a key to the tree and to the indexes.
func (d *tomlDocument) read(node *unstable.Node, table keyPath) (s *statement, err error) {
	key, start, end := keyOf(node)
	text := d.file.text
	s = &statement{path: key, table: key, start: lineStart(text, start)}
	if node.Kind == unstable.KeyValue {
		s.path, s.table = slices.Concat(table, key), table
		s.valueStart = len(text) - len(bytes.TrimLeft(text[end:], " \t="))
		err = d.addValue(s, s.path, node.Value(), start)
		d.values[s.path.id()] = s
	} else {
		err = d.addHeader(s, node.Kind == unstable.ArrayTable)
		d.headers[s.path.id()] = s
	}
	if err != nil {
		return nil, err
	}
	for n := range len(s.path) + 1 {
		id := s.path[:n].id()
		d.below[id] = append(d.below[id], s)
		if n >= len(s.table) {
			d.last[id] = s
		}
	}
	return s, nil
}

func (d *tomlDocument) twice(path keyPath, at int) error {
	return d.file.errorf(at, "%.80q appears twice; keep one of the two", path.last())
}

func (d *tomlDocument) addHeader(s *statement, isList bool) error {
	parent, err := d.table(s.path[:len(s.path)-1], s.start)
	id := s.path.id()
	switch {
	case err != nil:
		return err
	case !isList && d.last[id] != nil && !d.isInList(s.path):
		return d.twice(s.path, s.start)
	case !isList:
		_, err := d.table(s.path, s.start)
		return err
	case d.lists[id] == nil:
		d.lists[id] = &hujson.Array{}
		parent.Members = append(parent.Members, newMember(s.path.last(), s.start, d.lists[id]))
	}
	d.tables[id] = &hujson.Object{}
	d.lists[id].Elements = append(d.lists[id].Elements, hujson.Value{Value: d.tables[id]})
	return nil
}

// isInList reports whether a path leads into a list of tables, where paths repeat. No server is kept in one.
func (d *tomlDocument) isInList(path keyPath) bool {
	for n := range len(path) {
		if d.lists[path[:n].id()] != nil {
			return true
		}
	}
	return false
}

// table returns the table at a path, and adds it to the tree if it is new.
func (d *tomlDocument) table(path keyPath, at int) (*hujson.Object, error) {
	if len(path) > maxDocumentDepth {
		return nil, d.file.errorf(at, "the nesting is deeper than the limit of %d", maxDocumentDepth)
	}
	id := path.id()
	if d.values[id] != nil && !d.isInList(path) {
		return nil, d.twice(path, at)
	}
	if d.tables[id] == nil {
		parent, err := d.table(path.parent(), at)
		if err != nil {
			return nil, err
		}
		d.tables[id] = &hujson.Object{}
		parent.Members = append(parent.Members, newMember(path.last(), at, d.tables[id]))
	}
	return d.tables[id], nil
}

func (d *tomlDocument) addValue(s *statement, path keyPath, node *unstable.Node, at int) error {
	parent, err := d.table(path.parent(), at)
	if err != nil {
		return err
	}
	if d.below[path.id()] != nil && !d.isInList(path) {
		return d.twice(path, at)
	}
	value, err := d.value(s, node, len(path))
	parent.Members = append(parent.Members, newMember(path.last(), at, value))
	return err
}

func (d *tomlDocument) value(s *statement, node *unstable.Node, depth int) (hujson.ValueTrimmed, error) {
	if depth > maxDocumentDepth {
		return nil, d.file.errorf(s.start, "the nesting is deeper than the limit of %d", maxDocumentDepth)
	}
	switch node.Kind {
	case unstable.Array:
		list := &hujson.Array{}
		for items := node.Children(); items.Next(); {
			if items.Node().Kind == unstable.Comment {
				s.comments = append(s.comments, string(items.Node().Data))
				for more := items.Node().Children(); more.Next(); {
					s.comments = append(s.comments, string(more.Node().Data))
				}
				continue
			}
			item, err := d.value(s, items.Node(), depth+1)
			if err != nil {
				return nil, err
			}
			list.Elements = append(list.Elements, hujson.Value{Value: item})
		}
		return list, nil
	case unstable.InlineTable:
		return d.inlineTable(s, node, depth)
	case unstable.String, unstable.LocalDate, unstable.LocalTime, unstable.LocalDateTime, unstable.DateTime:
		return hujson.String(string(node.Data)), nil
	}
	if literal := hujson.Literal(bytes.Clone(node.Data)); literal.IsValid() {
		return literal, nil
	}
	return hujson.String(string(node.Data)), nil
}

func (d *tomlDocument) inlineTable(s *statement, node *unstable.Node, depth int) (hujson.ValueTrimmed, error) {
	table := &hujson.Object{}
	inner := &tomlDocument{file: d.file, tables: map[string]*hujson.Object{keyPath{}.id(): table}}
	for members := node.Children(); members.Next(); {
		key, at, _ := keyOf(members.Node())
		parent, err := inner.table(key.parent(), at)
		if err != nil {
			return nil, err
		}
		value, err := d.value(s, members.Node().Value(), depth+len(key))
		if err != nil {
			return nil, err
		}
		parent.Members = append(parent.Members, newMember(key.last(), at, value))
	}
	return table, nil
}

func (d *tomlDocument) edit(change difference) (edits []textEdit, _ error) {
	text := d.file.text
	for n := 1; n <= len(change.path); n++ {
		s := d.values[change.path[:n].id()]
		if s == nil {
			continue
		}
		if value := change.valueAt(n); value != nil {
			line := commentLines(s.indent(text), s.comments) + string(text[s.start:s.valueStart]) + tomlValue(value)
			return []textEdit{{start: s.start, end: s.end, text: line}}, nil
		}
	}
	for _, s := range d.below[change.path.id()] {
		kept := s.comments
		if s.comment != "" {
			kept = append(slices.Clip(kept), s.comment)
		}
		lines := commentLines(s.indent(text), kept)
		edits = append(edits, textEdit{start: s.start, end: nextLine(text, s.end), text: lines})
	}
	if change.now != nil {
		edits = append(edits, d.add(change.path, change.now))
	}
	// A table that loses its last member must stay. For Codex, a missing allowlist allows every server.
	if parent := change.path.parent(); len(parent) > 0 && d.headers[parent.id()] == nil &&
		change.emptiesParent() && d.below[parent.id()][0].isAtOrBelow(change.path) {
		edits = append(edits, d.add(parent, &hujson.Object{}))
	}
	return edits, nil
}

func (s *statement) isAtOrBelow(path keyPath) bool {
	return len(s.path) >= len(path) && slices.Equal(s.path[:len(path)], path)
}

func (s *statement) indent(text []byte) string {
	line := text[s.start:]
	return string(line[:len(line)-len(bytes.TrimLeft(line, " \t"))])
}

// add puts a server into a table of its own at the end of the file, and any other member after its siblings.
func (d *tomlDocument) add(path keyPath, value hujson.ValueTrimmed) textEdit {
	text := d.file.text
	sibling := d.last[path.parent().id()]
	if table := objectOf(value); table.Object != nil && len(path) <= 2 {
		tables := tomlTables(path, table)
		if len(text) == 0 {
			tables = tables[1:]
		}
		return textEdit{start: len(text), end: len(text), text: tables}
	}
	if sibling == nil {
		table := object{Object: &hujson.Object{Members: []hujson.ObjectMember{newMember(path.last(), 0, value)}}}
		return textEdit{start: len(text), end: len(text), text: tomlTables(path.parent(), table)}
	}
	at := nextLine(text, sibling.end)
	line := sibling.indent(text) + tomlKey(path[len(sibling.table):]...) + " = " + tomlValue(value) + "\n"
	return textEdit{start: at, end: at, text: line, depth: len(path)}
}

// tomlTables writes a table with its header. A shallow table that holds only tables needs no header of its own.
func tomlTables(path keyPath, table object) string {
	var text strings.Builder
	isValue := func(m hujson.ObjectMember) bool { return m.Value.Value.Kind() != '{' }
	if len(path) <= 2 && len(table.Members) > 0 && !slices.ContainsFunc(table.Members, isValue) {
		for _, m := range table.Members {
			text.WriteString(tomlTables(path.with(nameOf(m)), objectOf(m.Value.Value)))
		}
		return text.String()
	}
	text.WriteString("\n[" + tomlKey(path...) + "]\n")
	for _, m := range table.Members {
		text.WriteString(tomlKey(nameOf(m)) + " = " + tomlValue(m.Value.Value) + "\n")
	}
	return text.String()
}

var bareKey = lazy.Regexp(`^[\w-]+$`)

func tomlKey(parts ...string) string {
	parts = slices.Clone(parts)
	for i, part := range parts {
		if !bareKey().MatchString(part) {
			parts[i] = quote(part)
		}
	}
	return strings.Join(parts, ".")
}

func tomlValue(v hujson.ValueTrimmed) string {
	return inlineText(v, func(name string) string { return tomlKey(name) + " = " }, quote)
}
