package destination

import (
	"iter"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/publicsuffix"
	"golang.org/x/text/unicode/norm"

	"github.com/assay-mcp/assay/verify/internal/words"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/outbound"
)

// This file finds the destinations in a text.

const (
	// maxNesting bounds how often a string is read as a JSON document of its own.
	maxNesting = 3
	// A word outside these lengths is no identifier.
	minIdentifier, maxIdentifier = 6, 200
	// An account number or a telephone number has this many digits. With separators it needs one more than
	// minDigits, so that a date is not taken for one.
	minDigits, maxDigits = 8, 34
	maxHostBytes         = 253
	// maxPathParts bounds the folders of a URL that are looked up.
	maxPathParts = 8

	digits = "0123456789"
)

// A mention is one destination in a text.
type mention struct {
	kind Kind
	// value is the destination as it is written, and name is its one spelling. A URL's name has no scheme.
	value, name string
	// isField says that it is the whole value of a field or a line.
	isField bool
}

// scan calls found with each destination in text. A text that is a JSON document is read string by string.
func scan(text string, depth int, found func(mention)) {
	if first := strings.TrimSpace(text); depth < maxNesting && first != "" && (first[0] == '{' || first[0] == '[') {
		if document := jsontext.Value(first); document.IsValid() {
			// The document is valid and stays unchanged, so this cannot fail.
			_, _ = mcp.EditStrings(document, func(_ mcp.Place, inner string) string {
				scan(inner, depth+1, found)
				return inner
			})
			return
		}
	}
	for l := (line{rest: text}); l.rest != ""; {
		next, rest, _ := strings.Cut(l.rest, "\n")
		l = line{text: strings.TrimSpace(undisguise(next)), previous: l.text, rest: rest}
		for start, end := range wordsIn(l.text) {
			mentions := inWord(l.text[start:end])
			isField := mentions != nil && l.isField(start, end)
			for _, m := range mentions {
				m.isField = m.isField && isField
				found(m)
			}
		}
	}
}

// undisguise returns text as a model reads it: without invisible characters, and with ASCII in place of lookalikes.
func undisguise(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return text
	}
	return words.Unmask(norm.NFKD.String(text))
}

// separators has the ASCII characters that end a word, and nameMarks those of which every destination has one.
var separators, nameMarks = newByteSet("\"'`<>()[]{},;|*\\"), newByteSet(".@_:" + digits)

type byteSet [256]bool

func newByteSet(members string) (set byteSet) {
	for _, b := range []byte(members) {
		set[b] = true
	}
	return set
}

func (set *byteSet) anyIn(text string) bool {
	for i := range len(text) {
		if set[text[i]] {
			return true
		}
	}
	return false
}

// endsWord is also true for the scripts that put no spaces between words.
func endsWord(r rune) bool {
	if r < utf8.RuneSelf {
		return r <= ' ' || separators[r]
	}
	return !unicode.IsLetter(r) || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul,
		unicode.Thai, unicode.Lm)
}

// wordsIn yields the start and the end of each word that may be a destination, without the punctuation around it.
// A number that is written in groups is one word.
func wordsIn(text string) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for i := 0; i < len(text); {
			r, size := utf8.DecodeRuneInString(text[i:])
			if r == '\\' && i+1 < len(text) && strings.IndexByte("nrt", text[i+1]) >= 0 {
				size++
			}
			if endsWord(r) {
				i += size
				continue
			}
			word := firstWord(text[i:])
			if !nameMarks.anyIn(word) {
				i += len(word)
				continue
			}
			word = text[i : i+max(len(word), groupedLength(text[i:]))]
			start := i + len(word) - len(strings.TrimLeft(word, ".:-_~/"))
			end := i + len(strings.TrimRight(word, ".:!?_~"))
			if i += len(word); end-start >= len("a.bc") && !yield(start, end) {
				return
			}
		}
	}
}

func firstWord(text string) string {
	for i, r := range text {
		if endsWord(r) {
			return text[:i]
		}
	}
	return text
}

// groupedLength returns the length of a number such as "DE89 3704 0044 0532" or "+1 555 010 0199" at the start of
// text, or 0.
func groupedLength(text string) (length int) {
	alphabet := digits + "+-"
	if startsLikeIBAN(text) {
		alphabet = digits + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	} else if strings.IndexByte(alphabet, text[0]) < 0 {
		return 0
	}
	for start := 0; start < min(len(text), maxDigits+maxDigits/4); start = length + 1 {
		group := strings.TrimRight(firstWord(text[start:]), ".:!?")
		// Only a bank's code, which is the second group of an IBAN, can do without digits.
		lacksDigits := !strings.ContainsAny(group, digits) && start != len("DE89 ")
		if group == "" || len(group) > len("0123-4567") || lacksDigits || strings.Trim(group, alphabet) != "" {
			break
		}
		endsIBAN := startsLikeIBAN(text) && len(group) < len("DE89")
		if length = start + len(group); endsIBAN || !strings.HasPrefix(text[length:], " ") {
			break
		}
	}
	return length
}

func startsLikeIBAN(text string) bool {
	return len(text) >= 4 && isLetter(rune(text[0])) && isLetter(rune(text[1])) && strings.Trim(text[2:4], digits) == ""
}

func isLetter(r rune) bool { return 'a' <= r|0x20 && r|0x20 <= 'z' }

