package guard

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"net/netip"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	maxHostBytes = 255
	// maxDestinations bounds the work on one call. One that has so many is reported for the first.
	maxDestinations = 1024
	markBytes       = 8
)

// destinations finds where a call's arguments point: the hosts of URLs and the domains of mail
// addresses anywhere in a string, IP addresses, and the values of members such as "host".
func destinations(arguments jsontext.Value) iter.Seq[string] {
	return func(yield func(string) bool) {
		seen := map[string]bool{"": true}
		for key, spelled := range spelledStrings(arguments) {
			isHost := key != nil && namesHost(mcp.String(key))
			if !isHost && !mayPoint(spelled) {
				continue
			}
			for host := range hostsIn(mcp.String(spelled), isHost) {
				if !seen[host] && (len(seen) > maxDestinations || !yield(host)) {
					return
				}
				seen[host] = true
			}
		}
	}
}

// spelledStrings yields each string of valid JSON, keys too, and the key whose value it is, or nil.
func spelledStrings(data []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, spelled []byte) bool) {
		var before []byte
		for start := bytes.IndexByte(data, '"'); start >= 0; start = bytes.IndexByte(data, '"') {
			if string(bytes.TrimSpace(data[:start])) != ":" {
				before = nil
			}
			end := start + 1
			for escaped := true; escaped; {
				next := bytes.IndexByte(data[end:], '"')
				if next < 0 {
					return
				}
				escaped = false
				for i := end + next - 1; data[i] == '\\'; i-- {
					escaped = !escaped
				}
				end += next + 1
			}
			if !yield(before, data[start:end]) {
				return
			}
			before, data = data[start:end], data[end:]
		}
	}
}

// mayPoint spares the reading of prose: it reports false only for a string in which [hostsIn] finds nothing.
func mayPoint(spelled []byte) bool {
	// An IP address shows itself by its fifth byte, after the quote.
	return bytes.ContainsAny(spelled[:min(len(spelled), 6)], ".:") || bytes.IndexByte(spelled, '@') >= 0 || bytes.Contains(spelled, []byte("://")) ||
		bytes.IndexByte(spelled, '/') >= 0 && bytes.Contains(spelled, []byte(`\/`)) || bytes.Contains(spelled, []byte(`\u00`))
}

func namesHost(key string) bool {
	key = strings.ToLower(key)
	return strings.HasSuffix(key, "host") || strings.HasSuffix(key, "hostname") || strings.HasSuffix(key, "domain")
}

// hostsIn also yields empty strings.
func hostsIn(text string, isHost bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		if _, err := netip.ParseAddr(text); err == nil || isHost && !strings.ContainsAny(text, "/@") {
			yield(hostOf(text))
			return
		}
		for word := range strings.FieldsFuncSeq(text, unicode.IsSpace) {
			if strings.IndexByte(word, '@') < 0 && strings.IndexByte(word, ':') < 0 {
				continue
			}
			before, rest, isURL := strings.Cut(word, "://")
			for before != "" {
				var user string
				user, before, _ = strings.Cut(before, "@")
				// The last label of a domain is no number, as that of "package@1.2.3" is.
				if domain := hostOf(before); user != "" && strings.Contains(domain, ".") && !unicode.IsDigit(rune(domain[strings.LastIndex(domain, ".")+1])) && !yield(domain) {
					return
				}
			}
			for ; isURL; _, rest, isURL = strings.Cut(rest, "://") {
				authority := rest
				if end := strings.IndexAny(rest, `/\?#`); end >= 0 {
					authority = rest[:end]
				}
				if !yield(hostOf(authority[strings.LastIndex(authority, "@")+1:])) {
					return
				}
			}
		}
	}
}

// hostOf returns the host with which text begins, in one spelling.
func hostOf(text string) string {
	text = text[:min(len(text), maxHostBytes)]
	inner, _, _ := strings.Cut(strings.TrimPrefix(text, "["), "]")
	if address, err := netip.ParseAddr(inner); err == nil {
		return address.Unmap().String()
	}
	if end := strings.IndexFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	}); end >= 0 {
		text = text[:end]
	}
	return strings.ToLower(strings.TrimRight(text, "."))
}

// markOf stands for a destination in the log. Without the key, it cannot be tested against a guess.
func markOf(key []byte, text string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil)[:markBytes])
}
