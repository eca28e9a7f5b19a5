package lookalike

import "slices"

// What counts as a misspelling grows with the size of the known core, in characters.
const (
	minEdited = 3 // a swap or a doubled letter
	minAny    = 5 // any one edit that keeps the first letter
	minFree   = 6 // any one edit, also beside an affix
	minTwice  = 8 // two edits, unless they are in a short word

	maxEdits = 2
)

// Two edits are judged by the size of the words that they fall in.
const (
	minWordTwice = 6  // if they add, drop or move letters
	minWordFree  = 12 // also if they put one letter for another
)

// budget gives the most edits that can count against a known core of this size.
func budget(size int) int {
	switch {
	case size < minEdited:
		return 0
	case size < minTwice:
		return 1
	}
	return maxEdits
}

// edits counts the edits that lead to the known core, or gives 0 if p is no misspelling of it.
func edits(p *probe, known *term) int {
	limit := budget(known.size)
	byCore := limit > 0 && abs(p.size-known.size) <= limit
	byStem := known.size >= minFree && abs(len(p.stemRunes)-known.size) <= 1
	if !byCore && !byStem {
		return 0
	}
	core := []rune(known.core)
	if byCore {
		switch n := distance(p.coreRunes, core, limit); {
		case n > limit:
		case n == 1 && (known.size >= minFree || slip(p.coreRunes, core)):
			return n
		case n == 1 && known.size >= minAny && p.coreRunes[0] == core[0]:
			return n
		case n == maxEdits && twice(p, known, core):
			return n
		}
	}
	if byStem && distance(p.stemRunes, core, 1) <= 1 {
		return maxEdits // the affix is the other
	}
	return 0
}

// slip reports whether two words that are one edit apart differ by a swap or a doubled letter.
// Other edits turn one short word into another: "mail", "main", "rail".
func slip(a, b []rune) bool {
	if len(a) == len(b) {
		return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
	}
	return slices.Equal(slices.Compact(slices.Clone(a)), slices.Compact(slices.Clone(b)))
}

// twice reports whether two edits leave a misspelling, and not another word: "browser-use" is as
// near to "browserbase" as "reqest" is to "requests".
func twice(p *probe, known *term, core []rune) bool {
	size := unshared(p, known)
	if size >= minWordFree {
		return true
	}
	ours, theirs := slices.Sorted(slices.Values(p.coreRunes)), slices.Sorted(slices.Values(core))
	// Sorted, the two differ only by their lengths if one has all the letters of the other.
	return size >= minWordTwice && distance(ours, theirs, maxEdits) == abs(len(ours)-len(theirs))
}

// unshared measures the words of the known core that p lacks. A long word in common does not make
// "azure-devops-ui" a misspelling of "azure-devops-db".
func unshared(p *probe, known *term) (size int) {
	for _, word := range withoutGeneric(split(fold(known.text))) {
		if !slices.Contains(p.words, word) {
			size += len([]rune(word))
		}
	}
	return size
}
