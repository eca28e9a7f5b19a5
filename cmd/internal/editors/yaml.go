package editors

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing/lazy"
)

// agentServers is the member of an agent's front matter that has its servers. Claude Code takes a list there, whose
// items each define one server or name one that is defined elsewhere. The tree has the definitions as an object.
const agentServers = "mcpServers"

// A yamlMember is a key of a mapping that has each key on its own line.
type yamlMember struct {
	key, value *yaml.Node
	offset     int
}

type yamlDocument struct {
	file *File
	// text ends where the YAML ends, which in an agent's file is before the prompt.
	text []byte
	// members has the members by their paths, and last has the last member of each mapping.
	members, last map[string]yamlMember
	// values counts the values that were read. Aliases can make that many more than the text has.
	values int
}

func readYAML(f *File) (*hujson.Object, document, error) { return readYAMLUntil(f, len(f.text)) }

var (
	// frontMatter takes the rest of the file if no line ends it, because editors differ in what else may end it.
	frontMatter = lazy.Regexp(`(?s)\A\s*---[^\r\n]*[\r\n](|.*?[\r\n]|.*)(?:---[ \t]*(?:[\r\n]|\z)|\z)`)
	// mayNameServers also matches the escapes by which a key could be spelled in another way.
	mayNameServers = lazy.Regexp(`(?i)mcp_?servers|\\[xu\r\n]`)
)

func readFrontMatter(f *File) (*hujson.Object, document, error) {
	end := 0
	if match := frontMatter().FindSubmatchIndex(f.text); match != nil {
		end = match[3]
	}
	root, d, err := readYAMLUntil(f, end)
	// Many agents have a description that is not valid YAML, and editors put up with that.
	if end == 0 || err != nil && !mayNameServers().Match(f.text[:end]) {
		return &hujson.Object{}, noFrontMatter{}, nil
	}
	return root, d, err
}

type noFrontMatter struct{}

func (noFrontMatter) edit(difference) ([]textEdit, error) {
	return nil, fmt.Errorf("it has no valid YAML between two lines of %q", "---")
}

// otherLineEnd matches what the parser counts as the end of a line, and some editors do not.
var otherLineEnd = lazy.Regexp(`\r[^\n]|[\x{85}\x{2028}\x{2029}]`)

func readYAMLUntil(f *File, end int) (*hujson.Object, document, error) {
	d := &yamlDocument{file: f, text: f.text[:end], members: map[string]yamlMember{}, last: map[string]yamlMember{}}
	if end > maxDocumentBytes {
		return nil, nil, f.errorf(0, "it is larger than the limit of %d bytes", maxDocumentBytes)
	}
	if at := otherLineEnd().FindIndex(d.text); at != nil {
		return nil, nil, f.errorf(at[0], unusualLineEnd)
	}
	var top yaml.Node
	if err := yaml.Unmarshal(d.text, &top); err != nil {
		// The parser's message could quote a secret.
		line := 1
		_, _ = fmt.Sscanf(err.Error(), "yaml: line %d", &line)
		return nil, nil, &SyntaxError{f.Place, line, "not valid YAML: look for a tab, a no-break space, " +
			"a wrong indent, or a value with a colon that needs quotes"}
	}
	if len(top.Content) == 0 || top.Content[0].ShortTag() == "!!null" {
		return &hujson.Object{}, d, nil
	}
	value, err := d.value(top.Content[0], nil, true)
	if root := objectOf(value).Object; root != nil || err != nil {
		return root, d, err
	}
	return nil, nil, f.errorf(0, "want a YAML mapping")
}

// offset returns where a node starts. Inside a long line it returns the start of the line, which no edit relies on.
func (d *yamlDocument) offset(n *yaml.Node) int {
	at := d.file.lineStarts[min(n.Line, len(d.file.lineStarts))-1]
	if n.Column > 4*maxDocumentDepth {
		return at
	}
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(d.text[at:])
		at += size
	}
	return at
}

