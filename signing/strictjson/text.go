package strictjson

import (
	"bytes"
	"errors"
	"fmt"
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

// CheckText says why the result of [Text] is no text in any format, where a parser would only
// point at an odd character.
func CheckText(text []byte) error {
	switch {
	case bytes.HasPrefix(text, []byte(gzipMagic)):
		return errors.New("it is compressed with gzip; give it uncompressed")
	case bytes.IndexByte(text, 0) >= 0:
		return errors.New("it has NUL bytes, as UTF-32 has, or UTF-16 without a byte-order mark; write it as UTF-8")
	case !utf8.Valid(text):
		return fmt.Errorf("line %d: invalid UTF-8, perhaps in a Windows code page; write it as UTF-8", lineAt(text, firstInvalid(text)))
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
