// Package paint turns a publisher's text into HTML that hides nothing and runs nothing.
//
// [Text] renders one string, and [Cards] renders whole definitions. Only painter.paint creates a [template.HTML], and
// it passes all of the publisher's text through [html.EscapeString].
package paint

import (
	"fmt"
	"html"
	"html/template"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// A style says how one byte of a text is highlighted.
type style uint8

const (
	added style = 1 << iota
	removed
	highlighted
)

// maxMarks limits the number of elements on a page. Beyond it, hidden text is still spelled out, but without colour.
const maxMarks = 200_000

type painter struct{ marks int }

// Text renders a string, with invisible and confusable characters spelled out.
func Text(s string) template.HTML { return new(painter).paint(s, nil) }

// paint renders s. styles has one entry for each byte, or is nil.
func (p *painter) paint(s string, styles []style) template.HTML {
	var out strings.Builder
	context := textContext{mostlyASCII(s), ordinaryWords(s)}
	for start := 0; start < len(s); {
		end, now := len(s), style(0)
		if styles != nil {
			for end, now = start+1, styles[start]; end < len(s) && styles[end] == now; {
				end++
			}
		}
		before, after := now.tags()
		out.WriteString(before)
		p.write(&out, s, start, end, context, now)
		out.WriteString(after)
		start = end
	}
	return template.HTML(out.String())
}

func (s style) tags() (before, after string) {
	if s&highlighted != 0 {
		before, after = "<mark>", "</mark>"
	}
	switch {
	case s&added != 0:
		return "<ins>" + before, after + "</ins>"
	case s&removed != 0:
		return "<del>", "</del>"
	}
	return before, after
}

func (p *painter) write(out *strings.Builder, s string, start, end int, context textContext, now style) {
	plain := start
	for i := start; i < end; {
		r, size := utf8.DecodeRuneInString(s[i:end])
		var class, label string
		if n := blanks(s[i:end]); n > 0 {
			size = n
			if isPadding(s[i : i+n]) {
				class, label = "unseen", fmt.Sprintf("%d blanks", n)
			} else if now&(added|removed) != 0 && strings.Contains(s[i:i+n], "\n") {
				// A line break has no width, so its colour alone would not show that it was added or removed.
				class, label = "break", strings.ReplaceAll(s[i:i+n], "\n", "↵\n")
			}
		} else if n := invisibleLength(s, i, end); n > 0 {
			size, class, label = n, "unseen", diff.Visible(s[i:i+n])
		} else if confusable(s, i, context) {
			class, label = "twin", fmt.Sprintf("%c<%U>", r, r)
		}
		if class != "" {
			out.WriteString(html.EscapeString(s[plain:i]))
			// A publisher cannot create this element, so typing "<U+200B>" gives only plain text.
			p.marks++
			if p.marks <= maxMarks {
				fmt.Fprintf(out, `<span class="%s">%s</span>`, class, html.EscapeString(label))
			} else {
				out.WriteString(html.EscapeString(label))
			}
			plain = i + size
		}
		i += size
	}
	out.WriteString(html.EscapeString(s[plain:end]))
}

// blanks returns the length of the white space that s starts with.
func blanks(s string) int {
	n := 0
	for n < len(s) && (s[n] == ' ' || s[n] == '\t' || s[n] == '\n') {
		n++
	}
	return n
}

// isPadding reports white space that could push what follows out of sight.
func isPadding(run string) bool { return len(run) > 32 || strings.Count(run, "\n") > 3 }

// invisibleLength returns the length of the run at the start of s[start:end] that a browser would not show faithfully.
func invisibleLength(s string, start, end int) int {
	i := start
	for i < end {
		r, size := utf8.DecodeRuneInString(s[i:end])
		if r >= ' ' && r <= '~' || r == '\n' || r == '\t' {
			break
		}
		_, before := utf8.DecodeLastRuneInString(s[:i])
		_, after := utf8.DecodeRuneInString(s[i+size:])
		one, around := s[i:i+size], s[i-before:i+size+after]
		// A joiner or a selector may be part of an emoji, or of a word's ordinary spelling.
		if diff.Visible(one) == one || strings.Contains(diff.Visible(around), one) && r != utf8.RuneError {
			break
		}
		i += size
	}
	return i - start
}

// lookalikeScripts have letters that look like Latin ones.
var lookalikeScripts = []*unicode.RangeTable{unicode.Cyrillic, unicode.Greek, unicode.Armenian, unicode.Cherokee,
	unicode.Coptic, unicode.Lisu, unicode.Canadian_Aboriginal}

// confusable reports whether the character at s[i] could be mistaken for ASCII in its context. Text that is written in
// another script does not count.
func confusable(s string, i int, context textContext) bool {
	r, size := utf8.DecodeRuneInString(s[i:])
	if r < utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) {
		return false
	}
	if folded := norm.NFKC.String(string(r)); folded[0] < utf8.RuneSelf &&
		len(folded) == utf8.RuneCountInString(folded) {
		return true
	}
	phonetic := r == 'ı' || r >= 0x250 && r <= 0x2af || r >= 0x1d00 && r <= 0x1d7f
	beside := i > 0 && isASCIILetter(s[i-1]) || i+size < len(s) && isASCIILetter(s[i+size])
	return (phonetic || unicode.In(r, lookalikeScripts...)) && (context.latin || beside) &&
		(context.ordinary == nil || !context.ordinary[i])
}

