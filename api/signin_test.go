package api

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

func TestSignInRefusals(t *testing.T) {
	p := newProvider(t)
	p.answers(p.token(), 200, "")
	p.answers(p.tokens[admin], 200, "")
	p.answers(p.token(func(c *personClaims) { c.Audience = []string{"assay-staging"} }), 401, "expected audience")
	p.answers(p.token(func(c *personClaims) { c.Audience = nil }), 401, "expected audience")
	p.answers(p.token(func(c *personClaims) { c.Issuer += "/other" }), 401, "different provider")
	p.answers(p.token(func(c *personClaims) { c.Expiry = p.now.Unix() - 1 }), 401, "expired")
	p.answers(p.token(func(c *personClaims) { c.Expiry = 0 }), 401, "expired")
	p.answers(p.token(func(c *personClaims) { c.NotBefore = c.Expiry - 1 }), 401, "not before")
	p.answers(p.token(func(c *personClaims) { c.Subject = "" }), 401, "no subject")
	p.answers(p.token(func(c *personClaims) { c.Subject = "a\x1b[2J" }), 401, "visible characters")
	p.answers(p.token(func(c *personClaims) { c.Groups = []string{"Platform", "guests"} }), 403, "no group")
	p.answers(p.token(func(c *personClaims) { c.Groups = nil }), 403, "no group")
	p.answers(p.token(func(c *personClaims) { c.Groups, c.HasGroups = nil, true }), 403, "was left out")
	p.answers(p.token(func(c *personClaims) { c.Groups = []string{"staff"} }), 403, "the token's is reader")
	p.answers(p.token(func(c *personClaims) { c.Groups = []string{"staff", "security"} }), 403,
		"the token's is reviewer")

	encoding, parts := base64.RawURLEncoding, strings.Split(p.token(), ".")
	p.answers(encoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+parts[1]+".", 401, "signature algorithm")
	symmetric := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: must(p.key.Load().PublicKey.Bytes())},
		nil))
	p.answers(must(must(symmetric.Sign(must(encoding.DecodeString(parts[1])))).CompactSerialize()), 401,
		"signature algorithm")
	other := strings.Split(p.token(func(c *personClaims) { c.Subject = "other" }), ".")
	p.answers(parts[0]+"."+other[1]+"."+parts[2], 401, "failed to verify signature")
	p.answers(strings.Repeat(".", 1<<17), 401, "longer than the limit")

	s := p.settings()
	s.GroupsClaim = "team"
	p.start(s)
	p.answers(p.token(), 403, "no group")
	p.answers(p.token(func(c *personClaims) { c.Team = "root" }), 200, "")
	s.Audience = ""
	for _, off := range []SignIn{s, {}} {
		p.start(off)
		p.answers(p.token(func(c *personClaims) { c.Team = "root" }), 401, "unknown to this registry")
	}
}

func TestSignInNamesTheActor(t *testing.T) {
	p := newProvider(t)
	must(p.registry.Publishers.Add(t.Context(), "test", model.Grant{
		Signer:     ledger.Signer{Publisher: "acme", Identity: must(signing.GenerateKey()).Identity()},
		Namespaces: []ledger.Namespace{"com.acme"},
	}))
	for _, c := range []struct {
		verified         bool
		route, body, who string
	}{
		{true, "block", `{"publisher":"acme","reason":"x"}`, "oidc:ada@acme.example"},
		{false, "approve", `{"publisher":"acme"}`, "subject:U17"},
	} {
		token := p.token(func(claims *personClaims) { claims.Email, claims.Verified = "Ada@Acme.example", c.verified })
		got := try(p.api, "POST", "/api/v1/publishers/"+c.route, token, c.body)
		entries := must(p.registry.Ledger.Entries(t.Context(), 0)).Entries
		if last := len(entries) - 1; must(ledger.ParseEntry(entries[last], int64(last))).Actor != c.who {
			t.Errorf("got %s and the entry %s, want the actor %s", got.Body, entries[last], c.who)
		}
	}
}

func TestSignInFollowsKeyRotation(t *testing.T) {
	p := newProvider(t)
	first := p.token()
	p.answers(first, 200, "")
	before := p.fetches.Load()
	if p.answers(first, 200, ""); p.fetches.Load() != before {
		t.Error("the keys were fetched again")
	}
	p.rotate()
	second := p.token()
	p.answers(second, 200, "")
	p.answers(first, 401, "failed to verify signature")

	// A retired key ends also if no token of its successor ever arrives.
	p.rotate()
	p.now = p.now.Add(5 * time.Minute)
	p.answers(second, 401, "failed to verify signature")
}

func TestSignInWhileTheIssuerIsDown(t *testing.T) {
	p := newProvider(t)
	p.down.Store(true)
	p.start(p.settings())
	token := p.token()
	p.answers(token, 503, "cannot be checked now")
	p.answers(p.tokens[admin], 200, "")
	if log := p.log.String(); !strings.Contains(log, "status 502") || strings.Contains(log, token) {
		t.Errorf("logged %s", log)
	}
	p.down.Store(false)
	p.answers(token, 200, "")
	p.down.Store(true)
	p.now = p.now.Add(5 * time.Minute)
	p.answers(token, 503, "cannot be checked now")

	p.down.Store(false)
	for document, cause := range map[string]string{
		`{"issuer":"URL/","jwks_uri":"URL/keys"}`:                            "calls itself",
		`{"issuer":"URL","jwks_uri":"/keys"}`:                                "is not https",
		`{"issuer":"URL","jwks_uri":"URL/moved"}`:                            "status 302",
		`{"issuer":"URL","jwks_uri":"URL/.well-known/openid-configuration"}`: "no public key",
		strings.Repeat(" ", 1<<20) + `{}`:                                    "at most 1048576 bytes",
	} {
		p.discovery.Store(document)
		if p.answers(token, 503, "cannot be checked now"); !strings.Contains(p.log.String(), cause) {
			t.Errorf("%s is not in the log: %s", cause, &p.log)
		}
	}
}

