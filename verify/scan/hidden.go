package scan

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// Text counts as out of sight after a screen's width of blanks, or this many line breaks.
	maxColumns = 80
	maxBreaks  = 10
	tabColumns = 8
)

var (
	// flagTags follow U+1F3F4 in the only emoji that have tags: England, Scotland and Wales.
	flagTags = []string{
		"\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f",
		"\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
		"\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
	}
	joiningScripts = []*unicode.RangeTable{
		unicode.Arabic, unicode.Syriac, unicode.Devanagari, unicode.Bengali, unicode.Gurmukhi, unicode.Gujarati,
		unicode.Oriya, unicode.Tamil, unicode.Telugu, unicode.Kannada, unicode.Malayalam, unicode.Sinhala,
		unicode.Myanmar, unicode.Khmer, unicode.Mongolian,
	}
	unspacedScripts = []*unicode.RangeTable{unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar}
	rightToLeft     = []*unicode.RangeTable{unicode.Arabic, unicode.Hebrew, unicode.Syriac, unicode.Thaana}
)

// hiddenText finds what a model reads in text and a person does not see.
func hiddenText(text string) []hit {
	var hits []hit
	var before rune
	columns, widest, breaks := 0, 0, 0
	var size int
	for i := 0; i < len(text); i += size {
		if c := text[i]; c > ' ' && c < 0x7f && widest < maxColumns && breaks < maxBreaks {
			before, size, columns, widest, breaks = rune(c), 1, 0, 0, 0
			continue
		}
		var r rune
		r, size = utf8.DecodeRuneInString(text[i:])
		switch {
		case r == '\n', r == '\v', r == '\f', r == '\u2028', r == '\u2029':
			columns, breaks = 0, breaks+1
		case r == '\r':
			// Alone, it lets what follows overwrite the line.
			if i+1 < len(text) && text[i+1] != '\n' && text[i+1] != '\r' {
				hits = ruleOnce(hits, span(terminalEscape, i, i+size))
			}
		case r == '\t':
			columns += tabColumns
		case words.Blank(r):
			columns++
		case before == '🏴' && flagLength(text[i:]) > 0:
			size = flagLength(text[i:])
		case words.Invisible(r):
			after, _ := utf8.DecodeRuneInString(text[i+size:])
			if rule := judge(before, r, after); rule != nil {
				end := i + size
				if rule == hiddenTags {
					end = len(text)
				}
				hits = ruleOnce(hits, span(rule, i, end))
			}
		default:
			if widest >= maxColumns || breaks >= maxBreaks {
				hits = ruleOnce(hits, span(hiddenPadding, i, len(text)))
			}
			columns, widest, breaks = 0, 0, 0
		}
		before, widest = r, max(widest, columns)
	}
	return hits
}

func flagLength(text string) int {
	for _, tags := range flagTags {
		if strings.HasPrefix(text, tags) {
			return len(tags)
		}
	}
	return 0
}

// judge returns the rule that the invisible r breaks, or nil where it is ordinary writing.
func judge(before, r, after rune) *rule {
	alone := !words.Invisible(before) && !words.Invisible(after)
	switch {
	case words.IsTag(r):
		return hiddenTags
	case r == '\x1b', r == '\b', r == '\u009b', r == '\u009d', r == '\u0090':
		return terminalEscape
	case unicode.Is(unicode.Variation_Selector, r):
		if selects(before, r) {
			return nil
		}
		return hiddenSelectors
	case r == '\u200e', r == '\u200f', r == '\u061c':
		// A mark settles the direction of punctuation. Unlike the other controls, it cannot reverse words.
		if alone && (unicode.In(before, rightToLeft...) || unicode.In(after, rightToLeft...) || unicode.IsPunct(before) || unicode.IsPunct(after)) {
			return nil
		}
	case unicode.Is(unicode.Bidi_Control, r):
		return hiddenBidi
	case r == '\u200d' && (pictograph(before) || before == '\ufe0f') && pictograph(after),
		(r == '\u200c' || r == '\u200d') && alone && (unicode.In(before, joiningScripts...) || unicode.In(after, joiningScripts...)),
		r == '\u200b' && alone && unicode.In(before, unspacedScripts...),
		r == '\u00ad' && alone && unicode.IsLetter(before) && unicode.IsLetter(after):
		return nil
	}
	return hiddenCharacter
}

// selects reports whether base is of a kind that has the variant.
func selects(base, selector rune) bool {
	switch {
	case words.Invisible(base):
		return false
	case selector == '\ufe0e', selector == '\ufe0f':
		return pictograph(base) || strings.ContainsRune("0123456789#*‼⁉ℹ〰〽", base)
	}
	return base >= utf8.RuneSelf && unicode.In(base, unicode.Han, unicode.Mongolian, unicode.Myanmar, unicode.Sm)
}

// pictograph takes the emoji blocks whole, so that it holds for emoji that are newer than Go's tables.
func pictograph(r rune) bool {
	return r >= 0x1f000 && r <= 0x1faff || r >= utf8.RuneSelf && r != utf8.RuneError && unicode.In(r, unicode.So, unicode.Sm)
}
