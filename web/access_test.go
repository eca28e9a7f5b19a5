package web

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/registry/model"
)

// needs repeats the routes' roles, so that changing one takes two edits.
var needs = map[model.Role][]string{
	anyone: {"GET /static/console.css", "GET /static/console.js", "GET /static/icon.svg", "GET /sign-in",
		"POST /sign-in", "GET /sign-in/oidc", "GET /sign-in/callback"},
	open: {"GET /", "GET /sbom", "GET /release", "GET /raw", "GET /ledger", "GET /names"},
	model.Reader: {"POST /sign-out", "GET /queue", "GET /fleet", "GET /policy", "GET /requests",
		"GET /review", "GET /publishers", "GET /publisher"},
	model.Reviewer: {"POST /review/approve", "POST /release/rule", "POST /requests/answer"},
	model.Admin: {
		"POST /publisher/approve",
		"POST /publisher/refuse",
		"GET /publisher/block",
		"POST /publisher/block",
	},
}

func TestEveryRouteAgainstEveryRole(t *testing.T) {
	s := newSite(t)
	for _, private := range []bool{false, true} {
		c, base := s.serve(Options{API: api.Options{Private: private}})
		if d := cmp.Diff(slices.Sorted(maps.Keys(c.routes)),
			slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(needs))...)))); d != "" {
			t.Fatal(d)
		}
		for need, routes := range needs {
			if need == open && private {
				need = model.Reader
			}
			for _, role := range []model.Role{"", model.Reader, model.Reviewer, model.Admin} {
				for _, route := range routes {
					b := s.visit(base, role)
					method, path, _ := strings.Cut(route, " ")
					a := b.send(method, path, "csrf="+b.csrf)
					sentAway := strings.HasPrefix(a.header.Get("Location"), "/sign-in?")
					switch {
					case need == anyone || need == open || role.Includes(need):
						if sentAway || a.status == http.StatusForbidden || a.status >= 500 {
							t.Errorf("%s answers %q with %d", route, role, a.status)
						}
					case role != "":
						a.is(http.StatusForbidden, "this needs the role "+string(need))
					case !sentAway:
						t.Errorf("%s answers a stranger with %d", route, a.status)
					}
					if csp := a.header.Get("Content-Security-Policy"); !strings.HasPrefix(csp, "default-src 'none'") ||
						strings.Contains(csp, "unsafe") {
						t.Errorf("%s has the policy %q", route, csp)
					}
				}
			}
		}
	}
}

func TestUnapprovedTextNeedsAReader(t *testing.T) {
	s := newSite(t)
	_, base := s.serve(Options{})
	stranger, reader := s.visit(base, ""), s.visit(base, model.Reader)
	stranger.get("/").is(200, "No server is approved here")
	first := s.pending("com.acme/notes@1.0.0", "Finds a needle.")
	stranger.get("/release?name=com.acme/notes").is(404, "not in the catalog")
	s.approve(first)
	next := s.pending("com.acme/notes@1.1.0", "Unannounced.")
	for _, path := range []string{address("/release", next.Ref), address("/raw", next.Ref) + "&part=manifest",
		address("/raw", next.Ref) + "&part=1"} {
		stranger.get(path).is(404, "not in the catalog")
		reader.get(path).is(200, "Unannounced.")
	}
	stranger.get("/release?name=com.acme/notes").is(200, "Finds a needle.").lacks("1.1.0")
	stranger.get("/?q=unannounced").is(200, "No server matches")
	stranger.get("/?q=NEEDLE+acme").is(200, "1 to 1 of 1 server")
}

func TestFormsFromElsewhereAreRefused(t *testing.T) {
	s := newSite(t)
	_, base := s.serve(Options{})
	b := s.visit(base, model.Admin)
	own, block := b.csrf, form("id", "acme", "reason", "forged")
	for _, b.csrf = range []string{"", s.visit(base, model.Admin).csrf} {
		b.post("/publisher/block", block).is(403, "from another sign-in")
	}
	b.csrf = own
	for _, b.header = range []http.Header{{"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"https://evil.example"}}} {
		b.post("/publisher/block", block).is(403, "from another site")
		b.post("/sign-in", form("token", s.token(model.Admin).Secret)).is(403, "from another site")
	}
}

func TestNoOpenRedirect(t *testing.T) {
	s := newSite(t)
	_, base := s.serve(Options{})
	token := s.token(model.Reader).Secret
	for next, want := range map[string]string{
		"/review?name=a%2Fb": "/review?name=a%2Fb", "//evil.example": "/", "https://evil.example/queue": "/",
		`/\evil.example`:   "/",
		"/\t/evil.example": "/", "/queue/..//evil.example": "/", "/%2Fevil.example": "/", "javascript:x": "/",
		"/sign-in/oidc": "/",
	} {
		if got := s.visit(base, "").post("/sign-in",
			form("token", token, "next", next)).is(303).header.Get("Location"); got != want {
			t.Errorf("%q leads to %q, want %q", next, got, want)
		}
	}
	// CVE-2026-44427 was a redirect that trimmed a slash. The console makes none, and passes the path on.
	s.visit(base, "").get("//evil.example/").is(404)
}

func TestSessionsEnd(t *testing.T) {
	s := newSite(t)
	c, base := s.serve(Options{})
	_, replica := s.serve(Options{})
	token := s.token(model.Admin)
	link := must(c.SignInLink(t.Context(), token.Secret))
	b := s.visit(base, "")
	b.get(link).is(200)
	code := form("code", b.get(link).field("code"))
	b.post("/sign-in", code).is(303)
	s.visit(base, "").post("/sign-in", code).is(401, "was used before")
	b.base = replica
	b.get("/queue").is(200, "token:admin")
	must(s.registry.Tokens.Revoke(t.Context(), token.ID))
	b.get("/queue").is(303)

	b, thief := s.visit(base, ""), s.visit(base, "")
	cookie := b.post("/sign-in", form("token", s.token(model.Reader).Secret)).header.Get("Set-Cookie")
	if !strings.Contains(cookie, "HttpOnly; SameSite=Lax") {
		t.Errorf("the cookie is %s", cookie)
	}
	thief.header.Set("Cookie", strings.Split(cookie, ";")[0])
	b.csrf = thief.get("/queue").field("csrf")
	b.post("/sign-out", nil).is(303)
	thief.get("/queue").is(303)
}