func TestSignInSettings(t *testing.T) {
	for url, want := range map[string]string{
		"https://login.acme.example/realm/": "", "http://127.0.0.1:1": "", "http://[::1]:1": "", "http://localhost": "",
		"http://login.acme.example": "want https", "http://localhost.acme.example": "want https",
		"ftp://127.0.0.1":    "want https",
		"login.acme.example": "want a URL", "https://a:b@login.acme.example": "want a URL",
		"https://login.acme.example?x": "want a URL",
	} {
		err := SignIn{Issuer: url, Audience: "a", Readers: []string{"g"}}.Check()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", url, err, want)
		}
	}
}

// A provider is an OpenID Connect issuer on the loopback interface, and a registry that trusts it.
type provider struct {
	*fixture
	url     string
	now     time.Time
	key     atomic.Pointer[ecdsa.PrivateKey]
	down    atomic.Bool
	fetches atomic.Int64
	// discovery is the issuer's document, in which URL stands for its address.
	discovery atomic.Value
	api       http.Handler
}

func newProvider(t *testing.T) *provider { return newFixture(t).withProvider() }

// signInAtIssuer makes the calls of "assay signin", as a person who has no role.
func (f *fixture) signInAtIssuer() {
	p := f.withProvider()
	p.discovery.Store(`{"issuer":"URL","jwks_uri":"URL/keys",
		"authorization_endpoint":"URL/a","token_endpoint":"URL/t"}`)
	try(p.api, "GET", "/api/v1/signin", "", "")
	signIn := func(change func(*personClaims)) int {
		return try(p.api, "POST", "/api/v1/signin", "", fmt.Sprintf(`{"token":%q}`, p.token(change))).Code
	}
	if got := signIn(func(c *personClaims) { c.Groups = nil }); got != http.StatusOK {
		f.Errorf("a person without a role: got %d", got)
	}
	if got := signIn(func(c *personClaims) { c.Audience = []string{"other"} }); got != http.StatusUnauthorized {
		f.Errorf("a token for another audience: got %d", got)
	}
}

func (f *fixture) withProvider() *provider {
	p := &provider{fixture: f, now: time.Now()}
	p.rotate()
	p.discovery.Store(`{"issuer":"URL","jwks_uri":"URL/keys"}`)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.fetches.Add(1)
		switch {
		case p.down.Load():
			w.WriteHeader(http.StatusBadGateway)
		case r.URL.Path == "/.well-known/openid-configuration":
			fmt.Fprint(w, strings.ReplaceAll(p.discovery.Load().(string), "URL", "http://"+r.Host))
		case r.URL.Path == "/keys":
			fmt.Fprintf(w, `{"keys":[{"kty":"unheard-of"},%s]}`,
				must(jose.JSONWebKey{Key: p.key.Load().Public(), Use: "sig"}.MarshalJSON()))
		default:
			http.Redirect(w, r, "/keys", http.StatusFound)
		}
	}))
	f.Cleanup(server.Close)
	p.url = server.URL
	p.start(p.settings())
	return p
}

func (p *provider) settings() SignIn {
	return SignIn{Issuer: p.url, Audience: "assay-prod", Readers: []string{"staff"}, Reviewers: []string{"security"},
		Admins: []string{"root", "platform"}}
}

func (p *provider) start(s SignIn) {
	p.api = p.handler(Options{Private: true, SignIn: s, now: func() time.Time { return p.now }})
}

func (p *provider) rotate() { p.key.Store(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))) }

type personClaims struct {
	Issuer    string   `json:"iss"`
	Audience  []string `json:"aud"`
	Subject   string   `json:"sub"`
	Expiry    int64    `json:"exp,omitzero"`
	NotBefore int64    `json:"nbf,omitzero"`
	Email     string   `json:"email,omitzero"`
	Verified  bool     `json:"email_verified"`
	Groups    []string `json:"groups,omitzero"`
	Team      string   `json:"team,omitzero"`
	HasGroups bool     `json:"hasgroups,omitzero"`
}

// token returns an admin's valid token, after the changes.
func (p *provider) token(changes ...func(*personClaims)) string {
	c := personClaims{Issuer: p.url, Audience: []string{"assay-prod"}, Subject: "U17",
		Expiry: p.now.Add(time.Hour).Unix(), Groups: []string{"staff", "platform"}}
	for _, change := range changes {
		change(&c)
	}
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.key.Load()}, nil))
	return must(must(signer.Sign(must(json.Marshal(c)))).CompactSerialize())
}

// answers requires that outcome of a route for admins.
func (p *provider) answers(token string, status int, want string) {
	p.Helper()
	if got := try(p.api, "GET", "/api/v1/tokens", token, ""); got.Code != status ||
		!strings.Contains(got.Body.String(), want) {
		p.Errorf("got %d %s, want %d %s", got.Code, got.Body, status, want)
	}
}