// value converts a node. editable says that every mapping above it has each key on its own line.
func (d *yamlDocument) value(n *yaml.Node, path keyPath, editable bool) (hujson.ValueTrimmed, error) {
	d.values += 1 + len(n.Value)/64
	if d.values > maxValues || len(path) > maxDocumentDepth {
		return nil, d.file.errorf(d.offset(n), "it is past the limit of %d values or %d levels",
			maxValues, maxDocumentDepth)
	}
	editable = editable && n.Style&yaml.FlowStyle == 0
	switch n.Kind {
	case yaml.AliasNode:
		return d.value(n.Alias, path, false)
	case yaml.MappingNode:
		mapping := &hujson.Object{}
		return mapping, d.addMembers(mapping, n, path, editable)
	case yaml.SequenceNode:
		return d.sequence(n, path, editable)
	}
	switch n.ShortTag() {
	case "!!null":
		return hujson.Literal("null"), nil
	case "!!bool":
		return hujson.Bool(strings.EqualFold(n.Value, "true")), nil
	case "!!int", "!!float":
		if number := hujson.Literal(n.Value); number.Kind() == '0' && number.IsValid() {
			return number, nil
		}
	}
	return hujson.String(n.Value), nil
}

func (d *yamlDocument) sequence(n *yaml.Node, path keyPath, editable bool) (hujson.ValueTrimmed, error) {
	list, servers := &hujson.Array{}, &hujson.Object{}
	for i, item := range n.Content {
		if isAgentServers(path) && item.Kind == yaml.AliasNode {
			item, editable = item.Alias, false
		}
		if isAgentServers(path) && item.Kind == yaml.MappingNode {
			if err := d.addMembers(servers, item, path, editable && item.Style&yaml.FlowStyle == 0); err != nil {
				return nil, err
			}
			continue
		}
		value, err := d.value(item, path.with(strconv.Itoa(i)), false)
		if err != nil {
			return nil, err
		}
		list.Elements = append(list.Elements, hujson.Value{Value: value})
	}
	if isAgentServers(path) {
		return servers, nil
	}
	return list, nil
}

func isAgentServers(path keyPath) bool { return len(path) == 1 && path[0] == agentServers }

func (d *yamlDocument) addMembers(to *hujson.Object, n *yaml.Node, path keyPath, editable bool) error {
	for i := 0; i+1 < len(n.Content); i += 2 {
		m := yamlMember{n.Content[i], n.Content[i+1], d.offset(n.Content[i])}
		if m.key.Kind != yaml.ScalarNode || m.key.ShortTag() == "!!merge" || m.key.ShortTag() == "!!binary" {
			return d.file.errorf(m.offset, "editors read such a key in different ways; write its members out")
		}
		value, err := d.value(m.value, path.with(m.key.Value), editable)
		if err != nil {
			return err
		}
		to.Members = append(to.Members, newMember(m.key.Value, m.offset, value))
		if editable {
			d.members[path.with(m.key.Value).id()], d.last[path.id()] = m, m
		}
	}
	return nil
}

func (m yamlMember) indent() string { return strings.Repeat(" ", m.key.Column-1) }

// end returns the start of the line after a member's value.
func (d *yamlDocument) end(m yamlMember) int {
	end := nextLine(d.text, m.offset)
	for at := end; at < len(d.text); at = nextLine(d.text, at) {
		line := bytes.TrimRight(d.text[at:nextLine(d.text, at)], " \t\r\n")
		content := bytes.TrimLeft(line, " ")
		column := len(line) - len(content) + 1
		switch isItem := bytes.HasPrefix(content, []byte("- ")) || string(content) == "-"; {
		case len(content) == 0 || content[0] == '#':
		case column > m.key.Column || column == m.key.Column && (isItem || content[0] == ']' || content[0] == '}'):
			end = nextLine(d.text, at)
		default:
			return end
		}
	}
	return end
}

