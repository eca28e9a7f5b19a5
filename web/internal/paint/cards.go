package paint

import (
	"bytes"
	"html/template"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// A Card has all variants of one name, and how they differ from the release before.
type Card struct {
	Kind   manifest.Kind
	Name   template.HTML
	Anchor string
	// Op is empty if nothing differs.
	Op diff.Op
	// Changes is empty for a name that is new or gone.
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

// Raw returns the bytes that a variant's address names as its part, or nil.
func Raw(parts []manifest.Definition, part string) []byte {
	if i, err := strconv.Atoi(part); err == nil && i >= 0 && i < len(parts) {
		return parts[i].Raw
	}
	return nil
}

// Cards paints a release's parts, and then the names that it has lost. To raw it adds "&part=".
func Cards(parts []manifest.Definition, changes []diff.Change, findings []scan.Finding, raw string) (cards []Card) {
	p, places := new(painter), map[string]int{}
	card := func(kind manifest.Kind, name string) *Card {
		anchor := Anchor(kind, name)
		if _, ok := places[anchor]; !ok {
			places[anchor], cards = len(cards), append(cards, Card{Kind: kind, Name: p.paint(name, nil), Anchor: anchor})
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
	case len(c.Variants) == 0:
		c.Op = diff.Removed
		return
	case len(changes) == len(c.Variants) && !slices.ContainsFunc(changes, func(c diff.Change) bool { return c.Op != diff.Added }):
		c.Op = diff.Added
		return
	}
	c.Op = diff.Changed
	if len(c.Variants) > 1 {
		// A change does not say which variant it is of, so only the trees can place the findings.
		findings, c.Unfold = nil, c.Flagged
	}
	for _, change := range changes {
		shown := Change{Op: change.Op}
		for _, f := range change.Fields {
			var here []scan.Finding
			if f.New != nil {
				here = below(findings, f.Pointer)
				findings = slices.DeleteFunc(findings, func(other scan.Finding) bool { return below([]scan.Finding{other}, f.Pointer) != nil })
			}
			shown.Fields = append(shown.Fields, Field{p.paint(f.Pointer, nil), p.words(wordsOf(f), here), here})
		}
		c.Changes = append(c.Changes, shown)
	}
	c.Unfold = c.Unfold || slices.ContainsFunc(findings, scan.Finding.Flagged)
}

func wordsOf(f diff.Field) (words []diff.Word) {
	if f.Words != nil && (!isTerm(f.Old) || !isTerm(f.New)) {
		return f.Words
	}
	for i, value := range []jsontext.Value{jsontext.Value(f.Old), jsontext.Value(f.New)} {
		if value == nil {
			continue
		}
		text, _ := spell(value)
		if f.Old != nil && f.New != nil && f.Words == nil {
			// With its quotes, "1" differs from 1.
			text = string(value)
		}
		words = append(words, diff.Word{Op: []diff.Op{diff.Removed, diff.Added}[i], Text: text})
	}
	return words
}

// isTerm reports a short string without spaces, such as a version. In pieces it could not be read.
func isTerm(value []byte) bool {
	return len(value) > len(`""`) && len(value) <= shortBytes && value[0] == '"' && !bytes.ContainsAny(value, ` \`)
}
