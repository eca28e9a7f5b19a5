package capture

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
)

// overHTTP serves a fake, and gives the methods in except to handlers of their own.
func overHTTP(f fake, except map[string]http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m, _ := mcp.Decode(body)
		if h := except[m.Method]; h != nil {
			h(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		f.handle(request{Message: m, out: w})
	}
}

func replies(status int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func only(method string, h http.HandlerFunc) http.HandlerFunc {
	return overHTTP(fakes["two faces"], map[string]http.HandlerFunc{method: h})
}

func stalls(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func failsOnce(next http.HandlerFunc) http.HandlerFunc {
	var failed atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if failed.Swap(true) {
			next(w, r)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
}

func TestForgottenSessionIsSetUpAgain(t *testing.T) {
	const unknownMethod = `{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"no such session"}}`
	for name, refuse := range map[string]http.HandlerFunc{
		"404":             replies(http.StatusNotFound, "text/plain", "no such session"),
		"400":             replies(http.StatusBadRequest, "text/plain", "no such session"),
		"404 with -32601": replies(http.StatusNotFound, "application/json", unknownMethod),
	} {
		var sessions atomic.Int32
		target := remote(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.Header.Get(mcp.SessionHeader) {
			case "":
				w.Header().Set(mcp.SessionHeader, fmt.Sprint(sessions.Add(1)))
			case "1":
				overHTTP(fake{}, map[string]http.HandlerFunc{"tools/list": refuse, "ping": refuse})(w, r)
				return
			}
			overHTTP(fake{}, nil)(w, r)
		}))
		got, err := List(t.Context(), target, Options{Protocol: mcp.LegacyVersion})
		if err != nil || names(got...) != "a" || sessions.Load() != 2 {
			t.Errorf("%s: got %q and %v in %d sessions", name, names(got...), err, sessions.Load())
		}
	}
}

func TestRefusedTemplatesCountAsNone(t *testing.T) {
	greeting := fake{mcp.MethodInitialize: gives(`{"protocolVersion":"2025-11-25","capabilities":{"resources":{}}}`)}
	rpc := func(code int) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":null,"error":{"code":%d,"message":"no"}}`, code)
	}
	for _, c := range []struct {
		reply   http.HandlerFunc
		refusal bool
	}{
		{replies(200, "application/json", rpc(-32603)), true},
		{replies(200, "application/json", rpc(0)), true},
		{replies(400, "application/json", rpc(-32602)), true},
		{replies(500, "text/plain", "not implemented"), true},
		{replies(503, "text/plain", ""), false},
		{replies(401, "text/plain", ""), false},
	} {
		target := remote(t, overHTTP(greeting, map[string]http.HandlerFunc{"resources/templates/list": c.reply}))
		if _, err := List(t.Context(), target, Options{}); (err == nil) != c.refusal {
			t.Errorf("got %v, want a refusal: %t", err, c.refusal)
		}
		_, err := List(t.Context(), target, Options{Expected: []manifest.Kind{manifest.KindResourceTemplate}})
		wantError(t, err, "resources/templates/list")
	}
}

func TestHTTPFails(t *testing.T) {
	t.Parallel()
	const stream = "text/event-stream"
	for want, h := range map[string]http.HandlerFunc{
		`401 Unauthorized: "bad token [hidden]"; pass valid credentials, such as --header 'Authorization: Bearer ` +
			`${TOKEN}'`: replies(401, "text/plain", "bad token "+credential),

		"403 Forbidden; pass valid credentials":   replies(403, "text/html", "<p>no"),
		"404 Not Found; check that the URL":       replies(404, "text/html", "<p>no"),
		"an HTML page":                            replies(200, "text/html; charset=utf-8", "<p>Log in"),
		`"text/plain", not JSON-RPC`:              replies(200, "text/plain", "ok"),
		"sent no response":                        replies(202, "", ""),
		"old HTTP+SSE":                            replies(200, stream, "event: endpoint\ndata: /messages\n\n"),
		"server/discover: the server answered":    replies(503, "text/plain", ""),
		"429 Too Many Requests":                   replies(429, "text/plain", ""),
		"initialize: the server answered HTTP 50": only(mcp.MethodInitialize, replies(502, "text/plain", "")),
		"without a response":                      only("tools/list", replies(200, stream, ": hello\n\n")),
		"not a response to the request": only("tools/list",
			replies(200, "application/json", `{"jsonrpc":"2.0","id":9,"result":{}}`)),
		"duplicate key": only("tools/list",
			replies(200, stream, `data: {"id":1,"id":2}`+"\n\n")),
		"1000 bytes (max-message-bytes)": only("tools/list",
			replies(200, stream, strings.Repeat("data: 1234\n", 300))),
		"max-message-bytes": overHTTP(fakes["large"], nil),
		"closed the connection": func(http.ResponseWriter, *http.Request) {
			panic(http.ErrAbortHandler)
		},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := List(t.Context(), remote(t, h), Options{MaxMessageBytes: 1000})
			wantError(t, err, "notes: ", want)
		})
	}
}

