package scan

import "testing"

func TestPhrasesFitTheMatcher(t *testing.T) {
	for _, phrases := range builtin().phrases {
		for _, p := range phrases {
			if len(p.tokens) > maxPhrase {
				t.Errorf("%s: %q has more than %d tokens", p.rule.id, p.tokens, maxPhrase)
			}
		}
	}
}
