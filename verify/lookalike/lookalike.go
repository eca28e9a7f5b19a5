// Package lookalike finds the known names that a new name could be mistaken for.
//
// An [Index] holds server names, namespaces and protected brands. [Words] holds single words, such as publisher ids and
// tool names. A [Match] is only about spelling. It does not show bad intent, and a name without a match may still
// mislead by its meaning.
package lookalike

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
)

// Level says how serious a match is.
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
	// Message explains the similarity. It is always printable ASCII.
	Message string `json:"message"`
}

// maxMatches bounds an answer, since thousands of servers may share a product name.
const maxMatches = 20

// A similarity is the result of comparing two terms. The zero value means that they are not similar.
type similarity struct {
	level     Level
	technique Technique
	distance  int
}

// A hit is a match whose message is not formatted yet, because most hits are dropped from the result.
type hit struct {
	similarity
	name        string
	part        string // what was checked, such as "product", "namespace label" or "word"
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
		if c := cmp.Or(cmp.Compare(a.level, b.level), cmp.Compare(a.distance, b.distance),
			cmp.Compare(a.name, b.name)); c != 0 {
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

// Words is an [Index] for single words, such as publisher ids and tool names. The zero value is empty. It is safe for
// concurrent use, and adding a word twice changes nothing.
type Words struct {
	// mu guards words and added.
	mu    sync.RWMutex
	words lexicon
	added []string // by term
}

// Add records a word.
func (w *Words) Add(word string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if id := w.words.intern(lowerASCII(word)); int(id) == len(w.added) {
		w.added = append(w.added, word)
	} else {
		w.added[id] = min(w.added[id], word)
	}
}

// Check returns the known words that word resembles, ordered and bounded as by [Index.Check].
// A word that is identical, ignoring case, is a [Notice] with the technique [SameProduct].
func (w *Words) Check(word string) []Match { return w.check(word, (*lexicon).candidates) }

func (w *Words) check(word string, find search) []Match {
	p := newProbe(lowerASCII(word))
	w.mu.RLock()
	defer w.mu.RUnlock()
	var hits []hit
	for id, like := range w.words.similarTerms(p, find) {
		hits = append(hits, hit{like.asLabel(), w.added[id], "word", p.text, w.words.terms[id].text})
	}
	matches := rank(hits)
	// An identical word is the only notice that callers act on, so lookalikes must not displace it.
	if id, ok := w.words.lookup(p); ok && matches[len(matches)-1].Level == Lookalike {
		matches[len(matches)-1] = hit{similarity{Notice, SameProduct, 0}, w.added[id], "word", p.text, p.text}.match()
	}
	return matches
}

// EncodedWords is a compact list of words with their search keys, for a set that is too large for a [Words] in memory.
// The bytes may be kept in a file, but are valid only in the process that made them.
type EncodedWords []byte

// Append adds a word.
func (s EncodedWords) Append(word string) EncodedWords {
	p := newProbe(lowerASCII(word))
	return s.appendEntry(word, p, p.indexKeys()...)
}

// appendEntry adds a word's alphabet, the number of its keys and the keys. Then come the word and its core, each after
// its length.
func (s EncodedWords) appendEntry(word string, p *probe, keys ...uint32) EncodedWords {
	s = append(binary.LittleEndian.AppendUint32(s, alphabet(p.coreRunes)), byte(len(keys)))
	for _, key := range keys {
		s = binary.LittleEndian.AppendUint32(s, key)
	}
	for _, text := range []string{word, p.core} {
		s = append(binary.AppendUvarint(s, uint64(len(text))), text...)
	}
	return s
}

// cutText splits off the text that follows a length.
func (s EncodedWords) cutText() (text []byte, rest EncodedWords) {
	size, n := binary.Uvarint(s)
	return s[n : n+int(size)], s[n+int(size):]
}

const bucketBits = 14

// Buckets spreads words over many lists by their keys, so that a [Filter] needs to read only a few of the lists.
type Buckets [1 << bucketBits]EncodedWords

func bucketOf(key uint32) int { return int(scramble(key) >> (32 - bucketBits)) }

// Add adds a word to the list for each of its keys, and returns the number of bytes that this takes.
func (b *Buckets) Add(word string) (size int) {
	p := newProbe(lowerASCII(word))
	for _, key := range p.indexKeys() {
		list := &b[bucketOf(key)]
		size -= len(*list)
		*list = list.appendEntry(word, p, key)
		size += len(*list)
	}
	return size
}

// A Filter keeps only those encoded words that resemble one of a few given words. For the given words, its
// [Words.Check] then returns the same result as if it held every word.
type Filter struct {
	Words
	wanted map[uint32][]wantedQuery
	// hints has a bit set for each wanted key, which avoids the map lookup for most other keys.
	hints [1 << 12]uint64
}

type wantedQuery struct {
	query
	probe *probe
}

// NewFilter returns a filter for the words that are about to be checked.
func NewFilter(words []string) *Filter {
	s := &Filter{wanted: map[uint32][]wantedQuery{}}
	for _, word := range words {
		p := newProbe(lowerASCII(word))
		for _, q := range p.queries() {
			s.wanted[q.key] = append(s.wanted[q.key], wantedQuery{q, p})
			at, bit := s.hint(q.key)
			*at |= bit
		}
	}
	return s
}

// Buckets returns the positions in a [Buckets] of the lists that can have a word which the filter wants.
func (s *Filter) Buckets() (positions []int) {
	for key := range s.wanted {
		positions = append(positions, bucketOf(key))
	}
	slices.Sort(positions)
	return slices.Compact(positions)
}

func (s *Filter) hint(key uint32) (at *uint64, bit uint64) {
	// The words of one bucket share the high bits of their scrambled keys, so those cannot tell them apart.
	key = scramble(key) % (1 << (32 - bucketBits))
	return &s.hints[key/64], 1 << (key % 64)
}

// AddSimilar adds each encoded word that resembles one of the filter's words. The input must not end inside an entry.
func (s *Filter) AddSimilar(encoded EncodedWords) {
	for len(encoded) > 0 {
		letters, keys := binary.LittleEndian.Uint32(encoded), encoded[5:5+4*int(encoded[4])]
		word, rest := encoded[5+len(keys):].cutText()
		core, rest := rest.cutText()
		if s.wants(word, core, letters, keys) {
			s.Add(string(word))
		}
		encoded = rest
	}
}

func (s *Filter) wants(word, core []byte, letters uint32, keys []byte) bool {
	var known *probe
	for ; len(keys) > 0; keys = keys[4:] {
		key := binary.LittleEndian.Uint32(keys)
		if at, bit := s.hint(key); *at&bit == 0 {
			continue
		}
		for _, w := range s.wanted[key] {
			// Making a probe is the dear part, and few of the words that share a piece are near enough to need one.
			if !w.admits(letters) || w.word != nil && distance(w.word, []rune(string(core)), w.edits) > w.edits {
				continue
			}
			if known == nil {
				known = newProbe(lowerASCII(string(word)))
			}
			if compare(w.probe, &known.term).level != "" {
				return true
			}
		}
	}
	return false
}
