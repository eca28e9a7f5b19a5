package egress

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/secret"
)

const (
	minRandomLetters = 26
	maxPrefixBytes   = 8
)

// credentials holds the real values, and decides where each may go.
type credentials struct {
	secrets []manifest.Secret
	// values and placeholders are by variable.
	values, placeholders map[string]string
	// hidden has each form of each value, with what replaces it in a response.
	hidden []replacement

	// mu guards openCalls, which counts them by tool.
	mu        sync.Mutex
	openCalls map[string]int
}

func newCredentials(secrets []manifest.Secret, getenv func(string) string) *credentials {
	c := &credentials{values: map[string]string{}, placeholders: map[string]string{}, openCalls: map[string]int{}}
	for _, s := range secrets {
		// A value that was read from a file often ends in a line break, which no header can hold.
		value := strings.TrimSpace(getenv(s.Variable))
		if value == "" {
			continue
		}
		s.Host = canonical(s.Host)
		c.secrets = append(c.secrets, s)
		if c.values[s.Variable] == "" {
			c.values[s.Variable], c.placeholders[s.Variable] = value, newPlaceholder(value)
			c.hidden = append(c.hidden, replacementsOf(value, c.placeholders[s.Variable])...)
		}
	}
	return c
}

// newPlaceholder keeps a token's length and its issuer's prefix, such as "ghp_", because servers check those.
func newPlaceholder(value string) string {
	prefix := ""
	if end := strings.IndexAny(value, "_-"); end >= 0 && end < maxPrefixBytes && secret.IsIssuedToken(value) {
		prefix = value[:end+1]
	}
	length := max(len(value), len(prefix)+minRandomLetters)
	text := prefix
	for len(text) < length {
		text += rand.Text()
	}
	return text[:length]
}

func (c *credentials) openCall(tool string) (done func()) {
	add := func(n int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.openCalls[tool] += n
	}
	add(1)
	return func() { add(-1) }
}

func (c *credentials) isOpen(tool string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.openCalls[tool] > 0
}

// goTo reports whether any credential may ever go to a host.
func (c *credentials) goTo(h manifest.Host) bool {
	return slices.ContainsFunc(c.secrets, func(s manifest.Secret) bool { return s.Host.Covers(h) })
}

// decide says whether a credential is put into a request. A refusal without a reason means that it is not granted.
func (c *credentials) decide(variable string, r *http.Request, to manifest.Host) *Refusal {
	refusal := &Refusal{Host: to, Variable: variable}
	for _, s := range c.secrets {
		switch {
		case s.Variable != variable || !s.Host.Covers(to):
		case r.URL.Scheme != "https" && !to.IsLoopback():
			refusal.Reason = "a credential is not sent over plain HTTP"
		case r.Header.Get("Upgrade") != "":
			refusal.Reason = "a credential cannot be taken out of the replies on a WebSocket"
		case len(s.Tools) > 0 && !slices.ContainsFunc(s.Tools, c.isOpen):
			refusal.Reason = "no call to one of its tools was open"
		default:
			return nil
		}
	}
	return refusal
}

// exchange sends a request. A placeholder that may not be replaced is sent as it is, and the host refuses it.
func (c *credentials) exchange(
	transport http.RoundTripper, r *http.Request, to manifest.Host, refuse func(Refusal),
) (*http.Response, error) {
	hidden := c.hidden
	for variable, placeholder := range c.placeholders {
		if !carries(r, placeholder) {
			continue
		}
		if refusal := c.decide(variable, r, to); refusal != nil {
			refuse(*refusal)
			continue
		}
		hidden = append(inject(r, placeholder, c.values[variable]), hidden...)
	}
	// A host may repeat a credential from an earlier request, so all its responses are searched.
	if !c.goTo(to) {
		return transport.RoundTrip(r)
	}
	// A response in pieces, or in an encoding that the transport does not undo, could hide a credential.
	for _, name := range []string{"Accept-Encoding", "Range", "If-Range"} {
		r.Header.Del(name)
	}
	response, err := transport.RoundTrip(r.WithContext(withoutTrace{r.Context()}))
	if err != nil {
		return nil, err
	}
	for _, encoding := range response.Header.Values("Content-Encoding") {
		if encoding != "identity" && r.Method != http.MethodHead {
			refuse(Refusal{Host: to, Reason: "its response had an encoding in which a credential cannot be found"})
			return nil, errors.Join(errors.New("the response is encoded"), response.Body.Close())
		}
	}
	if err := redact(response, hidden); err != nil {
		return nil, err
	}
	return response, nil
}

// withoutTrace drops the hook through which a reverse proxy passes on the headers of 1xx responses unread.
type withoutTrace struct{ context.Context }

func (c withoutTrace) Value(key any) any {
	value := c.Context.Value(key)
	if _, isHook := value.(*httptrace.ClientTrace); isHook {
		return nil
	}
	return value
}

// basicLogin returns the name and password in a header's value, if it has the Basic scheme.
func basicLogin(value string) (login, encoded string) {
	scheme, encoded, _ := strings.Cut(value, " ")
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || !strings.EqualFold(scheme, "Basic") {
		return "", ""
	}
	return string(decoded), encoded
}

// carries reports whether a request has the placeholder in its URL or a header. A body is never changed, because
// a host may store it, and give it back in a form that the proxy does not recognise.
func carries(r *http.Request, placeholder string) bool {
	for _, values := range r.Header {
		for _, value := range values {
			if login, _ := basicLogin(value); strings.Contains(value+" "+login, placeholder) {
				return true
			}
		}
	}
	return strings.Contains(r.URL.Path, placeholder) || strings.Contains(r.URL.RawQuery, placeholder)
}

// inject puts in the real value. It returns the encoded logins that it has changed, to be hidden in the response.
func inject(r *http.Request, placeholder, value string) (logins []replacement) {
	for _, values := range r.Header {
		for i, text := range values {
			values[i] = strings.ReplaceAll(text, placeholder, value)
			if login, encoded := basicLogin(text); strings.Contains(login, placeholder) {
				real := base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(login, placeholder, value)))
				values[i], logins = "Basic "+real, append(logins, replacement{[]byte(real), []byte(encoded)})
			}
		}
	}
	u := r.URL
	u.RawPath = strings.ReplaceAll(u.EscapedPath(), placeholder, url.PathEscape(value))
	u.Path = strings.ReplaceAll(u.Path, placeholder, value)
	u.RawQuery = strings.ReplaceAll(u.RawQuery, placeholder, url.QueryEscape(value))
	return logins
}
