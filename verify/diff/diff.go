// Package diff shows a reviewer how two sets of definitions differ, field by field and word by word. It is not
// supported API.
//
// [Definitions] compares and [Change.String] prints. A [Change] holds the publisher's text unescaped, so code that
// shows it in any other way must pass it through [Visible] first.
//
// Time and memory are proportional to the input. When a limit is reached the diff becomes less detailed, but it still
// contains all changed text.
package diff

import (
	"bytes"
	"cmp"
	"encoding/json"
	"hash/crc32"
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

// A Word is a run of text. The runs that are not added make up the old text, and those that are not removed make up the
// new text.
type Word struct {
	// Op is empty for an unchanged run.
	Op   Op     `json:"op,omitempty"`
	Text string `json:"text"`
}

// Definitions compares two sets of definitions, such as the [manifest.Manifest.Parts] of two releases. The result is in
// a manifest's order, and is never nil.
//
// Definitions are paired by kind and name, and server documents by kind alone. If a name has several variants, equal
// ones are ignored, the others are paired by similarity, and any that remain count as added or removed.
//
// Key order, string escapes and the spelling of numbers are ignored. Integers beyond 2^53 are compared exactly, so two
// definitions with the same digest can differ.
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

// An identity is what the old and the new version of a definition have in common.
type identity struct {
	kind manifest.Kind
	name string
}

var kindOrder = append(
	[]manifest.Kind{manifest.KindPermissions, manifest.KindServer, manifest.KindInstructions}, manifest.ListKinds()...)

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

// Manifests returns all that differs between two releases. If old is nil, everything is added.
func Manifests(old, new *manifest.Manifest) []Change {
	var parts []manifest.Definition
	var dynamic []manifest.Kind
	var code *manifest.Code
	if old != nil {
		parts, dynamic, code = old.Parts(), old.Contents().Dynamic, old.Contents().Code
	}
	changes := Definitions(parts, new.Parts())
	if now := new.Contents().Code; now.Digest() != code.Digest() {
		changes = append(changes, Definitions(summarize(code), summarize(now))...)
	}
	// A list that becomes dynamic is no longer checked. No definition shows that, so it is reported as a change to the
	// server.
	if now := new.Contents().Dynamic; !slices.Equal(dynamic, now) {
		field := Field{Pointer: "/dynamic", Old: lists(dynamic), New: lists(now)}
		changes = append(changes,
			Change{Op: Changed, Kind: manifest.KindServer, Name: string(new.Ref().Name), Fields: []Field{field}})
	}
	return changes
}

// summarize returns a definition that stands for a code lock, if there is one. Package codediff compares the details.
func summarize(code *manifest.Code) []manifest.Definition {
	if code == nil {
		return nil
	}
	raw, _ := json.Marshal(map[string]string{"lock": code.Summary(), "digest": code.Digest().String()})
	return []manifest.Definition{{Kind: manifest.KindCode, Raw: raw}}
}

func lists(kinds []manifest.Kind) json.RawMessage {
	names := []string{}
	for _, kind := range kinds {
		names = append(names, kind.List())
	}
	data, _ := json.Marshal(names)
	return data
}

// Listings returns the differences in what a model reads. From the server's handshake it compares only the
// instructions, because serverInfo changes with every build.
func Listings(old, new manifest.Listing) []Change {
	return Definitions(append(old.Instructions(), old.Definitions...), append(new.Instructions(), new.Definitions...))
}

const (
	// maxCandidates limits the comparisons for one variant. If both sides have more variants than this, they are paired
	// in sorted order.
	maxCandidates = 32
	// sketchSize bounds the cost of one comparison.
	sketchSize = 512
)

type variant struct {
	name  string
	value value
}

// A pair has a zero variant on the side where it is absent.
type pair struct{ old, new variant }

func pairVariants(old, new []variant) []pair {
	old, new = withoutEqual(old, new)
	partners := partnersOf(old, new)
	var pairs []pair
	taken := make([]bool, len(new))
	for i, v := range old {
		p := pair{old: v}
		if j, ok := partners[i]; ok {
			p.new, taken[j] = new[j], true
		}
		pairs = append(pairs, p)
	}
	for j, v := range new {
		if !taken[j] {
			pairs = append(pairs, pair{new: v})
		}
	}
	return pairs
}

// withoutEqual removes the variants that both lists have. It sorts the lists, so the result does not depend on their
// order.
func withoutEqual(old, new []variant) (onlyOld, onlyNew []variant) {
	byValue := func(a, b variant) int { return bytes.Compare(a.value, b.value) }
	slices.SortFunc(old, byValue)
	slices.SortFunc(new, byValue)
	for len(old) > 0 && len(new) > 0 {
		switch order := byValue(old[0], new[0]); {
		case order < 0:
			onlyOld, old = append(onlyOld, old[0]), old[1:]
		case order > 0:
			onlyNew, new = append(onlyNew, new[0]), new[1:]
		default:
			old, new = old[1:], new[1:]
		}
	}
	return append(onlyOld, old...), append(onlyNew, new...)
}

// partnersOf maps indexes of old to indexes of new, the most similar first.
func partnersOf(old, new []variant) map[int]int {
	partners := map[int]int{}
	if n := min(len(old), len(new)); n == 0 || n > maxCandidates || len(old)+len(new) == 2 {
		for i := range n {
			partners[i] = i
		}
		return partners
	}
	type candidate struct {
		old, new int
		score    float64
	}
	var candidates []candidate
	newSketches := sketches(new)
	for i, a := range sketches(old) {
		for j, b := range newSketches {
			candidates = append(candidates, candidate{i, j, similarity(a, b)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.score, a.score) })
	taken := make([]bool, len(new))
	for _, c := range candidates {
		if _, paired := partners[c.old]; !paired && !taken[c.new] {
			partners[c.old], taken[c.new] = c.new, true
		}
	}
	return partners
}

// sketches returns the smallest hashes of each variant's words, which are an unbiased sample of its text.
func sketches(variants []variant) [][]uint32 {
	var all [][]uint32
	for _, v := range variants {
		var hashes []uint32
		for word := range bytes.FieldsFuncSeq(v.value, func(r rune) bool { return r == ' ' || r == '"' }) {
			hashes = append(hashes, crc32.ChecksumIEEE(word))
		}
		slices.Sort(hashes)
		hashes = slices.Compact(hashes)
		all = append(all, slices.Clone(hashes[:min(len(hashes), sketchSize)]))
	}
	return all
}

// similarity is the Jaccard index of two sorted sets.
func similarity(a, b []uint32) float64 {
	shared := 0
	for i, j := 0, 0; i < len(a) && j < len(b); {
		switch {
		case a[i] < b[j]:
			i++
		case a[i] > b[j]:
			j++
		default:
			shared, i, j = shared+1, i+1, j+1
		}
	}
	return float64(shared) / float64(max(1, len(a)+len(b)-shared))
}