func (d *yamlDocument) edit(change difference) ([]textEdit, error) {
	path := change.path
	if m, ok := d.members[path.id()]; ok {
		// A mapping that loses its last member has to be written as {}.
		if change.now != nil || len(path) == 1 || isAgentServers(path.parent()) || !change.emptiesParent() {
			return d.replace(m, path, change.now)
		}
	} else if change.was == nil {
		if e, ok := d.add(path, change.now); ok {
			return []textEdit{e}, nil
		}
	}
	for path = path.parent(); len(path) > 0; path = path.parent() {
		if m, ok := d.members[path.id()]; ok {
			return d.replace(m, path, change.valueAt(len(path)))
		}
	}
	return nil, errLayout
}

// add puts a member after its siblings, if those each have their own line.
func (d *yamlDocument) add(path keyPath, value hujson.ValueTrimmed) (textEdit, bool) {
	at, text := len(d.text), ""
	list := d.members[path.parent().id()]
	switch sibling, ok := d.last[path.parent().id()]; {
	case list.value != nil && list.value.Kind == yaml.SequenceNode && list.value.Style&yaml.FlowStyle == 0:
		at, text = d.end(list), d.item(strings.Repeat(" ", list.value.Column-1), path, value)
	case ok:
		at, text = d.end(sibling), sibling.indent()+d.member(sibling.indent(), path, value)
	case len(path) == 1:
		text = d.member("", path, value)
	}
	return textEdit{start: at, end: at, text: text, depth: len(path)}, text != ""
}

// replace writes a member again, or removes it if value is nil. The comments in it move to lines of their own.
func (d *yamlDocument) replace(m yamlMember, path keyPath, value hujson.ValueTrimmed) ([]textEdit, error) {
	// The tree lacks the items that only name a server.
	if isAgentServers(path) && m.value.Kind == yaml.SequenceNode && len(m.value.Content) > 0 && value != nil {
		return nil, errLayout
	}
	start, end := lineStart(d.text, m.offset), d.end(m)
	var comments []string
	for _, comment := range append(commentsIn(m.key), commentsIn(m.value)...) {
		if comment != "" && bytes.Contains(d.text[start:end], []byte(comment)) {
			comments = append(comments, comment)
		}
	}
	text := commentLines(m.indent(), comments)
	if value != nil {
		text += string(d.text[start:m.offset]) + d.member(m.indent(), path, value)
	}
	return []textEdit{{start: start, end: end, text: text}}, nil
}

func commentsIn(n *yaml.Node) []string {
	comments := strings.Split(n.HeadComment+"\n"+n.LineComment, "\n")
	for _, child := range n.Content {
		comments = append(comments, commentsIn(child)...)
	}
	return append(comments, strings.Split(n.FootComment, "\n")...)
}

// member writes a key and its value, without the indent of the first line.
func (d *yamlDocument) member(indent string, path keyPath, value hujson.ValueTrimmed) string {
	members := objectOf(value).members()
	if len(members) == 0 {
		key := func(name string) string { return yamlString(name) + ": " }
		return key(path.last()) + inlineText(value, key, yamlString) + "\n"
	}
	var text strings.Builder
	text.WriteString(yamlString(path.last()) + ":\n")
	indent += "  "
	for _, m := range members {
		if isAgentServers(path) && d.file.Editor == ClaudeCode {
			text.WriteString(d.item(indent, path.with(nameOf(m)), m.Value.Value))
		} else {
			text.WriteString(indent + d.member(indent, path.with(nameOf(m)), m.Value.Value))
		}
	}
	return text.String()
}

// item writes a server as an item of an agent's list.
func (d *yamlDocument) item(indent string, path keyPath, value hujson.ValueTrimmed) string {
	return indent + "- " + d.member(indent+"  ", path, value)
}

var plainString = lazy.Regexp(`^[A-Za-z][\w./-]*$`)

func yamlString(text string) string {
	if plainString().MatchString(text) && !hasWord("y n yes no on off true false null", strings.ToLower(text)) {
		return text
	}
	return quote(text)
}
