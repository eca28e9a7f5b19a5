package paint

import (
	"bytes"
	"html/template"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// A Card shows all variants of one definition, and how they differ from the previous release.
type Card struct {
	Kind   manifest.Kind
	Name   template.HTML
	Anchor string
	// Op is empty if nothing differs.
	Op diff.Op
	// Changes is empty for a definition that was added.
	Changes  []Change
	Variants []Variant
	Flagged  bool
	// Unfold says that a flagged finding is in text that Changes does not show.
	Unfold bool
}

// A Variant is one signed definition.
type Variant struct {
	Digest manifest.Digest
	// Raw is the address of its bytes.
	Raw  string
	Tree Node
}

// A Change is a variant that differs.
type Change struct {
	Op     diff.Op
	Fields []Field
}

// A Field is a value that differs.
type Field struct {
	Pointer, Value template.HTML
	Findings       []scan.Finding
}

// Anchor returns the id of a name's card.
func Anchor(kind manifest.Kind, name string) string {
	if kind == manifest.KindServer {
		name = ""
	}
	return string(kind) + "-" + manifest.Sum([]byte(name)).Hex()
}

// Cards renders a release's parts, followed by the definitions that it has removed. The URL of a part's bytes is raw
// followed by "&part=" and its index.
func Cards(parts []manifest.Definition, changes []diff.Change, findings []scan.Finding, raw string) (cards []Card) {
	p, places := new(painter), map[string]int{}
	card := func(kind manifest.Kind, name string) *Card {
		anchor := Anchor(kind, name)
		if _, ok := places[anchor]; !ok {
			places[anchor], cards = len(cards),
				append(cards, Card{Kind: kind, Name: p.paint(name, nil), Anchor: anchor})
		}
		return &cards[places[anchor]]
	}
	findingsOf, changesOf := map[string][]scan.Finding{}, map[string][]diff.Change{}
	byVariant := map[string][]scan.Finding{}
	for _, f := range findings {
		anchor := Anchor(f.Kind, f.Name)
		variant := anchor + f.Definition.Hex()
		findingsOf[anchor], byVariant[variant] = append(findingsOf[anchor], f), append(byVariant[variant], f)
	}
	for i, d := range parts {
		c := card(d.Kind, d.Name)
		own := byVariant[c.Anchor+d.Digest.Hex()]
		c.Variants = append(c.Variants, Variant{d.Digest, raw + "&part=" + strconv.Itoa(i), p.tree(d.Raw, own)})
		c.Flagged = c.Flagged || slices.ContainsFunc(own, scan.Finding.Flagged)
	}
	for _, change := range changes {
		anchor := card(change.Kind, change.Name).Anchor
		changesOf[anchor] = append(changesOf[anchor], change)
	}
	for i := range cards {
		p.compare(&cards[i], changesOf[cards[i].Anchor], findingsOf[cards[i].Anchor])
	}
	return cards
}

func (p *painter) compare(c *Card, changes []diff.Change, findings []scan.Finding) {
	switch {
	case len(changes) == 0:
		return
	case len(changes) == len(c.Variants) &&
		!slices.ContainsFunc(changes, func(c diff.Change) bool { return c.Op != diff.Added }):
		c.Op = diff.Added
		return
	}
	c.Op = diff.Changed
	if len(c.Variants) == 0 {
		c.Op = diff.Removed
	}
	if len(c.Variants) > 1 {
		// A change does not say which variant it belongs to, so findings can only be shown in the full definitions.
		findings, c.Unfold = nil, c.Flagged
	}
	for _, change := range changes {
		shown := Change{Op: change.Op}
		for _, f := range change.Fields {
			var here []scan.Finding
			if f.New != nil {
				here = below(findings, f.Pointer)
				findings = slices.DeleteFunc(findings, func(other scan.Finding) bool {
					return below([]scan.Finding{other}, f.Pointer) != nil
				})
			}
			shown.Fields = append(shown.Fields, Field{p.paint(f.Pointer, nil), p.words(wordsOf(f), here), here})
		}
		c.Changes = append(c.Changes, shown)
	}
	c.Unfold = c.Unfold || slices.ContainsFunc(findings, scan.Finding.Flagged)
}

func wordsOf(f diff.Field) (words []diff.Word) {
	if f.Words != nil && (!isShortWord(f.Old) || !isShortWord(f.New)) {
		return f.Words
	}
	for i, value := range []jsontext.Value{jsontext.Value(f.Old), jsontext.Value(f.New)} {
		if value == nil {
			continue
		}
		text, _ := displayText(value)
		if f.Old != nil && f.New != nil && f.Words == nil {
			// With its quotes, "1" differs from 1.
			text = string(value)
		}
		words = append(words, diff.Word{Op: []diff.Op{diff.Removed, diff.Added}[i], Text: text})
	}
	return words
}

// isShortWord reports whether value is a short string without spaces, such as a version. A word-by-word diff of it
// would be unreadable.
func isShortWord(value []byte) bool {
	return len(value) > len(`""`) && len(value) <= shortBytes && value[0] == '"' && !bytes.ContainsAny(value, ` \`)
}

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
	// Claim marks the annotations, which are the publisher's unchecked claims.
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
		text, literal := displayText(value)
		short := len(text) <= shortBytes && len(findings) == 0 && !strings.Contains(text, "\n")
		return Node{Value: p.words([]diff.Word{{Text: text}}, findings), Findings: findings, Literal: literal,
			Short: short}
	}
	_, _ = dec.ReadToken()
	n.Findings = slices.DeleteFunc(slices.Clone(findings), func(f scan.Finding) bool { return f.Pointer != "" })
	// The manifest has already been parsed, so no error is expected. If one occurs, PeekKind returns 0 and the loop
	// ends.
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

// displayText returns the contents of a string. For any other value it returns the JSON without unnecessary escapes.
func displayText(value jsontext.Value) (text string, literal bool) {
	if unquoted, err := jsontext.AppendUnquote(nil, value); err == nil && len(unquoted) > 0 {
		return string(unquoted), false
	}
	value = value.Clone()
	// On an error the value stays as it was.
	_ = value.Format(jsontext.PreserveRawStrings(false), jsontext.SpaceAfterComma(true))
	return string(value), true
}
