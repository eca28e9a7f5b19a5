package policy

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// The spellings of one call may take baseBytes, and growth times the arguments' size.
	baseBytes, growth, maxSpellingBytes = 1 << 20, 64, 128 << 20
	// minEncoded is the shortest run within other text that is tried as base64 or hex, and minText
	// the shortest text that is kept from among binary data.
	minEncoded, minText = 8, 6
)

// spellings returns every key and string of a JSON value, as sent and as decoded.
func spellings(v any, size int) ([]string, error) {
	var all []string
	seen, room := map[string]bool{}, min(baseBytes+growth*size, maxSpellingBytes)
	add := func(s string) {
		if !seen[s] && room >= 0 {
			seen[s], all, room = true, append(all, s), room-len(s)
		}
	}
	collect(v, add)
	// Only the room ends this early, and that is an error: a layer left on would pass for harmless.
	for i := 0; i < len(all) && room >= 0; i++ {
		decode(all[i], add)
	}
	// Lower case comes last, since it would spoil base64.
	for _, s := range all {
		add(strings.ToLower(s))
	}
	if room < 0 {
		return nil, errors.New("they decode to more text than the limit allows")
	}
	return all, nil
}

func collect(v any, add func(string)) {
	switch v := v.(type) {
	case string:
		add(v)
	case []any:
		for _, item := range v {
			collect(item, add)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			add(key)
			collect(v[key], add)
		}
	}
}

// decode takes one layer off s in each way that it can.
func decode(s string, add func(string)) {
	add(fold(s))
	if strings.Contains(s, "%") {
		add(unescape(s))
	}
	// A form or a query has "+" for a space. Long base64, which this would only double, has "/" and no query.
	if strings.Contains(s, "+") && (!strings.Contains(s, "/") || strings.ContainsAny(s, "?&%")) {
		add(strings.ReplaceAll(s, "+", " "))
	}
	// What stands before an encoded text may look like part of it, so each alignment is tried.
	try := func(run string, alignments int, read func(string) ([]byte, error)) {
		for skip := range min(alignments, len(run)) {
			// Both decoders return what they had read before an error.
			data, _ := read(run[skip:])
			if text := legible(data, skip == 0); text != "" {
				add(text)
			}
		}
	}
	for run := range runs(s, func(r rune) bool { return isAlphanumeric(r) || strings.ContainsRune("+/-_\r\n", r) }) {
		try(strings.Map(standardBase64, run), 4, base64.RawStdEncoding.DecodeString)
	}
	for run := range runs(s, func(r rune) bool { return r < utf8.RuneSelf && unicode.Is(unicode.ASCII_Hex_Digit, r) }) {
		try(run, 2, hex.DecodeString)
	}
}

func isAlphanumeric(r rune) bool {
	return r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
}

func standardBase64(r rune) rune {
	switch r {
	case '-':
		return '+'
	case '_':
		return '/'
	case '\r', '\n':
		return -1
	}
	return r
}

// runs yields the stretches of an alphabet that are long enough, or are all of s but its padding.
func runs(s string, in func(rune) bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		whole := len(strings.TrimRight(s, "="))
		for run := range strings.FieldsFuncSeq(s, func(r rune) bool { return !in(r) }) {
			if (len(run) >= minEncoded || len(run) == whole && whole > 2) && !yield(run) {
				return
			}
		}
	}
}

// legible returns the text in decoded data, a line for each stretch. One stray byte hides nothing.
func legible(data []byte, aligned bool) string {
	var lines []string
	binary := func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) }
	for text := range strings.FieldsFuncSeq(string(data), binary) {
		if len(text) >= minText || aligned && len(text) == len(data) {
			lines = append(lines, text)
		}
	}
	return strings.Join(lines, "\n")
}

// unescape undoes percent-encoding, and leaves a "%" that starts none.
func unescape(s string) string {
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if more, err := hex.AppendDecode(out, []byte(s[i+1:i+3])); err == nil {
				out, i = more, i+2
				continue
			}
		}
		out = append(out, s[i])
	}
	return strings.ToValidUTF8(string(out), "\ufffd")
}

// fold drops accents and what is invisible, and puts ASCII for what looks like it. A host name may
// have an ideographic full stop for a dot.
func fold(s string) string {
	return words.Unmask(strings.ReplaceAll(norm.NFKD.String(s), "。", "."))
}
