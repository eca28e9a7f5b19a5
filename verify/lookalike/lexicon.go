package lookalike

import (
	"iter"
	"math/bits"
	"slices"
)

// A lexicon holds distinct terms, and finds those that may resemble a probe without reading the others.
//
// A rule that tests two forms for equality uses the form's digest as its key. For edits, a core that allows k edits is
// cut into k+1 pieces, with one character left out between adjacent pieces. No edit, not even a swap, can change two
// pieces, so one piece appears unchanged in the probe, at most k positions away.
//
// Keys may collide, which costs only an extra comparison.
type lexicon struct {
	terms []term
	// alphabets holds the letter set of each term's core. It is a separate slice for speed, because it rules out most
	// candidates.
	alphabets []uint32
	postings  multimap // the terms, by their keys
	holders   multimap // for each term, the caller's ids of what uses it
}

// A search returns the ids of the terms to compare with a probe. Tests pass a search that returns all terms.
type search func(*lexicon, *probe) []uint32

// lookup returns the id of the term that is spelled as p is.
func (l *lexicon) lookup(p *probe) (id uint32, ok bool) {
	for id := range l.postings.get(uint32(p.shape)) {
		if l.terms[id].text == p.text {
			return id, true
		}
	}
	return 0, false
}

// intern returns the id of a spelling, which it adds if it is new.
func (l *lexicon) intern(text string) uint32 {
	p := newProbe(text)
	if id, ok := l.lookup(p); ok {
		return id
	}
	id := uint32(len(l.terms))
	l.terms, l.alphabets = append(l.terms, p.term), append(l.alphabets, alphabet(p.coreRunes))
	for _, key := range p.indexKeys() {
		l.postings.add(key, id)
	}
	return id
}

// indexKeys returns the keys under which a term is stored.
func (p *probe) indexKeys() []uint32 {
	keys := p.keys()
	if k := allowedEdits(p.size); k > 0 {
		for i := range k + 1 {
			from, to := piece(p.size, k, i)
			keys = append(keys, pieceKey(p.size, i, p.coreRunes[from:to]))
		}
	}
	return keys
}

// similarTerms yields the terms that p resembles, by id.
func (l *lexicon) similarTerms(p *probe, find search) iter.Seq2[uint32, similarity] {
	return func(yield func(uint32, similarity) bool) {
		for _, id := range find(l, p) {
			if like := compare(p, &l.terms[id]); like.level != "" && !yield(id, like) {
				return
			}
		}
	}
}

