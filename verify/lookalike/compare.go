package lookalike

import (
	"slices"
	"strings"
)

// maxDistance is the largest distance that a match reports.
const maxDistance = 32

// compare applies every rule to two terms. Each rule needs a key in [lexicon.candidates] that finds the pairs it
// matches.
func compare(p *probe, known *term) similarity {
	if p.text == known.text {
		return similarity{Notice, SameProduct, 0}
	}
	if known.size == 0 {
		return similarity{}
	}
	as := func(level Level, technique Technique) similarity {
		return similarity{level, technique, min(maxDistance, distance([]rune(p.text), []rune(known.text), maxDistance))}
	}
	switch {
	case p.shape == known.shape && onlyDelimiters(p, known):
		return as(Lookalike, Delimiter)
	case p.shape == known.shape:
		return as(Lookalike, Confusable)
	case p.size == 0:
		return similarity{}
	case slices.Contains(p.corrected, known.shape):
		return similarity{Lookalike, Edit, 1}
	case p.core == known.core:
		return as(Notice, SameProduct)
	case p.coreShape == known.coreShape:
		return as(Lookalike, Confusable)
	case p.coreWords == known.coreWords:
		return as(Lookalike, Reorder)
	}
	if isPlaceholder(known.core) {
		return similarity{}
	}
	sameStem := p.stem != 0 && p.stem == known.stem
	if sameStem && p.size > known.size {
		return as(Lookalike, Affix)
	}
	if n := edits(p, known); n > 0 {
		return similarity{Lookalike, Edit, n}
	}
	if sameStem {
		// Someone who registers the plain "acme" after "acme-pro" exists is seldom imitating it.
		return as(Notice, Affix)
	}
	return similarity{}
}

// onlyDelimiters reports whether two different spellings have the same letters, none of them disguised.
func onlyDelimiters(p *probe, known *term) bool {
	return fold(p.text) != fold(known.text) && strings.Join(split(p.text), "") == strings.Join(split(known.text), "")
}

// asLabel adjusts a result for owner labels and single words. A product named "acme-mcp" is usually honest, but an
// owner with that name is imitating "acme".
func (l similarity) asLabel() similarity {
	if l.technique == SameProduct && l.distance > 0 {
		l.level, l.technique = Lookalike, Affix
	}
	return l
}

// The longer the known core is, the more edits count as a misspelling. These are the minimum lengths, in characters.
const (
	minSizeForSwap      = 3 // a swap or a doubled letter
	minSizeForInnerEdit = 5 // any one edit that keeps the first letter
	minSizeForAnyEdit   = 6 // any one edit, also beside an affix
	minSizeForTwoEdits  = 8 // two edits, unless they are in a short word

	maxEdits = 2
)

// Whether two edits count depends on the length of the words that contain them.
const (
	minWordForTwoEdits  = 6  // if they add, drop or move letters
	minWordForReplacing = 12 // also if they put one letter for another
)

// allowedEdits returns the most edits that count as a misspelling of a known core of this size.
func allowedEdits(size int) int {
	switch {
	case size < minSizeForSwap:
		return 0
	case size < minSizeForTwoEdits:
		return 1
	}
	return maxEdits
}

// edits returns the number of edits between p and the known core, or 0 if p is not a misspelling of it.
func edits(p *probe, known *term) int {
	limit := allowedEdits(known.size)
	byCore := limit > 0 && abs(p.size-known.size) <= limit
	byStem := known.size >= minSizeForAnyEdit && abs(len(p.stemRunes)-known.size) <= 1
	if !byCore && !byStem {
		return 0
	}
	core := []rune(known.core)
	if byCore {
		switch n := distance(p.coreRunes, core, limit); {
		case n > limit:
		case n == 1 && (known.size >= minSizeForAnyEdit || isSwapOrRepeat(p.coreRunes, core)):
			return n
		case n == 1 && known.size >= minSizeForInnerEdit && p.coreRunes[0] == core[0]:
			return n
		case n == maxEdits && isDoubleTypo(p, known, core):
			return n
		}
	}
	if byStem && distance(p.stemRunes, core, 1) <= 1 {
		return maxEdits // The affix counts as the second edit.
	}
	return 0
}

// isSwapOrRepeat reports whether two words that are one edit apart differ by a swap or a doubled letter. Other edits
// often turn a short word into another real word, such as "mail" into "main" or "rail".
func isSwapOrRepeat(a, b []rune) bool {
	if len(a) == len(b) {
		return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
	}
	return slices.Equal(slices.Compact(slices.Clone(a)), slices.Compact(slices.Clone(b)))
}

// isDoubleTypo reports whether two edits give a misspelling rather than another word. The distance alone cannot tell:
// "browser-use" is as close to "browserbase" as "reqest" is to "requests".
func isDoubleTypo(p *probe, known *term, core []rune) bool {
	size := unsharedLength(p, known)
	if size >= minWordForReplacing {
		return true
	}
	ours, theirs := slices.Sorted(slices.Values(p.coreRunes)), slices.Sorted(slices.Values(core))
	// If one word has all the letters of the other, their sorted letters differ only by the extra ones.
	return size >= minWordForTwoEdits && distance(ours, theirs, maxEdits) == abs(len(ours)-len(theirs))
}

// unsharedLength returns the total length of the known core's words that p lacks. Sharing a long word does not make
// "azure-devops-ui" a misspelling of "azure-devops-db".
func unsharedLength(p *probe, known *term) (size int) {
	for _, word := range withoutGeneric(split(fold(known.text))) {
		if !slices.Contains(p.words, word) {
			size += len([]rune(word))
		}
	}
	return size
}

// distance counts the insertions, deletions, substitutions and adjacent swaps that turn a into b, without editing any
// part twice (optimal string alignment). If the count exceeds limit, it returns limit+1.
func distance(a, b []rune, limit int) int {
	over := limit + 1
	if abs(len(a)-len(b)) > limit {
		return over
	}
	// For a name of usual length, the three rows fit on the stack.
	var room [3 * 32]int
	cells, width := room[:], len(b)+1
	if 3*width > len(cells) {
		cells = make([]int, 3*width)
	}
	older, last, row := cells[:width], cells[width:2*width], cells[2*width:3*width]
	for j := range last {
		last[j] = j
	}
	for i := 1; i <= len(a); i++ {
		// A path that strays further than limit from the diagonal costs more than limit.
		from, to := max(1, i-limit), min(len(b), i+limit)
		row[from-1] = min(i, over)
		best := row[from-1]
		for j := from; j <= to; j++ {
			cost := last[j-1]
			if a[i-1] != b[j-1] {
				cost = 1 + min(cost, last[j], row[j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					cost = min(cost, older[j-2]+1)
				}
			}
			row[j], best = cost, min(best, cost)
		}
		if best > limit {
			return over
		}
		if to < len(b) {
			row[to+1] = over
		}
		older, last, row = last, row, older
	}
	return min(last[len(b)], over)
}

func abs(n int) int { return max(n, -n) }