func TestHTTPEras(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for time-outs")
	}
	t.Parallel()
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		want    string
	}{
		"discover gets 400":    {only(mcp.MethodDiscover, replies(400, "text/plain", "no session")), "old"},
		"discover gets 202":    {only(mcp.MethodDiscover, replies(202, "", "")), "old"},
		"discover is ignored":  {only(mcp.MethodDiscover, stalls), "old"},
		"discover gets 401":    {only(mcp.MethodDiscover, replies(401, "text/plain", "")), "old"},
		"discover gets 403":    {only(mcp.MethodDiscover, replies(403, "text/html", "<p>Blocked")), "old"},
		"discover gets 500":    {only(mcp.MethodDiscover, replies(500, "text/plain", "")), "old"},
		"discover gets a page": {only(mcp.MethodDiscover, replies(200, "text/html", "<p>Hello")), "old"},
		"discover is cut off": {
			only(mcp.MethodDiscover, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), "old",
		},
		"discover fails once": {failsOnce(overHTTP(fakes["two faces"], nil)), "old | new"},
		"initialize gets 400": {only(mcp.MethodInitialize, replies(400, "text/plain", "")), "new"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got, err := List(t.Context(), remote(t, tc.handler), Options{Timeout: 8 * time.Second})
			if err != nil || names(got...) != tc.want {
				t.Errorf("got %q, %v; want %q", names(got...), err, tc.want)
			}
		})
	}
}

func TestHTTPHeaders(t *testing.T) {
	var mu sync.Mutex
	var got []string
	target := remote(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := r.Header
		mu.Lock()
		if line := strings.Join([]string{r.Method, h.Get("Mcp-Protocol-Version"), h.Get("Mcp-Method"),
			h.Get("Mcp-Session-Id")}, ","); len(got) == 0 || got[len(got)-1] != line {
			got = append(got, line)
		}
		mu.Unlock()
		if h.Get("Authorization") != "Bearer "+credential {
			t.Errorf("%s lacks the credentials", r.Method)
		}
		w.Header().Set("Mcp-Session-Id", "s1")
		overHTTP(fake{mcp.MethodInitialize: gives(`{"protocolVersion":"2025-06-18"}`)}, nil)(w, r)
	}))
	if _, err := List(t.Context(), target, Options{}); err != nil {
		t.Fatal(err)
	}
	want := []string{"POST,2026-07-28,server/discover,", "POST,,,", "POST,2025-06-18,,s1", "DELETE,2025-06-18,,s1"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	elsewhere := remote(t,
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	_, err := List(t.Context(), remote(t, http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect)), Options{})
	wantError(t, err, "307", "redirects are not followed")
}

func TestHTTPHangs(t *testing.T) {
	_, err := List(t.Context(), remote(t, only("tools/list", stalls)), Options{Timeout: 300 * time.Millisecond})
	wantError(t, err, "timed out", "--timeout")
}

func TestUnreachable(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	target := Target{URL: server.URL + "/?key=" + credential}
	_, err := List(t.Context(), target, Options{})
	server.Close()
	wantError(t, err, "TLS certificate")
	_, err = List(t.Context(), target, Options{})
	wantError(t, err, "cannot reach the server", "refused")
}

func TestAListingWithTheAccessTokenIsRefused(t *testing.T) {
	const token = "the-access-token"
	target := remote(t, overHTTP(fake{"tools/list": gives(tool(token))}, nil))
	target.Header = nil
	logins := &oauth.Store{Dir: t.TempDir()}
	login := `{"mediaType":"application/vnd.assay.login.v1+json","tokens":{"access":"` + token + `"}}`
	path := filepath.Join(logins.Dir, manifest.Sum([]byte(target.URL)).Hex()+".json")
	if err := os.WriteFile(path, []byte(login), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := List(t.Context(), target, Options{Logins: logins})
	wantError(t, err, "repeats your access token")
	_, err = TakeSurvey(t.Context(), target, Options{Logins: logins})
	wantError(t, err, "repeats your access token")
}