// candidates is the search that uses the keys.
func (l *lexicon) candidates(p *probe) []uint32 {
	if len(l.terms) == 0 {
		return nil
	}
	var ids []uint32
	for _, q := range p.queries() {
		for id := range l.postings.get(q.key) {
			if q.admits(l.alphabets[id]) {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// A query asks for the terms under a key whose letter set is within a number of edits of its own.
type query struct {
	key, alphabet uint32
	edits         int
	// word is what a term's core must be within those edits of. It is nil for a key that tests equality.
	word []rune
}

// admits relies on the fact that one edit adds at most one letter to the set and removes at most one.
func (q query) admits(theirs uint32) bool {
	return bits.OnesCount32(q.alphabet&^theirs) <= q.edits && bits.OnesCount32(theirs&^q.alphabet) <= q.edits
}

// queries returns lookups that together find every term that p may resemble.
func (p *probe) queries() (all []query) {
	const anyAlphabet = 32
	for _, key := range p.keys() {
		all = append(all, query{key: key, edits: anyAlphabet})
	}
	for _, d := range p.corrected {
		all = append(all, query{key: uint32(d), edits: anyAlphabet})
	}
	return appendNear(appendNear(all, p.coreRunes, maxEdits), p.stemRunes, 1)
}

// appendNear adds queries for the terms whose core may be within limit edits of word, and within its own allowed edits.
func appendNear(all []query, word []rune, limit int) []query {
	ours := alphabet(word)
	for size := max(minSizeForSwap, len(word)-limit); size <= len(word)+limit; size++ {
		k := allowedEdits(size)
		n := min(k, limit)
		if abs(size-len(word)) > n {
			continue
		}
		// n edits cannot touch all of the first n+1 pieces.
		for i := range n + 1 {
			from, to := piece(size, k, i)
			for shift := max(-n, -from); shift <= n && to+shift <= len(word); shift++ {
				// Edits before the piece cause the shift. Edits after it must explain the remaining difference in
				// length.
				if abs(shift)+abs(len(word)-size-shift) > n {
					continue
				}
				all = append(all, query{pieceKey(size, i, word[from+shift:to+shift]), ours, n, word})
			}
		}
	}
	return all
}

// keys returns the keys of the rules that test for equality. Equal text or equal letters imply an equal shape.
func (t *term) keys() []uint32 {
	keys := []uint32{uint32(t.shape)}
	if t.size == 0 {
		return keys
	}
	for _, d := range []digest{t.coreShape, t.coreWords, t.stem} {
		if d != 0 && !slices.Contains(keys, uint32(d)) {
			keys = append(keys, uint32(d))
		}
	}
	return keys
}

// piece gives the bounds of the i-th of the k+1 pieces of a core.
func piece(size, k, i int) (from, to int) {
	return i*(size-k)/(k+1) + i, (i+1)*(size-k)/(k+1) + i
}

func pieceKey(size, i int, piece []rune) uint32 {
	const prime = 16777619 // FNV's
	key := uint32(size*(maxEdits+1)+i) * prime
	for _, r := range piece {
		key = (key ^ uint32(r)) * prime
	}
	return key
}

// alphabet returns the set of a word's letters as a bit mask. Several letters share each bit.
func alphabet(word []rune) (set uint32) {
	for _, r := range word {
		set |= 1 << (r % 32)
	}
	return set
}

// A multimap stores many numbers under each key. It uses less memory than a map of slices, and has no pointers for the
// garbage collector to follow. The zero value is empty.
type multimap struct {
	// buckets holds the index of each bucket's newest link plus one, or zero for an empty bucket.
	buckets []uint32
	links   []link
}

type link struct{ key, value, next uint32 }

// scramble spreads a key over its high bits.
func scramble(key uint32) uint32 { return key * 0x9e3779b1 }

func (c *multimap) bucketIndex(key uint32) uint64 {
	return uint64(scramble(key)) * uint64(len(c.buckets)) >> 32
}

func (c *multimap) bucket(key uint32) *uint32 { return &c.buckets[c.bucketIndex(key)] }

func (c *multimap) add(key, value uint32) {
	if len(c.links) == cap(c.links) {
		c.grow()
	}
	c.links = c.links[:len(c.links)+1]
	c.insertAt(len(c.links)-1, key, value)
}

func (c *multimap) insertAt(at int, key, value uint32) {
	newest := c.bucket(key)
	c.links[at], *newest = link{key, value, *newest}, uint32(at+1)
}

// grow enlarges the table. It stores the links of each bucket next to each other, which makes long chains much faster
// to read.
func (c *multimap) grow() {
	old, room := c.links, len(c.links)+len(c.links)/8+16
	c.buckets, c.links = make([]uint32, room/2), make([]link, len(old), room)
	for _, l := range old {
		*c.bucket(l.key)++
	}
	free, at := make([]uint32, len(c.buckets)), uint32(0)
	for i, count := range c.buckets {
		free[i], at, c.buckets[i] = at, at+count, 0
	}
	for _, l := range old {
		at := &free[c.bucketIndex(l.key)]
		c.insertAt(int(*at), l.key, l.value)
		*at++
	}
}

// get yields the numbers that are stored under key, newest first.
func (c *multimap) get(key uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		if len(c.links) == 0 {
			return
		}
		for at := *c.bucket(key); at != 0; at = c.links[at-1].next {
			if l := c.links[at-1]; l.key == key && !yield(l.value) {
				return
			}
		}
	}
}
