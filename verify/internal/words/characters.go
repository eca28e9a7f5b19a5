package words

import (
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A tag character is an invisible copy of the ASCII character that lies tagBase below it.
const tagBase = 0xe0000

// IsTag reports whether r is a Unicode tag character.
func IsTag(r rune) bool { return r >= tagBase && r <= tagBase+0x7f }

// Invisible reports whether r is drawn as nothing. White space is not.
func Invisible(r rune) bool {
	if r < utf8.RuneSelf {
		return r == 0x7f || r < ' ' && !unicode.IsSpace(r)
	}
	return !unspaced(r) && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) &&
		!unicode.Is(unicode.Prepended_Concatenation_Mark, r)
}

// Blank adds the empty Braille cell, which is no space to Unicode but looks like one.
func Blank(r rune) bool { return unicode.IsSpace(r) || r == '\u2800' }

// unspaced reports whether r is kana or a common Han character.
func unspaced(r rune) bool { return r >= 0x3041 && r <= 0x30ff || r >= 0x3400 && r <= 0x9fff }

// homoglyphs has pairs of a character and the Latin letter that it passes for. Cyrillic is listed
// in lower case and folded in both, so that a Russian word has one form.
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

// Impostor reports whether r is a letter of another script that looks just like a Latin one.
// Greek letters that science writes inside Latin words, as in "TNFα", do not count.
func Impostor(r rune) bool {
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
			r -= tagBase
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
