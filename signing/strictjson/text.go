package strictjson

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
)

const (
	bomUTF8    = "\xef\xbb\xbf"
	bomUTF16LE = "\xff\xfe"
	bomUTF16BE = "\xfe\xff"
)

// Text returns a file that a person saved as plain UTF-8: it drops a byte-order mark and converts
// UTF-16, which a PowerShell redirect writes. Signed bytes must never pass through it.
func Text(data []byte) []byte {
	if !hasBOM(data) {
		return data
	}
	if rest, ok := bytes.CutPrefix(data, []byte(bomUTF8)); ok {
		return rest
	}
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data)
	if err != nil {
		return data
	}
	return text
}

func hasBOM(data []byte) bool {
	return bytes.HasPrefix(data, []byte(bomUTF8)) || bytes.HasPrefix(data, []byte(bomUTF16LE)) || bytes.HasPrefix(data, []byte(bomUTF16BE))
}
