// Package diff shows a reviewer how two sets of definitions differ, field by field and word by word.
//
// [Definitions] compares and [Change.String] prints. A [Change] holds its publisher's text as it
// is, so whoever shows it in another way passes it through [Visible] first.
//
// Time and memory follow the size of the input. Past a bound a diff gets coarser, never shorter:
// all changed text is still in it.
package diff

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
)

// An Op says what happened to a definition or to a run of words.
type Op string

// A [Word] is never Changed: it is removed, and another is added.
const (
	Added   Op = "added"
	Removed Op = "removed"
	Changed Op = "changed"
)

// A Change is one definition that differs.
type Change struct {
	Op   Op            `json:"op"`
	Kind manifest.Kind `json:"kind"`
	Name string        `json:"name"`
	// Fields has every field of an added definition, and none of a removed one. It is never nil.
	Fields []Field `json:"fields"`
}

// A Field is one value that differs.
type Field struct {
	// Pointer is an RFC 6901 pointer into the new definition, or into the old one if New is absent.
	Pointer string `json:"pointer"`
	// Old and New have sorted keys and one spelling for each string and number. An absent one is nil.
	Old json.RawMessage `json:"old,omitzero"`
	New json.RawMessage `json:"new,omitzero"`
	// Words compares the text of two strings, or the JSON of two arrays of plain values.
	Words []Word `json:"words,omitempty"`
}

// A Word is a run of text. Without the added runs they spell the old text, and without the removed
// ones the new.
type Word struct {
	// Op is empty for an unchanged run.
	Op   Op     `json:"op,omitempty"`
	Text string `json:"text"`
}

// Definitions compares two sets of definitions, such as the [manifest.Manifest.Parts] of two
// releases. The result is in a manifest's order, and never nil.
//
// Definitions pair by kind and name. Among the variants of a name equal ones cancel, the rest pair
// with the most similar, and leftovers are added or removed. Server documents pair whatever their names.
//
// Key order, string escapes and the spelling of numbers are no difference. Integers beyond 2^53
// are compared exactly, so two definitions with one digest can differ.
func Definitions(old, new []manifest.Definition) []Change {
	before, after := byIdentity(old), byIdentity(new)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.SortFunc(ids, identity.compare)

	changes := []Change{}
	for _, id := range slices.Compact(ids) {
		for _, p := range pairVariants(before[id], after[id]) {
			c := Change{Op: Changed, Kind: id.kind, Name: p.new.name}
			switch {
			case p.new.value == nil:
				c.Op, c.Name, c.Fields = Removed, p.old.name, []Field{}
			case p.old.value == nil:
				c.Op, c.Fields = Added, fields(nil, p.new.value)
			default:
				c.Fields = fields(p.old.value, p.new.value)
			}
			changes = append(changes, c)
		}
	}
	return changes
}

// An identity is what two definitions share if one may be the other's successor.
type identity struct {
	kind manifest.Kind
	name string
}

var kindOrder = append([]manifest.Kind{manifest.KindServer, manifest.KindInstructions}, manifest.ListKinds()...)

func (a identity) compare(b identity) int {
	return cmp.Or(
		cmp.Compare(slices.Index(kindOrder, a.kind), slices.Index(kindOrder, b.kind)),
		cmp.Compare(a.kind, b.kind),
		cmp.Compare(a.name, b.name),
	)
}

func byIdentity(definitions []manifest.Definition) map[identity][]variant {
	groups := map[identity][]variant{}
	for _, d := range definitions {
		id := identity{d.Kind, d.Name}
		if d.Kind == manifest.KindServer {
			id.name = ""
		}
		groups[id] = append(groups[id], variant{d.Name, normalize(d.Raw)})
	}
	return groups
}
