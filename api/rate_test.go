package api

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"
)

// unread is a body that fails the test if it is read.
type unread struct{ *testing.T }

func (u unread) Read([]byte) (int, error) {
	u.Error("the body was read")
	return 0, errors.ErrUnsupported
}

func TestRateLimit(t *testing.T) {
	f, now := newFixture(t), time.Now()
	routes := []string{"/api/v1/releases", "/api/v1/publishers/request"}
	for _, private := range []bool{false, true} {
		h := New(f.registry, Options{Private: private, now: func() time.Time { return now }})
		passes := func(n int) {
			t.Helper()
			for i := range n {
				if got := try(h, "POST", routes[i%2], "", "not JSON"); got.Code == http.StatusTooManyRequests {
					t.Fatalf("request %d of %d is refused", i+1, n)
				}
			}
			for i, route := range routes {
				r, got := httptest.NewRequest("POST", route, unread{t}), httptest.NewRecorder()
				r.Header.Set("X-Forwarded-For", "198.51.100."+strconv.Itoa(i))
				r.Header.Set("X-Real-IP", "198.51.100."+strconv.Itoa(i))
				h.ServeHTTP(got, r)
				if body := got.Body.String(); got.Code != http.StatusTooManyRequests || got.Header().Get("Retry-After") != "1" ||
					!strings.Contains(body, `"code":"rate-limited"`) || !strings.Contains(body, "rate-burst") {
					t.Fatalf("%s: got %d %v %s", route, got.Code, got.Header(), body)
				}
			}
		}
		passes(200)
		// A flood of pushes must hold up neither a reader nor a revocation.
		if got := try(h, "GET", "/v0.1/servers", f.tokens[reader], ""); got.Code != http.StatusOK {
			t.Errorf("got %d %s", got.Code, got.Body)
		}
		if got := try(h, "POST", "/api/v1/releases/revoke", f.tokens[reviewer], `{"name":"a/b","reason":"x"}`); got.Code != http.StatusNotFound {
			t.Errorf("got %d %s", got.Code, got.Body)
		}
		now = now.Add(time.Second)
		passes(20)
		now = now.Add(time.Hour)
		passes(200)
	}
}
