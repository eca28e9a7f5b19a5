// Package lookalike finds the known names that a new name could be mistaken for.
//
// An [Index] holds server names, namespaces and protected brands; [Words] holds flat words, such as
// publisher ids and tool names. A [Match] is about spelling alone. It does not show bad intent, and a
// name without one may still mislead by its meaning.
package lookalike

import (
	"cmp"
	"fmt"
	"slices"
)

// Level says how much a match weighs.
type Level string

const (
	Lookalike Level = "lookalike" // a person should look before the name is used
	Notice    Level = "notice"    // worth showing, but common among honest names
)

// Technique says how one name resembles another.
type Technique string

const (
	Edit        Technique = "edit"         // letters added, dropped, replaced or swapped
	Confusable  Technique = "confusable"   // characters that look alike, or cannot be seen
	Delimiter   Technique = "delimiter"    // the same letters, divided differently
	Reorder     Technique = "reorder"      // the same words in another order
	Affix       Technique = "affix"        // a word such as "official", added or exchanged
	OtherRoot   Technique = "other-root"   // a known owner's label in another's namespace
	SameProduct Technique = "same-product" // the same product or word, generic words aside
	SameOwner   Technique = "same-owner"   // another namespace under the same domain
	Brand       Technique = "brand"        // a protected name, or a known owner's label as a product
)

// A Match is one known name that the checked name resembles.
type Match struct {
	// Name is the known name, as it was added.
	Name      string    `json:"name"`
	Level     Level     `json:"level"`
	Technique Technique `json:"technique"`
	// Distance counts the edits between the parts that resemble each other.
	Distance int `json:"distance"`
	// Message says how they do. It is printable ASCII, whatever the names hold.
	Message string `json:"message"`
}

// maxMatches bounds an answer, since thousands of servers may share a product name.
const maxMatches = 20

// A likeness is the verdict on two terms. The zero value means that they are unlike.
type likeness struct {
	level     Level
	technique Technique
	distance  int
}

// A hit is a match that is not yet put into words: most are cut before anyone reads them.
type hit struct {
	likeness
	name        string
	part        string // what ours is, such as "product", "namespace label" or "word"
	ours, known string
}

var explanations = map[Technique]string{
	Edit:        "could be a misspelling of",
	Confusable:  "has characters that make it look like",
	Delimiter:   "differs only in delimiters from",
	Reorder:     "reorders the words of",
	Affix:       "differs only by an affix from",
	OtherRoot:   "repeats, under another root, the owner's label",
	SameProduct: "is, generic words aside, the same as",
	SameOwner:   "is under the same domain as",
	Brand:       "uses the name",
}

func (h hit) match() Match {
	how := explanations[h.technique]
	if h.technique == SameProduct && h.distance == 0 {
		how = "is the same as"
	}
	return Match{
		Name: h.name, Level: h.level, Technique: h.technique, Distance: h.distance,
		Message: fmt.Sprintf("the %s %+q %s %+q", h.part, h.ours, how, h.known),
	}
}

// rank keeps the best hit for each known name, and of those the best maxMatches. The order is total,
// so the answer does not depend on the order in which the hits were found.
func rank(hits []hit) []Match {
	slices.SortFunc(hits, func(a, b hit) int {
		// "lookalike" sorts before "notice".
		if c := cmp.Or(cmp.Compare(a.level, b.level), cmp.Compare(a.distance, b.distance), cmp.Compare(a.name, b.name)); c != 0 {
			return c
		}
		return cmp.Or(cmp.Compare(a.technique, b.technique), cmp.Compare(a.part, b.part),
			cmp.Compare(a.ours, b.ours), cmp.Compare(a.known, b.known))
	})
	matches := []Match{}
	for _, h := range hits {
		if len(matches) == maxMatches {
			break
		}
		if !slices.ContainsFunc(matches, func(m Match) bool { return m.Name == h.name }) {
			matches = append(matches, h.match())
		}
	}
	return matches
}
