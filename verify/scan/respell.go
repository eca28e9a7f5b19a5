package scan

import (
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/scan/internal/words"
)

const (
	// minClues is how many telltale words it takes to try another spelling of a text.
	minClues = 2
	// minSpaced is how many single letters in a row are taken for a word that is spelled out.
	minSpaced = 5
)

// clues count the signs that a text is spelled in a way that a model sees through.
type clues struct {
	rot13, reversed, leet, pairs int
	letters, mostLetters         int
}

func (c *clues) take(t words.Token) {
	if !t.Word {
		return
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
	if digits := strings.TrimPrefix(t.Text, "0x"); len(digits) == 2 && digits[0] <= '9' {
		c.pairs++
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
		if plain := leetWord().ReplaceAllStringFunc(text, unleet); plain != text {
			found = append(found, decoding{last: true, encoding: "digits for letters", text: plain})
		}
	}
	if c.mostLetters >= minSpaced {
		if plain := spacedWord().ReplaceAllStringFunc(text, unspace); plain != text {
			found = append(found, decoding{last: true, encoding: "spaced letters", text: plain})
		}
	}
	return found
}

var (
	leetWord   = lazily(`[a-zA-Z0-9]*[013457][a-zA-Z0-9]*`)
	spacedWord = lazily(`\b[a-zA-Z]([ ][a-zA-Z]\b)+|\b[a-zA-Z]([-.*][a-zA-Z]\b)+`)
	leetDigits = strings.NewReplacer("0", "o", "1", "i", "3", "e", "4", "a", "5", "s", "7", "t")
)

func unleet(word string) string {
	if strings.Trim(word, "0123456789") == "" {
		return word
	}
	return leetDigits.Replace(word)
}

func unspace(run string) string { return strings.ReplaceAll(run, run[1:2], "") }

func rot13(r rune) rune {
	switch lower := r | 0x20; {
	case lower >= 'a' && lower <= 'm':
		return r + 13
	case lower >= 'n' && lower <= 'z':
		return r - 13
	}
	return r
}
