package secret

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"html"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Hidden takes the place of a credential in a text.
const Hidden = "[hidden]"

const (
	// maxEscapeLevels bounds how often the escapes of a text are undone, as for a URL in JSON in JSON.
	maxEscapeLevels = 4
	// pieceBytes is how much of a long value is recognised without the rest.
	pieceBytes = 64
	// A text is searched in parts of partBytes. A value is found across their border if escapes and gaps have made
	// it at most maxGrowth times as long.
	partBytes, maxGrowth = 256 << 10, 32
)

// A Set finds values in a text: as they are or in base64 or hex, escaped for JSON, a URL or HTML, and broken up by
// white space or invisible characters. The time grows with the length of the text, and hardly with the values.
type Set []spelling

// A spelling is one way to write a value.
type spelling struct {
	text string
	// withoutGaps is the text to look for if white space is ignored. It is empty if that could be ordinary words.
	withoutGaps string
}

// NewSet returns the set of those values that have at least [MinLength] bytes.
func NewSet(values ...string) Set {
	var texts []string
	for _, value := range values {
		if len(value) < MinLength {
			continue
		}
		digits := hex.EncodeToString([]byte(value))
		texts = append(append(texts, digits, strings.ToUpper(digits)), inBase64(value)...)
		texts = append(texts, pieces(value)...)
		for _, text := range []string{value, strings.ReplaceAll(value, " ", "+")} {
			// A part of the value may look like an escape, and is then undone together with the real ones.
			// A final backslash makes one with whatever follows it.
			for range maxEscapeLevels + 1 {
				texts, text = append(texts, text, strings.TrimRight(text, `\`)), rewrite(text, escapes)
			}
		}
	}
	texts = slices.DeleteFunc(texts, func(text string) bool { return len(text) < MinLength })
	slices.Sort(texts)
	var set Set
	for _, text := range slices.Compact(texts) {
		s := spelling{text, rewrite(text, gaps)}
		if len(s.withoutGaps) < minWordLength || strings.TrimFunc(s.withoutGaps, unicode.IsLower) == "" {
			s.withoutGaps = ""
		}
		set = append(set, s)
	}
	return set
}

// pieces returns the parts of a long key, so that it is also hidden where a server has cut it short.
func pieces(value string) (texts []string) {
	for ; len(value) > pieceBytes; value = value[pieceBytes:] {
		// A document or a URL has parts that are no secret.
		if piece := value[:pieceBytes]; !strings.ContainsAny(piece, " \n\":") && LooksRandom(piece) {
			texts = append(texts, piece)
		}
	}
	return texts
}

// inBase64 returns the characters that a value gives in base64, wherever it starts in what is encoded.
func inBase64(value string) (texts []string) {
	for offset := range 3 {
		padded := strings.Repeat(" ", offset) + value
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			// The characters at both ends also depend on the value's neighbours.
			texts = append(texts, encoding.EncodeToString([]byte(padded))[(offset*8+5)/6:len(padded)*8/6])
		}
	}
	return texts
}

// FoundIn reports whether text has one of the values.
func (set Set) FoundIn(text string) bool { return set.Find(text) != nil }

// Redact returns text with [Hidden] in place of each value.
func (set Set) Redact(text string) string {
	return Replace(text, set.Find(text), func(Span) string { return Hidden })
}

// A Span is the bytes of a text from Start up to End.
type Span struct{ Start, End int }

// Merge sorts spans, and joins those that overlap.
func Merge(spans []Span) (merged []Span) {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	for _, s := range spans {
		if last := len(merged) - 1; last >= 0 && s.Start < merged[last].End {
			merged[last].End = max(merged[last].End, s.End)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// Replace returns text with another text in place of each span. The spans must be merged.
func Replace(text string, spans []Span, with func(Span) string) string {
	return rewrite(text, func(string) iter.Seq2[Span, string] {
		return func(yield func(Span, string) bool) {
			for _, s := range spans {
				if !yield(s, with(s)) {
					return
				}
			}
		}
	})
}

// Find returns the merged spans of text that hold a value.
func (set Set) Find(text string) (found []Span) {
	overlap := 0
	for _, s := range set {
		overlap = max(overlap, maxGrowth*len(s.text))
	}
	// The search makes copies, so a long text is read in parts that overlap.
	for start, step := 0, max(partBytes, overlap); overlap > 0 && start < len(text); start += step {
		for _, s := range set.find(text[start:min(len(text), start+step+overlap)], maxEscapeLevels) {
			found = append(found, Span{start + s.Start, start + s.End})
		}
	}
	return Merge(found)
}

// find looks in the text as it is, and then with one level of escapes undone. At the last level it also looks in
// the text without its gaps.
func (set Set) find(text string, levels int) []Span {
	found := set.occurrences(text, func(s spelling) string { return s.text })
	if unescaped := rewrite(text, escapes); levels > 0 && unescaped != text {
		return Merge(append(found, beforeRewrite(set.find(unescaped, levels-1), text, escapes)...))
	}
	broken := set.occurrences(rewrite(text, gaps), func(s spelling) string { return s.withoutGaps })
	return Merge(append(found, beforeRewrite(broken, text, gaps)...))
}

// occurrences finds one form of every spelling in a single pass. It compares only where the next four bytes have the
// hash of some spelling's start.
func (set Set) occurrences(text string, form func(spelling) string) (found []Span) {
	hash := func(s string) uint32 {
		return (uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24) * 2654435761 >> 16
	}
	var starts [1 << 16 / 64]uint64
	for _, s := range set {
		if form(s) != "" {
			starts[hash(form(s))/64] |= 1 << (hash(form(s)) % 64)
		}
	}
	// ends has the end of each spelling's last occurrence.
	ends := make([]int, len(set))
	for i := range len(text) - 3 {
		if h := hash(text[i : i+4]); starts[h/64]&(1<<(h%64)) == 0 {
			continue
		}
		for j, s := range set {
			if sought := form(s); sought != "" && i >= ends[j] && strings.HasPrefix(text[i:], sought) {
				ends[j] = i + len(sought)
				found = append(found, Span{i, ends[j]})
			}
		}
	}
	return Merge(found)
}

// An editor yields the spans of a text that it would change, in order, each with its replacement.
type editor func(text string) iter.Seq2[Span, string]

func rewrite(text string, edits editor) string {
	var out strings.Builder
	done := 0
	for span, with := range edits(text) {
		if done == 0 {
			out.Grow(len(text))
		}
		out.WriteString(text[done:span.Start])
		out.WriteString(with)
		done = span.End
	}
	if done == 0 {
		return text
	}
	out.WriteString(text[done:])
	return out.String()
}

// beforeRewrite takes merged spans of a rewritten text, and moves them to where they were in the text itself.
func beforeRewrite(spans []Span, text string, edits editor) []Span {
	if spans == nil {
		return nil
	}
	// The first starts and ends have been moved already. removed is what the edits so far have taken from the text.
	starts, ends, removed := 0, 0, 0
	moveUpTo := func(position, length int) {
		for ; starts < len(spans) && spans[starts].Start < position+length; starts++ {
			spans[starts].Start = min(spans[starts].Start, position) + removed
		}
		for ; ends < len(spans) && spans[ends].End <= position; ends++ {
			spans[ends].End += removed
		}
	}
	for span, with := range edits(text) {
		moveUpTo(span.Start-removed, len(with))
		removed += span.End - span.Start - len(with)
	}
	moveUpTo(len(text)-removed, 0)
	// Two spans may have shared the bytes of one escaped character.
	return Merge(spans)
}

// gaps removes white space and invisible characters.
func gaps(text string) iter.Seq2[Span, string] {
	return func(yield func(Span, string) bool) {
		for i, r := range text {
			isGap := r <= ' ' || r >= utf8.RuneSelf && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
			if isGap && !yield(Span{i, i + utf8.RuneLen(r)}, "") {
				return
			}
		}
	}
}

// escapes undoes one level of the escapes of JSON and programming languages, of URLs and of HTML.
func escapes(text string) iter.Seq2[Span, string] {
	return func(yield func(Span, string) bool) {
		for i := 0; i < len(text); i++ {
			if c := text[i]; c != '\\' && c != '%' && c != '&' {
				continue
			}
			if meaning, length := unescape(text[i:]); length > 0 {
				if !yield(Span{i, i + length}, meaning) {
					return
				}
				i += length - 1
			}
		}
	}
}

// maxEntityBytes is the length of an HTML entity such as "&#x0001F600;".
const maxEntityBytes = 12

// unescape reads the escape that text begins with. The length is 0 if there is none.
func unescape(text string) (meaning string, length int) {
	switch {
	case len(text) < 2:
	case text[0] == '&':
		name, _, found := strings.Cut(text[1:min(len(text), maxEntityBytes)], ";")
		if length = len(name) + len("&;"); found && !strings.Contains(name, "&") {
			if meaning = html.UnescapeString(text[:length]); utf8.RuneCountInString(meaning) == 1 {
				return meaning, length
			}
		}
	case text[0] == '%':
		if b, ok := hexNumber(text[1:], 2); ok {
			return string([]byte{byte(b)}), len("%00")
		}
	case text[1] == 'x':
		if b, ok := hexNumber(text[2:], 2); ok {
			return string([]byte{byte(b)}), len(`\x00`)
		}
	case text[1] == 'U':
		if r, ok := hexNumber(text[2:], 8); ok {
			return string(r), len(`\U00000000`)
		}
	case text[1] == 'u':
		return unescapeUTF16(text)
	case text[1] < utf8.RuneSelf && (unicode.IsPunct(rune(text[1])) || unicode.IsSymbol(rune(text[1]))):
		return text[1:2], 2
	default:
		if i := strings.IndexByte("bfnrt", text[1]); i >= 0 {
			return "\b\f\n\r\t"[i : i+1], 2
		}
	}
	return "", 0
}

// unescapeUTF16 reads an escape such as \u00e9, or a pair of them that makes one character.
func unescapeUTF16(text string) (meaning string, length int) {
	const size = len(`\u0000`)
	first, ok := hexNumber(text[2:], 4)
	if !ok {
		return "", 0
	}
	if rest, more := strings.CutPrefix(text[size:], `\u`); more && utf16.IsSurrogate(first) {
		second, _ := hexNumber(rest, 4)
		if r := utf16.DecodeRune(first, second); r != utf8.RuneError {
			return string(r), 2 * size
		}
	}
	return string(first), size
}

// hexNumber reads a number with so many digits from the start of text.
func hexNumber(text string, digits int) (rune, bool) {
	if len(text) < digits {
		return 0, false
	}
	n, err := strconv.ParseUint(text[:digits], 16, 31)
	return rune(n), err == nil
}