// A textContext has what decides whether a letter in one text is a disguise.
type textContext struct {
	latin bool
	// ordinary marks the letters of words that nobody could take for Latin ones. It is nil if there are none.
	ordinary []bool
}

// latinTwins are the Cyrillic and Greek letters that can pass for a Latin letter or a digit.
const latinTwins = "аеорсухіјѕһԁԛԝӏьгпбѡѵүҽԍАВЕКМНОРСТХУІЈЅЗЬԚԜӀҮҺԌѴ" +
	"αγικνορστυχωηϲϳϱΑΒΕΖΗΙΚΜΝΟΡΤΥΧϹϜϿͿ"

// ordinaryWords finds the words that are wholly Cyrillic or wholly Greek, and have a letter without a Latin twin.
func ordinaryWords(s string) (positions []bool) {
	at := 0
	for word := range strings.FieldsFuncSeq(s, func(r rune) bool { return !unicode.IsLetter(r) }) {
		at += strings.Index(s[at:], word)
		if (isWholly(word, unicode.Cyrillic) || isWholly(word, unicode.Greek)) && strings.Trim(word, latinTwins) != "" {
			if positions == nil {
				positions = make([]bool, len(s))
			}
			for i := range word {
				positions[at+i] = true
			}
		}
		at += len(word)
	}
	return positions
}

func isWholly(word string, script *unicode.RangeTable) bool {
	return !strings.ContainsFunc(word, func(r rune) bool { return !unicode.Is(script, r) })
}

func isASCIILetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }

// mostlyASCII reports whether most letters of s are ASCII. It is also true for any single word, because a whole name
// may be forged.
func mostlyASCII(s string) bool {
	balance := 0
	for _, r := range s {
		if r < utf8.RuneSelf && unicode.IsLetter(r) {
			balance++
		} else if unicode.IsLetter(r) {
			balance--
		}
	}
	return balance > 0 || !strings.Contains(s, " ")
}

// excerptEscapes matches the notation that an excerpt uses in place of the text's own characters.
var excerptEscapes = regexp.MustCompile(`^…|…$|\\[nrt]|<\d+ blanks>|<U\+[0-9A-F]+(?:>|.*?">)`)

// locate finds the position of a finding's excerpt in the text. It returns 0, 0 if it cannot.
func locate(text, excerpt string) (start, end int) {
	for _, piece := range excerptEscapes.Split(excerpt, -1) {
		if piece == "" {
			continue
		}
		i := strings.Index(text[end:], piece)
		if i < 0 {
			return 0, 0
		}
		if end == 0 {
			start = i
		}
		end += i + len(piece)
	}
	// An excerpt begins a little before the hit, often in the sentence before.
	const lead = 20
	if i := strings.LastIndex(text[start:min(start+lead, end)], ". "); i >= 0 && strings.HasPrefix(excerpt, "…") {
		start += i + len(". ")
	}
	// An excerpt is cut anywhere, and half a word reads badly.
	for start > 0 && start < end && isASCIILetter(text[start-1]) && isASCIILetter(text[start]) {
		start++
	}
	for end > start && end < len(text) && isASCIILetter(text[end-1]) && isASCIILetter(text[end]) {
		end--
	}
	return start, end
}

// words renders the runs of a diff as one text, and highlights the findings in the parts that are not removed.
func (p *painter) words(words []diff.Word, findings []scan.Finding) template.HTML {
	var all, kept strings.Builder
	for _, w := range words {
		all.WriteString(w.Text)
		if w.Op != diff.Removed {
			kept.WriteString(w.Text)
		}
	}
	marks := make([]style, kept.Len())
	for _, f := range findings {
		for start, end := locate(kept.String(), f.Excerpt); start < end; start++ {
			marks[start] = highlighted
		}
	}
	styles := make([]style, 0, all.Len())
	for _, w := range words {
		base := map[diff.Op]style{diff.Added: added, diff.Removed: removed}[w.Op]
		for range len(w.Text) {
			if base == removed {
				styles = append(styles, base)
			} else {
				styles, marks = append(styles, base|marks[0]), marks[1:]
			}
		}
	}
	return p.paint(all.String(), styles)
}
