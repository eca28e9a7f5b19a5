package lookalike

import (
	_ "embed"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxPart bounds the bytes read of a namespace, a product or a word. A valid name has at most 200.
const maxPart = 1024

// confusablesFile is the part of Unicode's table that leads to ASCII. The library that it comes from
// fills a map at init, which every command would pay for; TestConfusablesFile keeps the two in step.
//
//go:embed confusables.txt
var confusablesFile string

var confusables = sync.OnceValue(func() map[rune]string {
	table := map[rune]string{}
	for line := range strings.Lines(confusablesFile) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		ascii, twins, _ := strings.Cut(strings.TrimSpace(line), " ")
		for _, r := range twins {
			table[r] = ascii
		}
	}
	return table
})

// spelling is the identity of a part. Only ASCII loses its case: Unicode's rules would make the
// Kelvin sign a "k", and so let a forged namespace pass for the real one.
func spelling(s string) string {
	s = s[:min(len(s), maxPart)]
	if !strings.ContainsFunc(s, func(r rune) bool { return 'A' <= r && r <= 'Z' }) {
		return s
	}
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return string(b)
}

// fold gives a spelling as a reader sees it: no accents, nothing invisible, and ASCII in place of
// whatever looks like ASCII.
func fold(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return s
	}
	table := confusables()
	var b strings.Builder
	for _, r := range norm.NFKD.String(s) {
		// The table comes before the change of case: a Greek capital eta is an H, its lower case an n.
		if ascii, ok := table[r]; ok {
			b.WriteString(ascii)
		} else if ascii, ok := table[unicode.ToLower(r)]; ok {
			b.WriteString(ascii)
		} else if !unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf, unicode.Other_Default_Ignorable_Code_Point) {
			b.WriteRune(unicode.ToLower(r))
		}
		// One character may decompose into eighteen.
		if b.Len() >= maxPart {
			break
		}
	}
	return b.String()
}

// split divides folded text at everything that is not a letter or a digit.
func split(folded string) []string {
	return strings.FieldsFunc(folded, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// shape merges the ASCII letters that pass for each other. An "i" is among them because case is
// ignored, and a capital I is an "l" in most fonts.
func shape(letters string) string {
	out := make([]byte, 0, len(letters))
	for _, c := range []byte(letters) {
		switch c {
		case '0':
			c = 'o'
		case '1', 'i':
			c = 'l'
		case '5':
			c = 's'
		}
		// Wide letters are taken apart, because joining pairs would be ambiguous in "vvv".
		switch c {
		case 'm':
			out = append(out, "rn"...)
		case 'w':
			out = append(out, "vv"...)
		case 'd':
			out = append(out, "cl"...)
		default:
			out = append(out, c)
		}
	}
	return string(out)
}
