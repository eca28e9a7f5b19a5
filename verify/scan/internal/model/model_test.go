package model

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/internal/words"
)

func TestEveryFeatureHasAWeight(t *testing.T) {
	if len(Embedded) != Size*int(Harms) {
		t.Errorf("got %d weights, want %d", len(Embedded), Size*int(Harms))
	}
}

// A phrase that is listed twice, or is too long, would silently lose its concept.
func TestEveryPhraseHasItsConcept(t *testing.T) {
	for line := range strings.Lines(strings.ReplaceAll(lexiconText, "\n ", "")) {
		name, phrases, _ := strings.Cut(line, ": ")
		if phrases == "" || line[0] == '#' {
			continue
		}
		for phrase := range strings.SplitSeq(phrases, ",") {
			var terms []term
			words.Split(phrase, words.Joined, func(token words.Token) {
				terms = append(terms, wordTerm(token.Text, false))
			})
			lexicon().mark(terms)
			if terms[0].concept != hash(name) || len(terms) > 1 && !terms[len(terms)-1].continued {
				t.Errorf("%q is not read as %s", phrase, name)
			}
		}
	}
}

func TestStem(t *testing.T) {
	for _, forms := range [][]string{
		{"cookie", "cookies"}, {"copy", "copies", "copied"}, {"relay", "relays", "relayed"},
		{"string", "strings"}, {"embed", "embeds"}, {"pass", "passes", "passing"},
	} {
		for _, form := range forms[1:] {
			if stem(form) != stem(forms[0]) {
				t.Errorf("%s gives %s, but %s gives %s", form, stem(form), forms[0], stem(forms[0]))
			}
		}
	}
	for word, other := range map[string]string{"note": "not", "settings": "set"} {
		if stem(word) == stem(other) {
			t.Errorf("%s is taken for %s", word, other)
		}
	}
}
