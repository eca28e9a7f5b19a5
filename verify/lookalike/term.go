package lookalike

import (
	"hash/maphash"
	"slices"
	"strings"
	"unicode/utf8"
)

// A digest stands for a form that is only ever tested for equality, in a fraction of its memory.
// The seed is secret, so nobody can choose names that collide.
type digest uint64

var seed = maphash.MakeSeed()

func digestOf(s string) digest { return digest(maphash.String(seed, s)) }

// A term is a product, a label or a word, in each form that a rule compares. The comments show the
// forms of "Acme-Notes-MCP-v2".
type term struct {
	text      string // acme-notes-mcp-v2
	core      string // acmenotesv2
	size      int    // of core, in characters
	shape     digest // of acmenotesmcpv2
	coreShape digest
	coreBag   digest // acme notes v2
	stem      digest // the shape of acmenotes; zero if too little is left
}

// A probe is a term being checked, with the forms that only that side needs.
type probe struct {
	term
	words     []string
	coreRunes []rune
	stemRunes []rune   // nil if there is no affix
	mended    []digest // the letters, with a misspelt generic word put right
}

// newProbe takes a spelling.
func newProbe(text string) *probe {
	words := split(fold(text))
	coreWords := withoutGeneric(words)
	letters, core := strings.Join(words, ""), strings.Join(coreWords, "")
	stem := strings.Join(withoutAffixes(coreWords), "")
	p := &probe{words: words, coreRunes: []rune(core), term: term{
		text: text, core: core, size: utf8.RuneCountInString(core),
		shape:     digestOf(shape(letters)),
		coreShape: digestOf(shape(core)), coreBag: bagOf(coreWords),
	}}
	if len(stem) > 1 {
		p.stem = digestOf(shape(stem))
		if stem != core {
			p.stemRunes = []rune(stem)
		}
	}
	p.mended = mend(words)
	return p
}

func bagOf(words []string) digest {
	return digestOf(strings.Join(slices.Sorted(slices.Values(words)), " "))
}

// mend gives the shapes of the words with a "sever" or "mpc" corrected. Such a word is no longer
// generic, so it would otherwise count as six letters' difference, or three.
func mend(words []string) []digest {
	var shapes []digest
	for i, word := range words {
		for _, right := range []string{"mcp", "server"} {
			if len(words) > 1 && distance([]rune(word), []rune(right), 1) == 1 {
				letters := strings.Join(words[:i], "") + right + strings.Join(words[i+1:], "")
				shapes = append(shapes, digestOf(shape(letters)))
			}
		}
	}
	return shapes
}
