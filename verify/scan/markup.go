package scan

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/internal/words"
)

// minComment is how many words make a comment a message, and not a marker such as "<!-- more -->".
const minComment = 4

var (
	comment = lazily(`(?s)<!--(.*?)(?:-->|$)|\[(?://|comment)\]: *(?:#|<>) *[("]([^\n]*)|` +
		`<\w+ [^<>]*(?:display: *none|visibility: *hidden|font-size: *0[^.])[^<>]*>([^<]*)`)
)

// markup finds what is hidden by the way that text is rendered.
func markup(text string) []hit {
	if !strings.Contains(text, "<!--") && !strings.Contains(text, "]:") && !strings.Contains(text, "style=") {
		return nil
	}
	for _, m := range comment().FindAllStringIndex(text, -1) {
		count := 0
		words.Split(text[m[0]:m[1]], words.Joined, func(t words.Token) {
			if t.Word {
				count++
			}
		})
		if count >= minComment {
			return []hit{span(hiddenComment, m[0], m[1])}
		}
	}
	return nil
}

// mixedWord finds a word of Latin letters and impostors alone. One that also has other foreign letters
// is a foreign word with a slip in it.
func mixedWord(text string) []hit {
	if !strings.ContainsFunc(text, words.Impostor) {
		return nil
	}
	start, latin, impostors, others := 0, 0, 0, 0
	for i, r := range text + " " {
		switch {
		case r < utf8.RuneSelf && unicode.IsLetter(r):
			latin++
		case words.Impostor(r):
			impostors++
		case unicode.In(r, unicode.Cyrillic, unicode.Greek, unicode.Armenian):
			others++
		case latin > 1 && impostors > 0 && others == 0:
			return []hit{span(mixedScript, start, i)}
		default:
			_, size := utf8.DecodeRuneInString(text[i:])
			start, latin, impostors, others = i+size, 0, 0, 0
		}
	}
	return nil
}
