package telemetry

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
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

// A Suspect is a destination that a responder asks about, and what the guards know of it.
type Suspect struct {
	Host string `json:"host"`
	// Mark is what stands for it in an [Event].
	Mark string `json:"mark,omitempty"`
	// LastSeen is zero if no call that is remembered has named it.
	LastSeen time.Time `json:"lastSeen,omitzero"`
}

// Recall says whether calls to a server have named a destination: a host, a URL or a mail address.
func Recall(v *verify.Verifier, pin lock.Pin, destination string) (Suspect, error) {
	destination = strings.TrimPrefix(strings.TrimSpace(destination), "@")
	s := Suspect{Host: cmp.Or(slices.Collect(hostsIn(destination, true))...)}
	if s.Host == "" {
		return s, fmt.Errorf("%.80q is not a host, a URL or a mail address", destination)
	}
	if _, err := readMarkKey(v.Home()); errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	b, err := loadBaseline(v.Home(), pin.Name)
	if err != nil {
		return s, err
	}
	s.Mark = markOf(b.key, s.Host)
	if seen, known := b.Destinations[s.Mark]; known {
		s.LastSeen = time.Unix(seen, 0).UTC()
	}
	return s, nil
}

func hasDestination(arguments jsontext.Value) bool {
	for range destinations(arguments) {
		return true
	}
	return false
}
