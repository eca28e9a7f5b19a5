package mcp

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// stream is a reply that breaks off after its events.
func stream(events string) (*http.Response, error) {
	body := io.MultiReader(strings.NewReader(events), iotest.ErrReader(io.ErrUnexpectedEOF))
	header := http.Header{"Content-Type": {eventStream}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(body)}, nil
}

func status(code int) (*http.Response, error) {
	return &http.Response{StatusCode: code, Body: http.NoBody}, nil
}

func TestLongCallIsResumed(t *testing.T) {
	const response = `data: {"jsonrpc":"2.0","id":7,"result":{}}` + "\n\n"
	for name, c := range map[string]struct {
		first string
		// until answers each GET before the result is ready.
		until    func(n int) (*http.Response, error)
		wantGETs int
		wantErr  string
	}{
		"retry":         {"id: 0\nretry: 10000\n\n", func(int) (*http.Response, error) { return stream("") }, 30, ""},
		"short retry":   {"retry: 200\nid: 0\n\n", func(int) (*http.Response, error) { return stream("") }, 1500, ""},
		"without retry": {"id: 0\n\n", func(int) (*http.Response, error) { return stream("") }, 65, ""},
		"flaky network": {"id: 0\nretry: 30000\n\n", func(n int) (*http.Response, error) {
			switch n % 3 {
			case 1:
				return nil, errors.New("reset")
			case 2:
				return status(http.StatusBadGateway)
			}
			return stream("")
		}, 10, ""},
		"server is down": {"id: 0\n\n", func(int) (*http.Response, error) { return status(503) }, 8, "503"},
		"no GET":         {"id: 0\n\n", func(int) (*http.Response, error) { return status(405) }, 1, "405"},
		"no id":          {": hello\n\n", nil, 0, "closed the connection"},
		"malformed":      {"id: 0\n\ndata: {\n\n", nil, 0, "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, posts, gets := time.Now(), 0, 0
				server := func(r *http.Request) (*http.Response, error) {
					if r.Method == http.MethodPost {
						posts++
						return stream(c.first)
					}
					gets++
					if r.Header.Get("Last-Event-ID") == "0" && time.Since(began) >= 300*time.Second {
						return stream(response)
					}
					return c.until(gets)
				}
				h, _ := Dial(Endpoint{URL: "http://server.test", MaxMessageBytes: 99, Transport: roundTripper(server)})
				defer h.Close()
				err := h.Exchange(t.Context(), Message{ID: []byte("7"), Method: "tools/call"}, nil, func(Message) {})
				if (err == nil) != (c.wantErr == "") || !strings.Contains(fmt.Sprint(err), c.wantErr) {
					t.Errorf("got %v, want %q", err, c.wantErr)
				}
				if posts != 1 || gets != c.wantGETs {
					t.Errorf("got %d POSTs and %d GETs, want 1 and %d", posts, gets, c.wantGETs)
				}
			})
		})
	}
}

func TestListeningGoesOnFromTheLastEvent(t *testing.T) {
	var asked []string
	server := func(r *http.Request) (*http.Response, error) {
		asked = append(asked, r.Header.Get("Last-Event-ID"))
		if r.Header.Get("Last-Event-ID") == "2" {
			return status(http.StatusBadRequest)
		}
		return stream(fmt.Sprintf("retry: 3000\nid: %d\n\n", len(asked)))
	}
	h, _ := Dial(Endpoint{URL: "http://server.test", MaxMessageBytes: 99, Transport: roundTripper(server)})
	defer h.Close()
	var at StreamPosition
	for range 3 {
		_ = h.Listen(t.Context(), &at, func(Message) {})
	}
	if got := strings.Join(asked, ","); got != ",1,2," || at.Retry != 3*time.Second {
		t.Errorf("asked for %q, with the delay %s", got, at.Retry)
	}
}
