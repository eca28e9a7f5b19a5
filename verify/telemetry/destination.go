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
	// maxDestinations bounds the work on one call. Only its first destinations are reported.
	maxDestinations = 1024
	hashBytes       = 8
)

// destinations finds where a call's arguments point: the hosts of URLs and the domains of mail
// addresses anywhere in a string, IP addresses, and the values of members such as "host".
func destinations(arguments mcp.Members) (found []string) {
	if arguments = slices.DeleteFunc(slices.Clone(arguments), namesNoHost); len(arguments) == 0 {
		return nil
	}
	seen := map[string]bool{"": true}
	// The arguments have been checked, and are only read.
	_, _ = mcp.EditStrings(arguments.JSON(), func(at mcp.Place, text string) string {
		for host := range hostsIn(text, !at.IsKey && !at.IsNumber && namesHost(at.Key())) {
			if len(found) == maxDestinations {
				break
			}
			if !seen[host] {
				seen[host], found = true, append(found, strings.Clone(host))
			}
		}
		return text
	})
	return found
}

// namesNoHost spares most arguments from being decoded, which would slow every call down.
func namesNoHost(argument mcp.Member) bool {
	raw := argument.Value
	if kind := jsontext.Value(raw).Kind(); kind != '"' {
		return kind != '{' && kind != '['
	}
	// An IP address has a dot or a colon within its first five bytes.
	return !namesHost(argument.Key) && !bytes.ContainsAny(raw[:min(len(raw), 6)], ".:") &&
		bytes.IndexByte(raw, '@') < 0 && bytes.IndexByte(raw, '/') < 0 && !bytes.Contains(raw, []byte(`\u00`))
}

func namesHost(key string) bool {
	key = strings.ToLower(key)
	return strings.HasSuffix(key, "host") || strings.HasSuffix(key, "hostname") || strings.HasSuffix(key, "domain")
}

// hostsIn yields the hosts in a text, and may yield empty strings. With isHost, the text may be a bare host.
func hostsIn(text string, isHost bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		if _, err := netip.ParseAddr(text); err == nil || isHost && !strings.ContainsAny(text, "/@") {
			yield(hostOf(text))
			return
		}
		if !strings.Contains(text, "@") && !strings.Contains(text, "://") {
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
				domain := hostOf(before)
				// A domain does not end in a number, so "package@1.2.3" is not a mail address.
				dot := strings.LastIndex(domain, ".")
				if user != "" && dot >= 0 && !unicode.IsDigit(rune(domain[dot+1])) && !yield(domain) {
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

// hostOf returns the host with which text begins, in its canonical form.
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

// keyedHash replaces a destination in the log. Without the key, nobody can test a guess against it.
func keyedHash(key []byte, text string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil)[:hashBytes])
}

// A Suspect is a destination that someone asks about during an incident.
type Suspect struct {
	Host string `json:"host"`
	// Mark is its keyed hash, as in [Event.Destinations].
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
	if _, err := readHashKey(v.Home()); errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	b, err := loadBaseline(v.Home(), pin.Name)
	if err != nil {
		return s, err
	}
	s.Mark = keyedHash(b.key, s.Host)
	if seen, known := b.Destinations[s.Mark]; known {
		s.LastSeen = time.Unix(seen, 0).UTC()
	}
	return s, nil
}
