package lookalike

import (
	"iter"
	"math/bits"
	"slices"
)

// A lexicon holds distinct terms, and finds those that may resemble a probe without reading the rest.
//
// A rule that tests a form for equality has that form's digest as its key. For edits, a core that
// allows k of them is cut into k+1 pieces with one character between neighbours. No edit, not even a
// swap, can touch two pieces, so one of them stands unchanged in the probe, at most k places away.
//
// Keys may collide, which only costs a comparison.
type lexicon struct {
	terms []term
	// alphabets has that of each term's core, apart, since most terms that a key finds fail on it.
	alphabets []uint32
	postings  chains // the terms, by their keys
	holders   chains // by term: numbers that mean something to the caller
}

// A search gives the ids of the terms to compare with a probe. Tests pass one that gives them all.
type search func(*lexicon, *probe) []uint32

// lookup returns the id of the term that is spelled as p is.
func (l *lexicon) lookup(p *probe) (id uint32, ok bool) {
	for id := range l.postings.under(uint32(p.shape)) {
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
	for _, key := range p.filedUnder() {
		l.postings.add(key, id)
	}
	return id
}

// filedUnder gives the keys by which a term is found.
func (p *probe) filedUnder() []uint32 {
	keys := p.keys()
	if k := budget(p.size); k > 0 {
		for i := range k + 1 {
			from, to := piece(p.size, k, i)
			keys = append(keys, pieceKey(p.size, i, p.coreRunes[from:to]))
		}
	}
	return keys
}

// like yields the terms that p resembles, by id.
func (l *lexicon) like(p *probe, find search) iter.Seq2[uint32, likeness] {
	return func(yield func(uint32, likeness) bool) {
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
		for id := range l.postings.under(q.key) {
			if q.admits(l.alphabets[id]) {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// A query asks for the terms under a key whose alphabet is within so many edits of its own.
type query struct {
	key, alphabet uint32
	edits         int
}

// An edit brings in at most one letter, and takes away at most one.
func (q query) admits(theirs uint32) bool {
	return bits.OnesCount32(q.alphabet&^theirs) <= q.edits && bits.OnesCount32(theirs&^q.alphabet) <= q.edits
}

// queries find every term that p may resemble.
func (p *probe) queries() (all []query) {
	const anyAlphabet = 32
	for _, key := range p.keys() {
		all = append(all, query{key: key, edits: anyAlphabet})
	}
	for _, d := range p.mended {
		all = append(all, query{key: uint32(d), edits: anyAlphabet})
	}
	return appendNear(appendNear(all, p.coreRunes, maxEdits), p.stemRunes, 1)
}

// appendNear asks for the terms whose core may be within limit edits of word, and within its own budget.
func appendNear(all []query, word []rune, limit int) []query {
	ours := alphabet(word)
	for size := max(minEdited, len(word)-limit); size <= len(word)+limit; size++ {
		k := budget(size)
		n := min(k, limit)
		if abs(size-len(word)) > n {
			continue
		}
		// n edits cannot touch all of the first n+1 pieces.
		for i := range n + 1 {
			from, to := piece(size, k, i)
			for shift := max(-n, -from); shift <= n && to+shift <= len(word); shift++ {
				// The edits before the piece make the shift, and those after it the rest of the length.
				if abs(shift)+abs(len(word)-size-shift) > n {
					continue
				}
				all = append(all, query{pieceKey(size, i, word[from+shift:to+shift]), ours, n})
			}
		}
	}
	return all
}

// keys are those of the rules that test for equality. Equal text or letters imply an equal shape.
func (t *term) keys() []uint32 {
	keys := []uint32{uint32(t.shape)}
	if t.size == 0 {
		return keys
	}
	for _, d := range []digest{t.coreShape, t.coreBag, t.stem} {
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

// alphabet is the set of a word's letters, several to a bit.
func alphabet(word []rune) (set uint32) {
	for _, r := range word {
		set |= 1 << (r % 32)
	}
	return set
}