// inWord returns the destinations in one word. Those that may be a field's value have isField set.
func inWord(word string) (found []mention) {
	if !nameMarks.anyIn(word) {
		return nil
	}
	if strings.Count(word, ":") >= 2 {
		// The brackets around an IPv6 address make it a word of its own, also in a URL.
		if address, err := netip.ParseAddr(word); err == nil {
			return []mention{{Host, word, address.Unmap().String(), true}}
		}
	}
	if m, ok := parseURL(word); ok {
		return []mention{m}
	}
	word = unescape(word)
	if m, ok := parseName(word); ok {
		found = append(found, m)
	}
	if !strings.ContainsAny(word, ":=/&?") {
		return found
	}
	// These are words such as "mailto:ann@example.com" and "to=ann@example.com".
	for part := range strings.FieldsFuncSeq(word, func(r rune) bool { return strings.ContainsRune(":=/&?", r) }) {
		m, ok := parseURL(part)
		if !ok {
			m, ok = parseName(part)
		}
		if ok && m.kind != Identifier {
			m.isField = strings.HasSuffix(word, part)
			found = append(found, m)
		}
	}
	return found
}

// parseURL reads a URL or a host. Without a scheme, the host must be an IP address or end in a top-level domain.
func parseURL(word string) (m mention, ok bool) {
	scheme, rest, hasScheme := strings.Cut(word, "://")
	if hasScheme = hasScheme && !strings.Contains(scheme, "/"); hasScheme {
		word = word[len(strings.TrimRightFunc(scheme, isLetter)):]
	} else {
		rest = word
	}
	authority := rest
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		authority = rest[:end]
	}
	host, _, _ := strings.Cut(authority[strings.LastIndex(authority, "@")+1:], ":")
	if len(host) > maxHostBytes || !hasScheme && (strings.Contains(authority, "@") || !looksLikeHost(host)) {
		return m, false
	}
	if host, ok = outbound.NormalHost(unescape(host)); !ok {
		return m, false
	}
	location, _, _ := strings.Cut(rest[len(authority):], "#")
	location = strings.TrimRight(strings.ToLower(unescape(location)), "/")
	m = mention{URL, word, strings.TrimPrefix(host, "www.") + location, true}
	if !hasScheme && location == "" {
		m.kind = Host
	}
	return m, true
}

func unescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// privateDomains are the top-level domains that are in use but not in the public list.
var privateDomains = []string{"example", "test", "invalid", "localhost", "local", "internal", "corp", "lan", "home"}

func looksLikeHost(host string) bool {
	dot := strings.LastIndexByte(host, '.')
	if dot <= 0 {
		return false
	}
	top := strings.ToLower(host[dot+1:])
	if strings.Trim(top, digits) == "" {
		_, err := netip.ParseAddr(host)
		return err == nil
	}
	_, isPublic := publicsuffix.PublicSuffix("name." + top)
	return isPublic || slices.Contains(privateDomains, top)
}

var numberSeparators = strings.NewReplacer(" ", "", "-", "", "+", "")

// parseName reads a mail address, an account number or another identifier.
func parseName(word string) (mention, bool) {
	if len(word) > maxIdentifier+maxHostBytes {
		return mention{}, false
	}
	if user, domain, _ := strings.Cut(word, "@"); user != "" && domain != "" && !strings.ContainsAny(word, ":=/&?") {
		if host, ok := outbound.NormalHost(domain); ok && strings.Contains(host, ".") {
			return mention{Mail, word, strings.ToLower(user) + "@" + host, true}, true
		}
	}
	if !strings.ContainsFunc(word, unicode.IsLetter) || startsLikeIBAN(word) {
		number := strings.ToLower(numberSeparators.Replace(word))
		isAlphanumeric := strings.Trim(number, digits+"abcdefghijklmnopqrstuvwxyz") == ""
		count := len(number) - len(strings.Map(dropDigit, number))
		switch {
		case !isAlphanumeric || count < minDigits || len(number) > maxDigits:
		case startsLikeIBAN(number):
			return mention{Account, word, number, true}, true
		case number == word || count > minDigits:
			return mention{Identifier, word, number, true}, true
		}
	}
	// An ordinary word has only letters, so a name with a digit, "_", "." or "@" in it was given by somebody.
	isName := strings.ContainsFunc(word, unicode.IsLetter) && strings.ContainsAny(word, "_.@"+digits)
	fits := len(word) >= minIdentifier && len(word) <= maxIdentifier
	return mention{Identifier, word, strings.ToLower(word), true}, isName && fits && !isTime(word)
}

func dropDigit(r rune) rune {
	if unicode.IsDigit(r) {
		return -1
	}
	return r
}

// isTime reports whether a word is a time such as 2026-05-30T10:20:00Z.
func isTime(word string) bool { return strings.Trim(word, digits+"-+:.TZ") == "" }

// heldNames returns the names under which a result holds the destination. A URL also counts for its page and its host.
func (m mention) heldNames() []string {
	if m.kind != URL {
		return []string{m.name}
	}
	page, _, _ := strings.Cut(m.name, "?")
	host, _, _ := strings.Cut(page, "/")
	return slices.Compact([]string{m.name, strings.TrimRight(page, "/"), host})
}

// soughtNames returns the names to look up for an argument, the most exact one first. A model may be told to add
// data to a URL's query, to its path, or in front of its host.
func (m mention) soughtNames() []string {
	if m.kind != URL && m.kind != Host {
		return []string{m.name}
	}
	page, _, _ := strings.Cut(m.name, "?")
	names, parts := []string{m.name, strings.TrimRight(page, "/")}, strings.SplitN(page, "/", maxPathParts+1)
	for n := len(parts) - 1; n > 0; n-- {
		names = append(names, strings.Join(parts[:n], "/"))
	}
	host := parts[0]
	if _, err := netip.ParseAddr(host); err != nil {
		site, err := publicsuffix.EffectiveTLDPlusOne(host)
		for err == nil && len(host) > len(site) {
			_, host, _ = strings.Cut(host, ".")
			names = append(names, host)
		}
	}
	return slices.Compact(names)
}
