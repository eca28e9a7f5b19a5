package paint

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/assay-mcp/assay/verify/diff"
)

// blanks returns the length of the white space that s starts with.
func blanks(s string) int {
	n := 0
	for n < len(s) && (s[n] == ' ' || s[n] == '\t' || s[n] == '\n') {
		n++
	}
	return n
}

// isPadding reports white space that could push what follows out of sight.
func isPadding(run string) bool { return len(run) > 32 || strings.Count(run, "\n") > 3 }

// unseen returns the length of the run at s[start:end] that a browser would not show as what it is.
func unseen(s string, start, end int) int {
	i := start
	for i < end {
		r, size := utf8.DecodeRuneInString(s[i:end])
		if r >= ' ' && r <= '~' || r == '\n' || r == '\t' {
			break
		}
		_, before := utf8.DecodeLastRuneInString(s[:i])
		_, after := utf8.DecodeRuneInString(s[i+size:])
		one, around := s[i:i+size], s[i-before:i+size+after]
		// A joiner or a selector may be part of an emoji, or of a word's ordinary spelling.
		if diff.Visible(one) == one || strings.Contains(diff.Visible(around), one) && r != utf8.RuneError {
			break
		}
		i += size
	}
	return i - start
}

// twinScripts have letters that pass for Latin ones.
var twinScripts = []*unicode.RangeTable{unicode.Cyrillic, unicode.Greek, unicode.Armenian, unicode.Cherokee, unicode.Coptic, unicode.Lisu, unicode.Canadian_Aboriginal}

// confusable reports whether the character at s[i] could be taken for ASCII where it stands.
// Text that is written in another script is left as it is.
func confusable(s string, i int, latin bool) bool {
	r, size := utf8.DecodeRuneInString(s[i:])
	if r < utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) {
		return false
	}
	if folded := norm.NFKC.String(string(r)); folded[0] < utf8.RuneSelf && len(folded) == utf8.RuneCountInString(folded) {
		return true
	}
	phonetic := r == 'ı' || r >= 0x250 && r <= 0x2af || r >= 0x1d00 && r <= 0x1d7f
	beside := i > 0 && isASCIILetter(s[i-1]) || i+size < len(s) && isASCIILetter(s[i+size])
	return (phonetic || unicode.In(r, twinScripts...)) && (latin || beside)
}

func isASCIILetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }

// mostlyASCII also holds for one word, such as a name, which may be forged whole.
func mostlyASCII(s string) bool {
	balance := 0
	for _, r := range s {
		if r < utf8.RuneSelf && unicode.IsLetter(r) {
			balance++
		} else if unicode.IsLetter(r) {
			balance--
		}
	}
	return balance > 0 || !strings.Contains(s, " ")
}
