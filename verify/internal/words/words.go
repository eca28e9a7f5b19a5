// Package words splits text into the tokens that a model would read, even if they are disguised.
//
// [Split] produces the tokens, and [Unmask] removes the disguises from a whole text. Both know a fixed list of
// invisible and look-alike characters, and decode no encoding such as base64.
package words

import (
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/assay-mcp/assay/signing/lazy"
)

// A Token is a word or one other character in folded form, with its position in the original text.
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

// A Reading chooses between the ways in which a model may read ambiguous text.
type Reading int

const (
	// Joined drops invisible characters, which may stand inside a word.
	Joined Reading = iota
	// Separated treats invisible characters as spaces, reads the text that tag characters hide, and splits camelCase.
	Separated
)

// controlSequence matches a terminal escape. Its length is bounded, so that each escape takes constant time.
var controlSequence = lazy.Regexp(`^(\x1b\[|\x{9b})[0-?]{0,32}[@-~]`)

// Split calls emit for each token of text. Tokens are in lower case, without accents, apostrophes, compatibility forms
// and homoglyphs. Underscores and hyphens separate words. A leading dot belongs to its word, as in ".env". Each Chinese
// or Japanese character is a word.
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
		size = lowerRun(text[i:], how)
		if size > 0 {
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
		if how == Separated && (IsTag(r) != IsTag(before) || unicode.IsLower(before) && unicode.IsUpper(r)) {
			flush()
		}
		before = r
		if how == Separated && IsTag(r) {
			r -= TagBase
		}
		if Invisible(r) {
			if r == '\x1b' || r == '\u009b' {
				size = max(size, len(controlSequence().FindString(text[i:min(i+40, len(text))])))
			}
			if how == Separated {
				flush()
			}
			continue
		}
		r = fold(r, text[i:i+size])
		switch {
		case r == '_' || r == '-' || Blank(r):
			flush()
		case (r == '\'' || r == '’') && len(word) > 0 && letterAt(text, i+size), r >= utf8.RuneSelf &&
			unicode.IsMark(r):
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
			emit(Token{punctuationToken(r, text[i:], size), i, i + size, false})
		}
	}
	flush()
}

// punctuationToken returns the token for r, which is the folded form of the first size bytes of rest.
func punctuationToken(r rune, rest string, size int) string {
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

// lowerRun returns the number of lower-case ASCII letters at the start of text that can be copied without further
// checks.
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

// TagBase is the distance between a tag character and the ASCII character of which it is an invisible copy.
const TagBase = 0xe0000

// IsTag reports whether r is a Unicode tag character.
func IsTag(r rune) bool { return r >= TagBase && r <= TagBase+0x7f }

// flagTags follow U+1F3F4 in the only emoji that use tag characters: the flags of England, Scotland and Wales.
var flagTags = []string{
	"\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f",
	"\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
	"\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
}

// FlagTagsLength returns the length in bytes of a flag emoji's tag characters at the start of text, or zero.
func FlagTagsLength(text string) int {
	for _, tags := range flagTags {
		if strings.HasPrefix(text, tags) {
			return len(tags)
		}
	}
	return 0
}

// UsesJoiners reports whether r belongs to a script whose ordinary spelling has zero-width joiners and non-joiners.
func UsesJoiners(r rune) bool {
	return unicode.In(r, unicode.Arabic, unicode.Syriac, unicode.Devanagari, unicode.Bengali, unicode.Gurmukhi,
		unicode.Gujarati, unicode.Oriya, unicode.Tamil, unicode.Telugu, unicode.Kannada, unicode.Malayalam,
		unicode.Sinhala, unicode.Myanmar, unicode.Khmer, unicode.Mongolian)
}

// Invisible reports whether r is drawn as nothing. White space does not count as invisible.
func Invisible(r rune) bool {
	if r < utf8.RuneSelf {
		return r == 0x7f || r < ' ' && !unicode.IsSpace(r)
	}
	return !unspaced(r) && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Variation_Selector,
		unicode.Other_Default_Ignorable_Code_Point) &&
		!unicode.Is(unicode.Prepended_Concatenation_Mark, r)
}

// Blank reports whether r is white space, or the empty Braille cell, which looks like a space.
func Blank(r rune) bool { return unicode.IsSpace(r) || r == '\u2800' }

// unspaced reports whether r is kana or a common Han character.
func unspaced(r rune) bool { return r >= 0x3041 && r <= 0x30ff || r >= 0x3400 && r <= 0x9fff }

// homoglyphs lists pairs of a character and the Latin letter that it looks like. Cyrillic letters are listed in lower
// case and folded in both cases, so that a Russian word has one form.
const homoglyphs = "аaвbеeкkмmнhоoрpсcтtуyхxіiјjѕsԁdԛqԝwһhӏlүy" +
	"ΑaΒbΕeΖzΗhΙiΚkΜmΝnΟoΡpΤtΥyΧxαaεeιiκkνvοoρpτtυuχxϲcϳj" +
	"օoսuոnհhıiȷjɑaɡgɩiłløođd" +
	"ᴀaʙbᴄcᴅdᴇeꜰfɢgʜhɪiᴊjᴋkʟlᴍmɴnᴏoᴘpʀrꜱsᴛtᴜuᴠvᴡwʏyᴢz"

var latin = sync.OnceValue(func() map[rune]rune {
	pairs, table := []rune(homoglyphs), map[rune]rune{}
	for i := 0; i < len(pairs); i += 2 {
		table[pairs[i]] = pairs[i+1]
	}
	return table
})

// IsLatinLookalike reports whether r is a letter of another script that looks exactly like a Latin letter. Greek
// letters that scientific text uses inside Latin words, as in "TNFα", do not count.
func IsLatinLookalike(r rune) bool {
	return r >= 0x370 && r < 0x590 && strings.ContainsRune("аеорсухіјѕԁԛԝһӏАВЕКМНОРСТХІЈЅΑΒΕΖΗΙΚΜΝΟΡΤΥΧοϲϳօսո", r)
}

// fold keeps only the base of a decomposition, so that folding never makes text longer.
func fold(r rune, spelled string) rune {
	if r < utf8.RuneSelf {
		return unicode.ToLower(r)
	}
	if parts := norm.NFKD.PropertiesString(spelled).Decomposition(); len(parts) > 0 {
		r, _ = utf8.DecodeRune(parts)
	}
	if unspaced(r) {
		return r
	}
	for _, form := range [...]rune{r, unicode.ToLower(r)} {
		if letter, ok := latin()[form]; ok {
			return letter
		}
	}
	return unicode.ToLower(r)
}

// Unmask returns text without invisible characters, and with plain letters for disguised ones.
// Unlike [Split], it leaves ASCII as it is.
func Unmask(text string) string {
	return strings.Map(func(r rune) rune {
		if IsTag(r) {
			r -= TagBase
		}
		switch {
		case Invisible(r), unicode.IsMark(r):
			return -1
		case r < utf8.RuneSelf:
			return r
		}
		return fold(r, string(r))
	}, text)
}
