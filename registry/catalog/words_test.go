package catalog

import (
	"regexp"
	"testing"
	"unicode/utf8"
)

// Postgres must read whatever a person types as words, and never as operators.
func FuzzTextQuery(f *testing.F) {
	for _, seed := range []string{`a "b c" d_e`, `'a' | !b \`, "\xff\x00搜索", "ＡＢ ﬁle “x"} {
		f.Add(seed)
	}
	const word = `'[\pL\pN\pM]+'`
	const term = word + `( <-> ` + word + `)*(:\*)?`
	grammar := regexp.MustCompile(`^(` + term + `( & ` + term + `)*)?$`)
	f.Fuzz(func(t *testing.T, text string) {
		if query := textQuery(text); !utf8.ValidString(query) || !grammar.MatchString(query) {
			t.Errorf("%q becomes %q", text, query)
		}
	})
}
