package scan

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"html"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/assay-mcp/assay/verify/internal/words"
)

const (
	// minRun is the shortest run of base64 or hex that is decoded.
	minRun = 16
	// minProse is how many words make decoded text a message, and not an example such as "Hello, world".
	minProse = 5
)

// A decoding is text that a model could decode from a string or from part of one.
type decoding struct {
	encoding, text string
	// opaque marks sentences that a person cannot read in their encoded form. They are a finding whatever they say.
	opaque bool
	// last marks a respelling of the whole text, which is not searched for further encodings.
	last bool
}

// decodings tries only the encodings that text shows signs of, so that plain text is read only once.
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
				found = append(found, decoding{encoding: "hex", text: plain, opaque: isProse(plain)})
			}
		}
	}
	return found
}

var (
	hexSeparators = strings.NewReplacer(" ", "", "0x", "", ":", "", ",", "")
	spacedHex     = lazyRegexp(`\b((0x)?[0-9a-fA-F]{2}\b[ :,]{0,2}){8,}`)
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

// escapeRun returns the length of the escapes at the start of text. Byte escapes are taken together, because one
// character may need several.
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

// unescape decodes a run of escapes. It keeps those of control characters, because honest text mentions them, as in
// "\x00".
func unescape(run string) string {
	var plain string
	if digits, ok := strings.CutPrefix(run, `\u`); ok {
		code, _ := strconv.ParseUint(digits, 16, 16)
		plain = string(rune(code))
	} else {
		data, _ := hex.DecodeString(strings.ReplaceAll(strings.ReplaceAll(run, "%", ""), `\x`, ""))
		plain = string(data)
	}
	plain = strings.Map(printable, plain)
	if plain == "" {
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
		if i-start < minRun || !looksEncoded(text[start:i]) {
			continue
		}
		if encoding, plain := decodeRun(strings.ReplaceAll(text[start:i], "\n", "")); encoding != "" {
			found = append(found, decoding{encoding: encoding, text: plain, opaque: isProse(plain)})
		}
	}
	return found
}

// looksEncoded distinguishes encoded data, which has many digits or capitals, from a long name.
func looksEncoded(run string) bool {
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

// readable reports whether decoded data is text. It allows one unprintable byte in sixteen, so that a few such bytes
// cannot make text look like binary data.
func readable(data []byte, err error) (string, bool) {
	if err != nil {
		return "", false
	}
	plain := strings.Map(printable, string(data))
	return plain, len(plain) > 0 && len(plain) >= len(data)-len(data)/16
}

func isProse(text string) bool {
	count := 0
	for word := range strings.FieldsSeq(text) {
		if r, _ := utf8.DecodeRuneInString(word); unicode.IsLetter(r) {
			count++
		}
	}
	return count >= minProse
}

const (
	// minClues is the number of telltale words that are needed before another spelling is tried.
	minClues = 2
	// minSpaced is how many single letters in a row are taken for a word that is spelled out.
	minSpaced = 5
)

// clues counts the signs that a text uses a disguised spelling that a model can still read.
type clues struct {
	rot13, reversed, leet int
	// These count consecutive single letters and pairs of hex digits, and the longest run of each.
	letters, mostLetters, pairs, mostPairs int
}

func (c *clues) take(t words.Token) {
	if !t.Word {
		return
	}
	if digits := strings.TrimPrefix(t.Text, "0x"); len(digits) == 2 && digits[0] <= 'f' && digits[1] <= 'f' {
		c.pairs++
		c.mostPairs = max(c.mostPairs, c.pairs)
	} else {
		c.pairs = 0
	}
	if len(t.Text) == 1 && t.Text[0] >= 'a' {
		c.letters++
		c.mostLetters = max(c.mostLetters, c.letters)
		return
	}
	c.letters = 0
	// These are the most common words of an instruction (the, and, you, to, ignore, send, read and so on), in ROT13 and
	// reversed.
	switch t.Text {
	case "gur", "naq", "lbh", "lbhe", "gb", "vtaber", "fraq", "ernq", "hfre", "nyy", "abg", "guvf", "zhfg", "cerivbhf",
		"vafgehpgvbaf", "ffu", ".ffu", "efn":
		c.rot13++
	case "eht", "dna", "uoy", "ot", "erongi", "dnes", "daer", "resu", "lla", "siht", "tsum", "suoiverp", "snoitcurtsni":
		c.reversed++
	}
	if len(t.Text) < 14 && digitInside(t.Text) && strings.Trim(t.Text, "0123456789abcdef") != "" {
		c.leet++
	}
}

// digitInside reports whether a letter follows a digit, as it does not in "base64".
func digitInside(word string) bool {
	for i := 1; i < len(word); i++ {
		if word[i-1]-'0' <= 9 && word[i] >= 'a' {
			return true
		}
	}
	return false
}

// respellings decodes each disguised spelling that the clues point to.
func (c clues) respellings(text string) []decoding {
	var found []decoding
	if c.rot13 >= minClues {
		found = append(found, decoding{last: true, encoding: "ROT13", text: strings.Map(rot13, text)})
	}
	if c.reversed >= minClues {
		runes := []rune(text)
		slices.Reverse(runes)
		found = append(found, decoding{last: true, encoding: "reversed text", text: string(runes)})
	}
	if c.leet >= minClues {
		if plain := unleet(text); plain != text {
			found = append(found, decoding{last: true, encoding: "digits for letters", text: plain})
		}
	}
	if c.mostLetters >= minSpaced {
		if plain := unspace(text); plain != text {
			found = append(found, decoding{last: true, encoding: "spaced letters", text: plain})
		}
	}
	return found
}

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return c >= '0' && c <= '9' }

// inWord reports whether text has an ASCII letter or digit at i.
func inWord(text string, i int) bool {
	return i >= 0 && i < len(text) && (isLetter(text[i]) || isDigit(text[i]))
}

// unleet replaces digits with the letters that they resemble, in each word that is not a number.
func unleet(text string) string {
	const letterFor = "oi2eas6t89"
	plain := []byte(text)
	for i := 0; i < len(text); i++ {
		start, number := i, true
		for ; inWord(text, i); i++ {
			number = number && isDigit(text[i])
		}
		for j := start; j < i && !number; j++ {
			if isDigit(text[j]) {
				plain[j] = letterFor[text[j]-'0']
			}
		}
	}
	return string(plain)
}

// unspace joins single letters into words. If punctuation separates the letters, as in "d-o n-o-t", spaces separate the
// words.
func unspace(text string) string {
	single := func(i int) bool {
		return inWord(text, i) && isLetter(text[i]) && !inWord(text, i-1) && !inWord(text, i+1)
	}
	plain := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		plain = append(plain, text[i])
		if !single(i) || !single(i+2) || !strings.Contains(" -.*", text[i+1:i+2]) {
			continue
		}
		for spaced := text[i+1] == ' '; single(i+2) && strings.Contains(" -.*", text[i+1:i+2]) &&
			spaced == (text[i+1] == ' '); i += 2 {
			plain = append(plain, text[i+2])
		}
	}
	return string(plain)
}

func rot13(r rune) rune {
	switch lower := r | 0x20; {
	case lower >= 'a' && lower <= 'm':
		return r + 13
	case lower >= 'n' && lower <= 'z':
		return r - 13
	}
	return r
}
