package web

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/registry/registrytest"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A site is a registry on real Postgres, where acme may publish in com.acme.
type site struct {
	*testing.T
	registry *registry.Registry
	key      *signing.Key
}

func newSite(t *testing.T) *site { return newSiteWith(t, registry.Options{}) }

func newSiteWith(t *testing.T, o registry.Options) *site {
	if testing.Short() {
		t.Skip("starts a database")
	}
	t.Parallel()
	o.Dir = registrytest.Dir(t)
	s := &site{t, must(registry.Open(t.Context(), o)), must(signing.GenerateKey())}
	t.Cleanup(func() { _ = s.registry.Close() })
	grant := model.Grant{Signer: ledger.Signer{Publisher: "acme", Identity: s.key.Identity()},
		Namespaces: []ledger.Namespace{"com.acme"}}
	must(s.registry.Publishers.Add(t.Context(), "test", grant))
	return s
}

// push submits a release whose server.json has those members too.
func (s *site) push(ref, members, tools string) ledger.Release {
	r := must(manifest.ParseRef(ref))
	data := fmt.Appendf(nil, `{"mediaType":%q,"server":{"name":%q,"version":%q,%s},"greetings":[],"tools":[%s],`+
		`"prompts":[],"resources":[],"resourceTemplates":[],"dynamic":[]}`,
		manifest.MediaType, r.Name, r.Version, members, tools)
	return must(s.registry.Reviews.Submit(s.Context(),
		model.Push{Manifest: data, Bundle: must(s.key.Sign(data))})).Release.Release
}

func (s *site) pending(ref, description string) ledger.Release {
	return s.push(ref, `"description":"Notes."`,
		fmt.Sprintf(`{"name":"search","description":%q,"inputSchema":{"type":"object"}}`, description))
}

func (s *site) approve(r ledger.Release) ledger.Release {
	must(s.registry.Reviews.Approve(s.Context(), "test", model.ApprovalRequest{Ref: r.Ref, Waive: "test data"}))
	return r
}

func (s *site) token(role model.Role) model.Token {
	return must(s.registry.Tokens.Create(s.Context(), string(role), role, time.Hour))
}

func (s *site) serve(o Options) (*Console, string) {
	c := New(s.registry, o, http.NotFoundHandler())
	server := httptest.NewServer(c)
	s.Cleanup(server.Close)
	return c, server.URL
}

// A browser keeps cookies, runs no script and follows no redirect.
type browser struct {
	*testing.T
	client     *http.Client
	base, csrf string
	header     http.Header
}

// visit signs in, unless the role is empty.
func (s *site) visit(base string, role model.Role) *browser {
	b := &browser{T: s.T, base: base, header: http.Header{}, client: &http.Client{
		Jar: must(cookiejar.New(nil)), CheckRedirect: func(*http.Request, []*http.Request) error {
			return http.ErrUseLastResponse
		},
	}}
	if role != "" {
		b.post("/sign-in", url.Values{"token": {s.token(role).Secret}}).is(http.StatusSeeOther)
		b.csrf = b.get("/queue").field("csrf")
	}
	return b
}

type answer struct {
	*testing.T
	request string
	status  int
	header  http.Header
	body    string
}

func (b *browser) send(method, path, body string) answer {
	req := must(http.NewRequestWithContext(b.Context(), method, b.base+path, strings.NewReader(body)))
	req.Header = b.header.Clone()
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := b.client.Do(req)
	if err != nil {
		b.Fatal(err)
	}
	defer resp.Body.Close()
	return answer{b.T, method + " " + path, resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))}
}

func (b *browser) get(path string) answer { return b.send(http.MethodGet, path, "") }

func (b *browser) post(path string, form url.Values) answer {
	return b.send(http.MethodPost, path, form.Encode()+"&csrf="+b.csrf)
}

func (a answer) is(status int, want ...string) answer {
	a.Helper()
	if a.status != status {
		a.Fatalf("%s answers %d, want %d\n%s", a.request, a.status, status, a.body)
	}
	for _, text := range want {
		if !strings.Contains(a.body, text) {
			a.Errorf("%s lacks %q\n%s", a.request, text, a.body)
		}
	}
	return a
}

func (a answer) lacks(text string) {
	a.Helper()
	if strings.Contains(a.body, text) {
		a.Errorf("%s has %q", a.request, text)
	}
}

func (a answer) field(name string) string {
	a.Helper()
	match := regexp.MustCompile(`name="` + name + `" value="([^"]*)"`).FindStringSubmatch(a.body)
	if match == nil {
		a.Fatalf("%s has no field %s\n%s", a.request, name, a.body)
	}
	return html.UnescapeString(match[1])
}

func form(pairs ...string) url.Values {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	return values
}
