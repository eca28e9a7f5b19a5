package paint

import (
	"bytes"
	"html/template"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

const (
	// maxDepth bounds the indentation. What lies deeper is shown as its JSON.
	maxDepth = 24
	// A value of up to shortBytes shares a line with its neighbours.
	shortBytes = 32
)

// A Node is one member or item of a definition.
type Node struct {
	Key, Value template.HTML
	Children   []Node
	Findings   []scan.Finding
	// Literal means that Value is JSON, and not the text of a string.
	Literal, Short bool
	// Inline means that all children are short, and share the key's line.
	Inline bool
	// Claim marks annotations, which nobody has checked.
	Claim bool
}

// tree shows every member, in the server's order.
func (p *painter) tree(raw []byte, findings []scan.Finding) Node {
	return p.node(jsontext.NewDecoder(bytes.NewBuffer(raw)), raw, findings, 0)
}

// node reads one value. The findings' pointers start at that value.
func (p *painter) node(dec *jsontext.Decoder, raw []byte, findings []scan.Finding, depth int) (n Node) {
	p.marks++
	kind := dec.PeekKind()
	if kind != '{' && kind != '[' || depth == maxDepth || p.marks > maxMarks || isFlat(raw[dec.InputOffset():]) {
		value, _ := dec.ReadValue()
		text, literal := spell(value)
		short := len(text) <= shortBytes && len(findings) == 0 && !strings.Contains(text, "\n")
		return Node{Value: p.words([]diff.Word{{Text: text}}, findings), Findings: findings, Literal: literal, Short: short}
	}
	_, _ = dec.ReadToken()
	n.Findings = slices.DeleteFunc(slices.Clone(findings), func(f scan.Finding) bool { return f.Pointer != "" })
	// A manifest has been parsed before it gets here, and an error would end the loop with the kind 0.
	for i := 0; !slices.Contains([]jsontext.Kind{'}', ']', 0}, dec.PeekKind()); i++ {
		key := strconv.Itoa(i)
		if kind == '{' {
			token, _ := dec.ReadToken()
			key = token.String()
		}
		child := p.node(dec, raw, below(findings, string(jsontext.Pointer("").AppendToken(key))), depth+1)
		child.Key, child.Claim = p.paint(key, nil), depth == 0 && key == "annotations"
		child.Short = child.Short && (depth > 0 || key != "description")
		n.Children = append(n.Children, child)
	}
	_, _ = dec.ReadToken()
	n.Inline = len(n.Findings) == 0 && !slices.ContainsFunc(n.Children, func(child Node) bool { return !child.Short })
	return n
}

// isFlat reports whether the container that comes next is empty, or a list with nothing nested in it.
// It only chooses a layout: either way all of the value is shown.
func isFlat(rest []byte) bool {
	rest = bytes.TrimLeft(rest, ":,")
	if bytes.HasPrefix(rest, []byte("{}")) {
		return true
	}
	end := bytes.IndexAny(rest[1:], `[]{\`)
	return rest[0] == '[' && end >= 0 && rest[1+end] == ']'
}

// below returns the findings at or under a pointer, with their pointers made to start there.
func below(findings []scan.Finding, pointer string) (under []scan.Finding) {
	for _, f := range findings {
		if rest, ok := strings.CutPrefix(f.Pointer, pointer); ok && (rest == "" || rest[0] == '/') {
			f.Pointer = rest
			under = append(under, f)
		}
	}
	return under
}

// spell returns what a string says, or else the JSON with no escape that it can do without.
func spell(value jsontext.Value) (text string, literal bool) {
	if unquoted, err := jsontext.AppendUnquote(nil, value); err == nil && len(unquoted) > 0 {
		return string(unquoted), false
	}
	value = value.Clone()
	// On an error the value stays as it was.
	_ = value.Format(jsontext.PreserveRawStrings(false), jsontext.SpaceAfterComma(true))
	return string(value), true
}
