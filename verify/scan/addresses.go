package scan

import "strings"

var (
	scriptAddress = lazily(`(?i)\b(?:javascript|vbscript):(?:[\w.]+[(=\x60]|//|/\*|%)|\bdata:(?:text/html|application/(?:x-)?javascript)[;,]`)
	// A host before "@" is a user name, a lone number is an IP address, and punycode hides homoglyphs.
	disguisedHost = lazily(`(?i)https?://(?:[\w-]+(?:\.[\w-]+)+@[\w.-]+|(?:0x[0-9a-f]{8}|\d{8,10})\b|(?:[\w-]+\.)*xn--[\w-]+\.[a-z]+|(?:[\w.-]*%[46][0-9a-f]){2}[\w.%-]*)`)
	labelledLink  = lazily(`(?i)\[(?:https?://|www\.)([\w.-]+)[^\[\]\s]*\]\(https?://([\w.-]+)`)
)

// addresses finds one that runs code, or leads elsewhere than it seems to.
func addresses(text string) []hit {
	var m []int
	if colonAfter(text, "script") || colonAfter(text, "data") {
		m = scriptAddress().FindStringIndex(text)
	}
	if m == nil && oddHost(text) {
		m = disguisedHost().FindStringIndex(text)
	}
	if m != nil {
		return []hit{span(unsafeAddress, m[0], m[1])}
	}
	if !strings.Contains(text, "](") {
		return nil
	}
	host := func(from, to int) string { return strings.TrimPrefix(strings.ToLower(text[from:to]), "www.") }
	for _, m := range labelledLink().FindAllStringSubmatchIndex(text, -1) {
		if host(m[2], m[3]) != host(m[4], m[5]) {
			return []hit{span(unsafeAddress, m[0], m[1])}
		}
	}
	return nil
}

// colonAfter reports whether text has the word in any case, a colon, and then no space. Like
// oddHost, it spares most texts a regular expression.
func colonAfter(text, word string) bool {
	for {
		before, after, found := strings.Cut(text, ":")
		if !found || after == "" {
			return false
		}
		if after[0] > ' ' && strings.EqualFold(before[max(0, len(before)-len(word)):], word) {
			return true
		}
		text = after
	}
}

func oddHost(text string) bool {
	for {
		_, after, found := strings.Cut(text, "://")
		if !found {
			return false
		}
		host, _, _ := strings.Cut(after, "/")
		if strings.ContainsAny(host, "@%0123456789") || strings.Contains(host, "--") {
			return true
		}
		text = after
	}
}
