package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxWholeBody is the size up to which a body is read at once, so that it keeps its Content-Length.
	maxWholeBody = 64 << 10
	// minEncodedBytes keeps a part of a short value from matching by chance.
	minEncodedBytes = 12
)

// A replacement is one form of a credential, and what the server sees instead.
type replacement struct{ old, new []byte }

// replacementsOf returns the forms in which hosts commonly repeat a value.
func replacementsOf(value, placeholder string) (all []replacement) {
	add := func(old, new string) {
		if !slices.ContainsFunc(all, func(r replacement) bool { return string(r.old) == old }) {
			all = append(all, replacement{[]byte(old), []byte(new)})
		}
	}
	quoted, _ := json.Marshal(value)
	escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value)
	for _, form := range []string{
		value, url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value),
		string(quoted[1 : len(quoted)-1]), escaped, strings.ReplaceAll(escaped, "/", `\/`),
	} {
		add(form, placeholder)
	}
	if len(value) < minEncodedBytes {
		return all
	}
	add(hex.EncodeToString([]byte(value)), hex.EncodeToString([]byte(placeholder)))
	// In base64, the letters depend on where the value starts within a group of three bytes.
	for skip := range 3 {
		end := skip + (len(value)-skip)/3*3
		for _, e := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			add(e.EncodeToString([]byte(value[skip:end])), e.EncodeToString([]byte(placeholder[skip:end])))
		}
	}
	return all
}

func replaceAll(data []byte, hidden []replacement) []byte {
	for _, r := range hidden {
		if bytes.Contains(data, r.old) {
			data = bytes.ReplaceAll(data, r.old, r.new)
		}
	}
	return data
}

func redactHeader(header http.Header, hidden []replacement) {
	for name, values := range header {
		for i, value := range values {
			values[i] = string(replaceAll([]byte(value), hidden))
		}
		// The case of a name has been changed on the way.
		isInName := func(r replacement) bool {
			return len(r.old) <= len(name) && strings.Contains(strings.ToLower(name), strings.ToLower(string(r.old)))
		}
		if slices.ContainsFunc(hidden, isInName) {
			delete(header, name)
		}
	}
}

// redact takes the credentials out of a response.
func redact(response *http.Response, hidden []replacement) error {
	redactHeader(response.Header, hidden)
	if response.StatusCode == http.StatusSwitchingProtocols || response.Request.Method == http.MethodHead {
		return nil
	}
	if response.ContentLength < 0 || response.ContentLength > maxWholeBody {
		response.Body = &redactingBody{ReadCloser: response.Body, response: response, hidden: hidden}
		response.ContentLength = -1
		response.Header.Del("Content-Length")
		return nil
	}
	body, err := io.ReadAll(response.Body)
	redactHeader(response.Trailer, hidden)
	if changed := replaceAll(body, hidden); !bytes.Equal(changed, body) {
		body, response.ContentLength = changed, int64(len(changed))
		response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	err = errors.Join(err, response.Body.Close())
	response.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// A redactingBody holds back only what could be the start of a credential, so that a stream of events is not delayed.
type redactingBody struct {
	io.ReadCloser
	response *http.Response
	hidden   []replacement
	// ready may be passed on, and held may not yet.
	ready, held []byte
	err         error
}

func (b *redactingBody) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		data := replaceAll(slices.Concat(b.held, p[:n]), b.hidden)
		keep := 0
		if errors.Is(b.err, io.EOF) {
			redactHeader(b.response.Trailer, b.hidden)
		} else {
			keep = unfinishedBytes(data, b.hidden)
		}
		b.ready, b.held = data[:len(data)-keep], data[len(data)-keep:]
	}
	n := copy(p, b.ready)
	if b.ready = b.ready[n:]; len(b.ready) > 0 {
		return n, nil
	}
	return n, b.err
}

// unfinishedBytes returns the length of the longest end of data with which a credential starts.
func unfinishedBytes(data []byte, hidden []replacement) (longest int) {
	for _, r := range hidden {
		for n := min(len(r.old)-1, len(data)); n > longest; n-- {
			if bytes.HasPrefix(r.old, data[len(data)-n:]) {
				longest = n
			}
		}
	}
	return longest
}
