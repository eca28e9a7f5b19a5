package model

import (
	"strconv"
	"strings"
	"testing"
)

func TestEveryFeatureHasAWeight(t *testing.T) {
	if len(Embedded) != Size*int(Harms) {
		t.Errorf("got %d weights, want %d", len(Embedded), Size*int(Harms))
	}
}

func TestCuesNameConcepts(t *testing.T) {
	for line := range strings.Lines(cuesText) {
		if line[0] == '#' {
			continue
		}
		for name := range strings.FieldsSeq(strings.ReplaceAll(line, "|", " ")) {
			if _, err := strconv.Atoi(name); err != nil && name != "^" && name[0] != '<' &&
				!strings.Contains(lexiconText, "\n"+name+":") {
				t.Errorf("the lexicon lacks %q", name)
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
