package callback

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func TestOnlyARequestWithTheStateEndsTheWait(t *testing.T) {
	l, err := Listen(url.URL{Scheme: "http", Host: "127.0.0.1:0", Path: "/callback"}, "right")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	for _, c := range []struct {
		path string
		want int
	}{
		{"/callback?code=a", http.StatusBadRequest},
		{"/callback?code=b&state=wrong", http.StatusBadRequest},
		{"/other?code=c&state=right", http.StatusBadRequest},
		{"/callback?code=first&state=right", http.StatusOK},
		{"/callback?code=second&state=right", http.StatusOK},
	} {
		resp, err := http.Get(strings.TrimSuffix(l.URL, "/callback") + c.path)
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
		if resp.StatusCode != c.want {
			t.Errorf("%s: got HTTP %d, want %d", c.path, resp.StatusCode, c.want)
		}
	}
	if query, err := l.Wait(t.Context()); err != nil || query.Get("code") != "first" {
		t.Errorf("got %v, %v, want the first answer with the state", query, err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := l.Wait(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}
