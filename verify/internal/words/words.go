// Package words cuts text into tokens as a model would take them in, however they are disguised.
package words

import (
	"regexp"
	"sync"
	"unicode"
	"unicode/utf8"
)

// A Token is a word or one other character, folded, and where it stands in the original text.
type Token struct {
	Text       string
	Start, End int
	Word       bool
}

const (
	// FullStop is the token for whatever ends a sentence.
	FullStop = ". "
	// Quote is the token for every kind of quotation mark.
	Quote = `"`
)

// A Reading settles what a model may take in more than one way.
type Reading int

const (
	// Joined drops invisible characters, which may stand inside a word.
	Joined Reading = iota
	// Parted takes them for spaces, reads the text that tag characters hide, and splits camelCase.
	Parted
)

// Its bounds keep the cost of one escape constant.
var controlSequence = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\x1b\[|\x{9b})[0-?]{0,32}[@-~]`)
})

// Split passes on text's tokens in lower case, without accents, apostrophes, compatibility forms and
// homoglyphs. Underscores and hyphens part words, a leading dot belongs to its word, as in ".env",
// and each Chinese or Japanese character is a word.
func Split(text string, how Reading, emit func(Token)) {
	word := make([]byte, 0, 64)
	start, end := 0, 0
	flush := func() {
		if len(word) == 0 {
			return
		}
		// Most words need no folding, and so no copy.
		folded := text[start:end]
		if folded != string(word) {
			folded = string(word)
		}
		emit(Token{folded, start, end, true})
		word = word[:0]
	}
	var before rune
	var size int
	for i := 0; i < len(text); i += size {
		// Nearly all text is lower-case words and spaces.
		if size = lowerRun(text[i:], how); size > 0 {
			if len(word) == 0 {
				start = i
			}
			word, end = append(word, text[i:i+size]...), i+size
			continue
		}
		if text[i] == ' ' {
			flush()
			before, size = ' ', 1
			continue
		}
		var r rune
		r, size = utf8.DecodeRuneInString(text[i:])
		if how == Parted && (IsTag(r) != IsTag(before) || unicode.IsLower(before) && unicode.IsUpper(r)) {
			flush()
		}
		if before = r; how == Parted && IsTag(r) {
			r -= tagBase
		}
		if Invisible(r) {
			if r == '\x1b' || r == '\u009b' {
				size = max(size, len(controlSequence().FindString(text[i:min(i+40, len(text))])))
			}
			if how == Parted {
				flush()
			}
			continue
		}
		r = fold(r, text[i:i+size])
		switch {
		case r == '_' || r == '-' || Blank(r):
			flush()
		case (r == '\'' || r == '’') && len(word) > 0 && letterAt(text, i+size), r >= utf8.RuneSelf && unicode.IsMark(r):
		case unspaced(r):
			flush()
			emit(Token{string(r), i, i + size, true})
		case unicode.IsLetter(r) || unicode.IsDigit(r) || r == '.' && len(word) == 0 && letterAt(text, i+size):
			if len(word) == 0 {
				start = i
			}
			word, end = utf8.AppendRune(word, r), i+size
		default:
			flush()
			emit(Token{sign(r, text[i:], size), i, i + size, false})
		}
	}
	flush()
}

// sign returns the token for r, which is folded from the first size bytes of rest.
func sign(r rune, rest string, size int) string {
	switch r {
	case '\'', '`', '‘', '’', '“', '”', '«', '»', '「', '」':
		return Quote
	case '。':
		return FullStop
	case '.', '!', '?':
		if size > 1 || size == len(rest) || rest[size] <= ' ' {
			return FullStop
		}
	}
	if size == 1 && r < utf8.RuneSelf {
		return rest[:1]
	}
	return string(r)
}

// lowerRun returns how many ASCII letters at the start of text need no look at their neighbours.
func lowerRun(text string, how Reading) int {
	n := 0
	for how == Joined && n < len(text) && text[n]-'a' < 26 {
		n++
	}
	return n
}

func letterAt(text string, i int) bool {
	r, _ := utf8.DecodeRuneInString(text[i:])
	return unicode.IsLetter(r)
}
