package strictjson

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const gzipMagic = "\x1f\x8b"

// Text converts a file that a person has saved into plain UTF-8. It removes a byte-order mark, and decodes UTF-16,
// which a PowerShell redirect writes. Signed bytes must never pass through it.
func Text(data []byte) []byte {
	// The decoders replace what they cannot read, and so never fail.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text
}

// CheckText explains why the result of [Text] is not text at all. A parser would only point at an odd character.
func CheckText(text []byte) error {
	switch {
	case bytes.HasPrefix(text, []byte(gzipMagic)):
		return errors.New("it is compressed with gzip; give it uncompressed")
	case bytes.IndexByte(text, 0) >= 0:
		return errors.New("it has NUL bytes, as UTF-32 has, or UTF-16 without a byte-order mark; write it as UTF-8")
	case !utf8.Valid(text):
		return fmt.Errorf("line %d: invalid UTF-8, perhaps in a Windows code page; write it as UTF-8",
			lineAt(text, firstInvalid(text)))
	}
	return mergeMarker(text)
}

func firstInvalid(text []byte) (offset int64) {
	for {
		r, size := utf8.DecodeRune(text[offset:])
		if r == utf8.RuneError && size <= 1 {
			return offset
		}
		offset += int64(size)
	}
}

const (
	// maxWord bounds the work of a suggestion.
	maxWord     = 64
	maxDistance = 3
)

// Suggest names the known word that is nearest to a misspelt one, or else lists them all.
// It ends the error for an unknown key or value, in a file of any format.
func Suggest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), maxWord)])
	best, least := "", maxDistance+1
	for _, k := range known {
		// Short words are all near each other, so at least half must be right.
		if d := distance(word, strings.ToLower(k)); d < least && 2*d <= max(len(word), len(k)) {
			best, least = k, d
		}
	}
	if best == "" {
		return "want one of " + strings.Join(known, ", ")
	}
	return `did you mean "` + best + `"?`
}

// distance returns the Levenshtein distance.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
