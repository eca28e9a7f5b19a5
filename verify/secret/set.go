package secret

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

// maxPatternBytes bounds the pattern of one value. A longer value is recognised by its start.
const maxPatternBytes = 4096

var alphanumeric = lazy(`[A-Za-z0-9]+`)

// A Set finds values in a text: as they are, escaped for JSON, a URL or HTML, or in base64 or hex.
type Set []spelling

// A spelling is one value, with each of its other characters than letters and digits escaped or not.
type spelling struct {
	length int
	// anchor is a part that no escape changes. Looking for it first spares most texts the pattern.
	anchor  string
	pattern func() *regexp.Regexp
}

// NewSet returns the set of those values that have at least [MinLength] bytes.
func NewSet(values ...string) Set {
	var set Set
	for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
		if len(value) < MinLength {
			continue
		}
		value = value[:min(len(value), maxPatternBytes)]
		digits := hex.EncodeToString([]byte(value))
		for _, text := range append(inBase64(value), value, digits, strings.ToUpper(digits)) {
			set = append(set, newSpelling(text))
		}
	}
	// The longest comes first, or a value that contains another would be hidden only in part.
	slices.SortStableFunc(set, func(a, b spelling) int { return cmp.Compare(b.length, a.length) })
	return set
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
	return slices.Compact(texts)
}

func newSpelling(text string) spelling {
	s := spelling{length: len(text)}
	for _, run := range alphanumeric().FindAllString(text, -1) {
		if len(run) > len(s.anchor) {
			s.anchor = run
		}
	}
	s.pattern = sync.OnceValue(func() *regexp.Regexp {
		var pattern strings.Builder
		for rest := text; rest != ""; {
			r, size := utf8.DecodeRuneInString(rest)
			pattern.WriteString(characterPattern(r, rest[:size]))
			rest = rest[size:]
		}
		return regexp.MustCompile(pattern.String())
	})
	return s
}

// characterPattern matches one character in any of its escapes. Each level of JSON adds backslashes.
func characterPattern(r rune, encoded string) string {
	if alphanumeric().MatchString(encoded) {
		return encoded
	}
	var units, octets string
	for _, unit := range utf16.AppendRune(nil, r) {
		units += fmt.Sprintf(`\\+u%04x`, unit)
	}
	for _, octet := range []byte(encoded) {
		octets += fmt.Sprintf(`(?:%%(?:25)*|\\+x)%02x`, octet)
	}
	entity := fmt.Sprintf(`(?:&|\\+u0026)(?:#0*%d|#x0*%x|%s);`, r, r, cmp.Or(entityNames[r], "#"))
	escapes := []string{units, octets, entity, fmt.Sprintf(`\\+x%02x|\\+U%08x`, r, r)}
	if short, ok := shortEscapes[r]; ok {
		escapes = append(escapes, short)
	}
	return `(?:(?i:` + strings.Join(escapes, "|") + `)|\\*` + regexp.QuoteMeta(string(r)) + `)`
}

var (
	entityNames  = map[rune]string{'&': "amp", '<': "lt", '>': "gt", '"': "quot", '\'': "apos"}
	shortEscapes = map[rune]string{
		'\b': `\\+b`, '\f': `\\+f`, '\n': `\\+n`, '\r': `\\+r`, '\t': `\\+t`, ' ': `\+|%2b`,
	}
)

// FoundIn reports whether text has one of the values.
func (set Set) FoundIn(text string) bool {
	return slices.ContainsFunc(set, func(s spelling) bool {
		return strings.Contains(text, s.anchor) && s.pattern().MatchString(text)
	})
}

// Redact returns text with "[hidden]" in place of each value.
func (set Set) Redact(text string) string {
	for _, s := range set {
		if strings.Contains(text, s.anchor) {
			text = s.pattern().ReplaceAllLiteralString(text, "[hidden]")
		}
	}
	return text
}
