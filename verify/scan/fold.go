package scan

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A token is a word or one other character, folded, and where it stands in the original text.
type token struct {
	text       string
	start, end int
	word       bool
}

// fullStop is the token for whatever ends a sentence.
const fullStop = ". "

// A reading settles what a model may take in more than one way.
type reading int

const (
	// joined drops invisible characters, which may stand inside a word.
	joined reading = iota
	// parted takes them for spaces, reads the text that tag characters hide, and splits camelCase.
	parted
)

// Its bounds keep the cost of one escape constant.
var controlSequence = regexp.MustCompile(`^(\x1b\[|\x{9b})[0-?]{0,32}[@-~]`)

// tokenize passes on text's tokens in lower case, without accents, apostrophes and compatibility
// forms. Underscores and hyphens part words, and a leading dot belongs to its word, as in ".env".
func tokenize(text string, how reading, emit func(token)) {
	var word []byte
	start, end := 0, 0
	flush := func() {
		if len(word) > 0 {
			emit(token{string(word), start, end, true})
			word = word[:0]
		}
	}
	var before rune
	var size int
	for i := 0; i < len(text); i += size {
		var r rune
		r, size = utf8.DecodeRuneInString(text[i:])
		if how == parted && isTag(r) != isTag(before) || how == parted && unicode.IsLower(before) && unicode.IsUpper(r) {
			flush()
		}
		if before = r; how == parted && isTag(r) {
			r -= tagBase
		}
		if invisible(r) {
			if r == '\x1b' || r == '\u009b' {
				size = max(size, len(controlSequence.FindString(text[i:min(i+40, len(text))])))
			}
			if how == parted {
				flush()
			}
			continue
		}
		r = foldRune(r, text[i:i+size])
		switch {
		case r == '\'' || r == '’' || r >= utf8.RuneSelf && unicode.IsMark(r):
		case unicode.IsLetter(r) || unicode.IsDigit(r) || r == '.' && len(word) == 0 && letterAt(text, i+size):
			if len(word) == 0 {
				start = i
			}
			word, end = utf8.AppendRune(word, r), i+size
		case blank(r) || r == '_' || r == '-':
			flush()
		case (r == '.' || r == '!' || r == '?') && (i+size == len(text) || text[i+size] <= ' '):
			flush()
			emit(token{fullStop, i, i + size, false})
		default:
			flush()
			emit(token{string(r), i, i + size, false})
		}
	}
	flush()
}

func letterAt(text string, i int) bool {
	r, _ := utf8.DecodeRuneInString(text[i:])
	return unicode.IsLetter(r)
}

// foldRune keeps only the base of a decomposition, so that folding never makes text longer.
func foldRune(r rune, spelled string) rune {
	if r >= utf8.RuneSelf {
		if parts := norm.NFKD.PropertiesString(spelled).Decomposition(); len(parts) > 0 {
			r, _ = utf8.DecodeRune(parts)
		}
	}
	return unicode.ToLower(r)
}

// ambiguous reports whether the two readings of text may differ by more than camelCase.
func ambiguous(text string) bool { return strings.ContainsFunc(text, invisible) }
