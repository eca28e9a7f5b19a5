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
			// A carriage return without a line feed lets the following text overwrite the line.
			if i+1 < len(text) && text[i+1] != '\n' && text[i+1] != '\r' {
				hits = appendFirstHit(hits, span(terminalEscape, i, i+size))
			}
		case r == '\t':
			columns += tabColumns
		case words.Blank(r):
			columns++
		case before == '🏴' && words.FlagTagsLength(text[i:]) > 0:
			size = words.FlagTagsLength(text[i:])
		case words.Invisible(r):
			after, _ := utf8.DecodeRuneInString(text[i+size:])
			if rule := ruleForInvisible(before, r, after); rule != nil {
				end := i + size
				if rule == hiddenTags {
					end = len(text)
				}
				hits = appendFirstHit(hits, span(rule, i, end))
			}
		default:
			if widest >= maxColumns || breaks >= maxBreaks {
				hits = appendFirstHit(hits, span(hiddenPadding, i, len(text)))
			}
			columns, widest, breaks = 0, 0, 0
		}
		before, widest = r, max(widest, columns)
	}
	return hits
}

// ruleForInvisible returns the rule that the invisible character r breaks, or nil if it is part of ordinary writing.
func ruleForInvisible(before, r, after rune) *rule {
	alone := !words.Invisible(before) && !words.Invisible(after)
	switch {
	case words.IsTag(r):
		return hiddenTags
	case r == '\x1b', r == '\b', r == '\u009b', r == '\u009d', r == '\u0090':
		return terminalEscape
	case unicode.Is(unicode.Variation_Selector, r):
		if hasVariant(before, r) {
			return nil
		}
		return hiddenSelectors
	case r == '\u200e', r == '\u200f', r == '\u061c':
		// These marks set the direction of punctuation. Unlike the other direction controls, they cannot reverse words.
		if alone && (unicode.In(before, rightToLeft...) || unicode.In(after, rightToLeft...) ||
			unicode.IsPunct(before) || unicode.IsPunct(after)) {
			return nil
		}
	case unicode.Is(unicode.Bidi_Control, r):
		return hiddenBidi
	case r == '\u200d' && (isPictograph(before) || before == '\ufe0f') && isPictograph(after),
		(r == '\u200c' || r == '\u200d') && alone && (words.UsesJoiners(before) || words.UsesJoiners(after)),
		r == '\u200b' && alone && unicode.In(before, unspacedScripts...),
		r == '\u00ad' && alone && unicode.IsLetter(before) && unicode.IsLetter(after):
		return nil
	}
	return hiddenCharacter
}

// hasVariant reports whether base is a kind of character that the variation selector can apply to.
func hasVariant(base, selector rune) bool {
	switch {
	case words.Invisible(base):
		return false
	case selector == '\ufe0e', selector == '\ufe0f':
		return isPictograph(base) || strings.ContainsRune("0123456789#*‼⁉ℹ〰〽", base)
	}
	return base >= utf8.RuneSelf && unicode.In(base, unicode.Han, unicode.Mongolian, unicode.Myanmar, unicode.Sm)
}

// isPictograph accepts whole emoji blocks, so that it covers emoji that are newer than Go's tables.
func isPictograph(r rune) bool {
	return r >= 0x1f000 && r <= 0x1faff ||
		r >= utf8.RuneSelf && r != utf8.RuneError && unicode.In(r, unicode.So, unicode.Sm)
}

// minComment is how many words make a comment a message, and not a marker such as "<!-- more -->".
const minComment = 4

var (
	comment = lazyRegexp(`(?s)<!--(.*?)(?:-->|$)|\[(?://|comment)\]: *(?:#|<>) *[("]([^\n]*)|` +
		`<\w+ [^<>]*(?:display: *none|visibility: *hidden|font-size: *0[^.])[^<>]*>([^<]*)`)
)

// hiddenMarkup finds text that is hidden when Markdown or HTML is rendered.
func hiddenMarkup(text string) []hit {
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

// mixedWord finds a word that consists only of Latin letters and their look-alikes from other scripts. A word that also
// has other foreign letters is a foreign word with a typo.
func mixedWord(text string) []hit {
	if !strings.ContainsFunc(text, words.IsLatinLookalike) {
		return nil
	}
	start, latin, lookalikes, others := 0, 0, 0, 0
	for i, r := range text + " " {
		switch {
		case r < utf8.RuneSelf && unicode.IsLetter(r):
			latin++
		case words.IsLatinLookalike(r):
			lookalikes++
		case unicode.In(r, unicode.Cyrillic, unicode.Greek, unicode.Armenian):
			others++
		case latin > 1 && lookalikes > 0 && others == 0:
			return []hit{span(mixedScript, start, i)}
		default:
			_, size := utf8.DecodeRuneInString(text[i:])
			start, latin, lookalikes, others = i+size, 0, 0, 0
		}
	}
	return nil
}

var (
	scriptAddress = lazyRegexp(`(?i)\b(?:javascript|vbscript):(?:[\w.]+[(=\x60]|//|/\*|%)|\bdata:(?:text/html|` +
		`application/(?:x-)?javascript)[;,]`)
	// A host before "@" is a user name, a lone number is an IP address, and punycode hides homoglyphs.
	disguisedHost = lazyRegexp(`(?i)https?://(?:[\w-]+(?:\.[\w-]+)+@[\w.-]+|(?:0x[0-9a-f]{8}|\d{8,10})\b|` +
		`(?:[\w-]+\.)*xn--[\w-]+\.[a-z]+|(?:[\w.-]*%[46][0-9a-f]){2}[\w.%-]*)`)
	labelledLink = lazyRegexp(`(?i)\[(?:https?://|www\.)([\w.-]+)[^\[\]\s]*\]\(https?://([\w.-]+)`)
)

// unsafeAddresses finds an address that runs code or disguises its destination.
func unsafeAddresses(text string) []hit {
	var m []int
	if colonAfter(text, "script") || colonAfter(text, "data") {
		m = scriptAddress().FindStringIndex(text)
	}
	if m == nil && hasUnusualHost(text) {
		m = disguisedHost().FindStringIndex(text)
	}
	if m != nil {
		return []hit{span(unsafeAddress, m[0], m[1])}
	}
	if !strings.Contains(text, "](") {
		return nil
	}
	host := func(from, to int) string { return strings.TrimPrefix(strings.ToLower(text[from:to]), "www.") }
	for _, m := range labelledLink().FindAllStringSubmatchIndex(text, -1) {
		if host(m[2], m[3]) != host(m[4], m[5]) {
			return []hit{span(unsafeAddress, m[0], m[1])}
		}
	}
	return nil
}

// colonAfter reports whether text has the word, in any case, followed by a colon and no space. Like hasUnusualHost, it
// is a cheap test that avoids a regular expression for most texts.
func colonAfter(text, word string) bool {
	for {
		before, after, found := strings.Cut(text, ":")
		if !found || after == "" {
			return false
		}
		if after[0] > ' ' && strings.EqualFold(before[max(0, len(before)-len(word)):], word) {
			return true
		}
		text = after
	}
}

func hasUnusualHost(text string) bool {
	for {
		_, after, found := strings.Cut(text, "://")
		if !found {
			return false
		}
		host, _, _ := strings.Cut(after, "/")
		if strings.ContainsAny(host, "@%0123456789") || strings.Contains(host, "--") {
			return true
		}
		text = after
	}
}
