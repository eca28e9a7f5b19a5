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
	// The decoded strings of one call may use baseBytes plus growth times the size of its arguments, up to
	// maxDecodedBytes.
	baseBytes, growth, maxDecodedBytes = 1 << 20, 64, 128 << 20
	// minEncoded is the shortest run inside other text that is decoded as base64 or hex. minText is the shortest text
	// that is kept when binary data surrounds it.
	minEncoded, minText = 8, 6
)

// decodedStrings returns every key and string of a JSON value, both as it was sent and in each decoded form.
func decodedStrings(v any, size int) ([]string, error) {
	var all []string
	seen, room := map[string]bool{}, min(baseBytes+growth*size, maxDecodedBytes)
	add := func(s string) {
		if !seen[s] && room >= 0 {
			seen[s], all, room = true, append(all, s), room-len(s)
		}
	}
	collect(v, add)
	// Running out of room is an error, because text that was left encoded would look harmless to the rules.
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

// decode removes one layer of encoding from s, in each way that applies.
func decode(s string, add func(string)) {
	if strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		add(fold(s))
	}
	if strings.Contains(s, "%") {
		add(unescape(s))
	}
	// Forms and queries write a space as "+". Text with "/" and no sign of a query is probably base64, and is skipped
	// to save room.
	if strings.Contains(s, "+") && (!strings.Contains(s, "/") || strings.ContainsAny(s, "?&%")) {
		add(strings.ReplaceAll(s, "+", " "))
	}
	// The characters before an encoded text may look like part of it, so each alignment is tried.
	try := func(run string, alignments int, read func(string) ([]byte, error)) {
		for skip := range min(alignments, len(run)) {
			// Both decoders return what they had read before an error.
			data, _ := read(run[skip:])
			if text := readableText(data, skip == 0); text != "" {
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

// runs yields each run of characters from an alphabet that has at least minEncoded bytes, or is the whole of s without
// padding.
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

// readableText returns the readable parts of decoded data, one on each line, so that a stray byte cannot hide them.
func readableText(data []byte, aligned bool) string {
	var lines []string
	binary := func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) }
	for text := range strings.FieldsFuncSeq(string(data), binary) {
		if len(text) >= minText || aligned && len(text) == len(data) {
			lines = append(lines, text)
		}
	}
	return strings.Join(lines, "\n")
}

// unescape undoes all percent-encoding. A "%" that starts no escape is kept.
func unescape(s string) string {
	return strings.ToValidUTF8(normalEscapes(s, func(rune) bool { return true }), "\ufffd")
}

// fold removes accents and invisible characters, and replaces characters that look like ASCII with ASCII. That includes
// the ideographic full stop, which works as a dot in a host name.
func fold(s string) string {
	return words.Unmask(strings.ReplaceAll(norm.NFKD.String(s), "。", "."))
}
