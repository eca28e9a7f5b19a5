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
		seen, before := map[string]bool{"": true}, ""
		for dec := jsontext.NewDecoder(bytes.NewBuffer(arguments)); ; {
			token, err := dec.ReadToken()
			if err != nil {
				return
			}
			text := ""
			if token.Kind() == '"' {
				text = token.String()
			}
			kind, length := dec.StackIndex(dec.StackDepth())
			for host := range hostsIn(text, kind == '{' && length%2 == 0 && namesHost(before)) {
				if !seen[host] && (len(seen) > maxDestinations || !yield(host)) {
					return
				}
				seen[host] = true
			}
			before = text
		}
	}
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
