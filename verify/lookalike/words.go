package lookalike

import "sync"

// Words is an [Index] for flat words, such as publisher ids and tool names. The zero value is empty.
// It is safe for concurrent use, and adding a word twice changes nothing.
type Words struct {
	mu    sync.RWMutex
	words lexicon
	added []string // by term
}

// Add records a word.
func (w *Words) Add(word string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if id := w.words.intern(spelling(word)); int(id) == len(w.added) {
		w.added = append(w.added, word)
	} else {
		w.added[id] = min(w.added[id], word)
	}
}

// Check returns the known words that word resembles, ordered and bounded as by [Index.Check].
// A word that is identical, ignoring case, is a [Notice] with the technique [SameProduct].
func (w *Words) Check(word string) []Match { return w.check(word, (*lexicon).candidates) }

func (w *Words) check(word string, find search) []Match {
	p := newProbe(spelling(word))
	w.mu.RLock()
	defer w.mu.RUnlock()
	var hits []hit
	for id, like := range w.words.like(p, find) {
		hits = append(hits, hit{like.asLabel(), w.added[id], "word", p.text, w.words.terms[id].text})
	}
	matches := rank(hits)
	// A collision is the one notice that a caller acts on, so lookalikes must not crowd it out.
	if id, ok := w.words.lookup(p); ok && matches[len(matches)-1].Level == Lookalike {
		matches[len(matches)-1] = hit{likeness{Notice, SameProduct, 0}, w.added[id], "word", p.text, p.text}.match()
	}
	return matches
}
