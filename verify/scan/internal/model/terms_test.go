package model

import "testing"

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
