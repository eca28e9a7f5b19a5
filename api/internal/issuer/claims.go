package issuer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// LowerName returns the form in which a token's name for a person is kept. Unicode's lower case
// would turn a Kelvin sign or a dotted capital I into another person's letter.
func LowerName(name string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return r
	}, name)
}
