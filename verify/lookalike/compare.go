package lookalike

import (
	"slices"
	"strings"
)

// maxDistance is reported for any larger distance too.
const maxDistance = 32

// compare holds every rule for two terms. A rule needs a key in [lexicon.candidates] that finds its pairs.
func compare(p *probe, known *term) likeness {
	if p.text == known.text {
		return likeness{Notice, SameProduct, 0}
	}
	if known.size == 0 {
		return likeness{}
	}
	as := func(level Level, technique Technique) likeness {
		return likeness{level, technique, min(maxDistance, distance([]rune(p.text), []rune(known.text), maxDistance))}
	}
	switch {
	case p.shape == known.shape && onlyDelimiters(p, known):
		return as(Lookalike, Delimiter)
	case p.shape == known.shape:
		return as(Lookalike, Confusable)
	case p.size == 0:
		return likeness{}
	case slices.Contains(p.mended, known.shape):
		return likeness{Lookalike, Edit, 1}
	case p.core == known.core:
		return as(Notice, SameProduct)
	case p.coreShape == known.coreShape:
		return as(Lookalike, Confusable)
	case p.coreBag == known.coreBag:
		return as(Lookalike, Reorder)
	}
	if placeholder(known.core) {
		return likeness{}
	}
	sameStem := p.stem != 0 && p.stem == known.stem
	if sameStem && p.size > known.size {
		return as(Lookalike, Affix)
	}
	if n := edits(p, known); n > 0 {
		return likeness{Lookalike, Edit, n}
	}
	if sameStem {
		// Whoever takes the plain name after "acme-pro" is seldom posing as it.
		return as(Notice, Affix)
	}
	return likeness{}
}

// onlyDelimiters reports whether two different spellings have the same letters, none of them disguised.
func onlyDelimiters(p *probe, known *term) bool {
	return fold(p.text) != fold(known.text) && strings.Join(split(p.text), "") == strings.Join(split(known.text), "")
}

// asLabel weighs a likeness between owners' labels or flat words. Many honestly call a product
// "acme-mcp"; an owner of that name poses as "acme".
func (l likeness) asLabel() likeness {
	if l.technique == SameProduct && l.distance > 0 {
		l.level, l.technique = Lookalike, Affix
	}
	return l
}
