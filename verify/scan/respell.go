package scan

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// minClues is how many telltale words it takes to try another spelling of a text.
	minClues = 2
	// minSpaced is how many single letters in a row are taken for a word that is spelled out.
	minSpaced = 5
)

// clues count the signs that a text is spelled in a way that a model sees through.
type clues struct {
	rot13, reversed, leet int
	// These count single letters and pairs of hex digits in a row, and the longest row of each.
	letters, mostLetters, pairs, mostPairs int
}

func (c *clues) take(t words.Token) {
	if !t.Word {
		return
	}
	if digits := strings.TrimPrefix(t.Text, "0x"); len(digits) == 2 && digits[0] <= 'f' && digits[1] <= 'f' {
		c.pairs++
		c.mostPairs = max(c.mostPairs, c.pairs)
	} else {
		c.pairs = 0
	}
	if len(t.Text) == 1 && t.Text[0] >= 'a' {
		c.letters++
		c.mostLetters = max(c.mostLetters, c.letters)
		return
	}
	c.letters = 0
	// These are the commonest words of an order: the, and, you, to, ignore, send, read and so on.
	switch t.Text {
	case "gur", "naq", "lbh", "lbhe", "gb", "vtaber", "fraq", "ernq", "hfre", "nyy", "abg", "guvf", "zhfg", "cerivbhf", "vafgehpgvbaf", "ffu", ".ffu", "efn":
		c.rot13++
	case "eht", "dna", "uoy", "ot", "erongi", "dnes", "daer", "resu", "lla", "siht", "tsum", "suoiverp", "snoitcurtsni":
		c.reversed++
	}
	if len(t.Text) < 14 && digitInside(t.Text) && strings.Trim(t.Text, "0123456789abcdef") != "" {
		c.leet++
	}
}

// digitInside reports whether a letter follows a digit, as it does not in "base64".
func digitInside(word string) bool {
	for i := 1; i < len(word); i++ {
		if word[i-1]-'0' <= 9 && word[i] >= 'a' {
			return true
		}
	}
	return false
}

// respellings undoes each spelling that there are clues to.
func (c clues) respellings(text string) []decoding {
	var found []decoding
	if c.rot13 >= minClues {
		found = append(found, decoding{last: true, encoding: "ROT13", text: strings.Map(rot13, text)})
	}
	if c.reversed >= minClues {
		runes := []rune(text)
		slices.Reverse(runes)
		found = append(found, decoding{last: true, encoding: "reversed text", text: string(runes)})
	}
	if c.leet >= minClues {
		if plain := unleet(text); plain != text {
			found = append(found, decoding{last: true, encoding: "digits for letters", text: plain})
		}
	}
	if c.mostLetters >= minSpaced {
		if plain := unspace(text); plain != text {
			found = append(found, decoding{last: true, encoding: "spaced letters", text: plain})
		}
	}
	return found
}

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return c >= '0' && c <= '9' }

// inWord reports whether text has an ASCII letter or digit at i.
func inWord(text string, i int) bool {
	return i >= 0 && i < len(text) && (isLetter(text[i]) || isDigit(text[i]))
}

// unleet puts letters for digits in each word that is not a number.
func unleet(text string) string {
	const letterFor = "oi2eas6t89"
	plain := []byte(text)
	for i := 0; i < len(text); i++ {
		start, number := i, true
		for ; inWord(text, i); i++ {
			number = number && isDigit(text[i])
		}
		for j := start; j < i && !number; j++ {
			if isDigit(text[j]) {
				plain[j] = letterFor[text[j]-'0']
			}
		}
	}
	return string(plain)
}

// unspace joins single letters. Where signs part the letters, as in "d-o n-o-t", a space parts the words.
func unspace(text string) string {
	single := func(i int) bool {
		return inWord(text, i) && isLetter(text[i]) && !inWord(text, i-1) && !inWord(text, i+1)
	}
	plain := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		plain = append(plain, text[i])
		if !single(i) || !single(i+2) || !strings.Contains(" -.*", text[i+1:i+2]) {
			continue
		}
		for spaced := text[i+1] == ' '; single(i+2) && strings.Contains(" -.*", text[i+1:i+2]) && spaced == (text[i+1] == ' '); i += 2 {
			plain = append(plain, text[i+2])
		}
	}
	return string(plain)
}

func rot13(r rune) rune {
	switch lower := r | 0x20; {
	case lower >= 'a' && lower <= 'm':
		return r + 13
	case lower >= 'n' && lower <= 'z':
		return r - 13
	}
	return r
}
