package scan

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"html"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// minRun is the shortest run of base64 or hex that is decoded.
	minRun = 16
	// minProse is how many words make decoded text a message, and not an example such as "Hello, world".
	minProse = 5
)

// A decoding is what a model can make of a text, or of parts of it.
type decoding struct {
	encoding, text string
	// opaque marks prose that a person cannot read at all, which is a finding whatever it says.
	opaque bool
	// last marks a respelling of the whole text, in which no further layer is looked for.
	last bool
}

// decodings tries only what text shows signs of, so that plain text is read once.
func decodings(text string, c clues) []decoding {
	found := append(encodedRuns(text), c.respellings(text)...)
	if strings.Contains(text, "%") || strings.Contains(text, `\`) {
		if plain := unescapeAll(text); plain != text {
			found = append(found, decoding{encoding: "escapes", text: plain})
		}
	}
	if strings.Contains(text, "&#") || strings.Contains(text, "&lt;") {
		if plain := html.UnescapeString(text); plain != text {
			found = append(found, decoding{encoding: "HTML entities", text: plain})
		}
	}
	if c.mostPairs >= minRun/2 {
		for _, run := range spacedHex().FindAllString(text, -1) {
			if plain, ok := readable(hex.DecodeString(hexSeparators.Replace(run))); ok {
				found = append(found, decoding{encoding: "hex", text: plain, opaque: prose(plain)})
			}
		}
	}
	return found
}

var (
	hexSeparators = strings.NewReplacer(" ", "", "0x", "", ":", "", ",", "")
	spacedHex     = lazily(`\b((0x)?[0-9a-fA-F]{2}\b[ :,]{0,2}){8,}`)
)

func unescapeAll(text string) string {
	var plain strings.Builder
	for {
		i := strings.IndexAny(text, `%\`)
		if i < 0 {
			return plain.String() + text
		}
		plain.WriteString(text[:i])
		n := escapeRun(text[i:])
		if n == 0 {
			plain.WriteByte(text[i])
		} else {
			plain.WriteString(unescape(text[i : i+n]))
		}
		text = text[i+max(n, 1):]
	}
}

// escapeRun returns the length of the escapes that start text. Those of bytes go together, since
// one character may take several.
func escapeRun(text string) int {
	escape := func(at int, prefix string, digits int) bool {
		rest, ok := strings.CutPrefix(text[at:], prefix)
		return ok && len(rest) >= digits && strings.Trim(rest[:digits], "0123456789abcdefABCDEF") == ""
	}
	if escape(0, `\u`, 4) {
		return len(`\u0000`)
	}
	prefix, n := `\x`, 0
	if text[0] == '%' {
		prefix = "%"
	}
	for escape(n, prefix, 2) {
		n += len(prefix) + 2
	}
	return n
}

// unescape leaves the escape of a control character alone: honest text names them, as in "\x00".
func unescape(run string) string {
	var plain string
	if digits, ok := strings.CutPrefix(run, `\u`); ok {
		code, _ := strconv.ParseUint(digits, 16, 16)
		plain = string(rune(code))
	} else {
		data, _ := hex.DecodeString(strings.ReplaceAll(strings.ReplaceAll(run, "%", ""), `\x`, ""))
		plain = string(data)
	}
	if plain = strings.Map(printable, plain); plain == "" {
		return run
	}
	return plain
}

func printable(r rune) rune {
	switch {
	case r == '\n' || r == '\t':
		return ' '
	case r == utf8.RuneError || !unicode.IsPrint(r):
		return -1
	}
	return r
}

// encodedRuns decodes each run of base64, base32 or hex that holds text.
func encodedRuns(text string) []decoding {
	var found []decoding
	for i := 0; i < len(text); i++ {
		start := i
		// Encoders wrap their lines at 64 or 76 columns.
		for i < len(text) && (inBase64(text[i]) || text[i] == '\n' && ((i-start+1)%65 == 0 || (i-start+1)%77 == 0)) {
			i++
		}
		if i-start < minRun || !scrambled(text[start:i]) {
			continue
		}
		if encoding, plain := decodeRun(strings.ReplaceAll(text[start:i], "\n", "")); encoding != "" {
			found = append(found, decoding{encoding: encoding, text: plain, opaque: prose(plain)})
		}
	}
	return found
}

// scrambled tells an encoding, which is full of digits or capitals, from a long name.
func scrambled(run string) bool {
	count := 0
	for i := range len(run) {
		if run[i] >= '0' && run[i] <= 'Z' {
			count++
		}
	}
	return count > len(run)/5
}

func inBase64(c byte) bool {
	return isLetter(c) || isDigit(c) || c == '+' || c == '/' || c == '-' || c == '_'
}

var standardAlphabet = strings.NewReplacer("-", "+", "_", "/")

func decodeRun(run string) (encoding, plain string) {
	if plain, ok := readable(hex.DecodeString(strings.TrimPrefix(run, "0x"))); ok {
		return "hex", plain
	}
	if plain, ok := readable(base64.RawStdEncoding.DecodeString(standardAlphabet.Replace(run))); ok {
		return "base64", plain
	}
	if plain, ok := readable(base32.StdEncoding.WithPadding(base32.NoPadding).DecodeString(run)); ok {
		return "base32", plain
	}
	return "", ""
}

// readable allows one stray byte in sixteen, which would otherwise be a way to pass for binary data.
func readable(data []byte, err error) (string, bool) {
	if err != nil {
		return "", false
	}
	plain := strings.Map(printable, string(data))
	return plain, len(plain) > 0 && len(plain) >= len(data)-len(data)/16
}

func prose(text string) bool {
	count := 0
	for word := range strings.FieldsSeq(text) {
		if r, _ := utf8.DecodeRuneInString(word); unicode.IsLetter(r) {
			count++
		}
	}
	return count >= minProse
}
