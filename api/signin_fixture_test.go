package api

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
)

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

func newProvider(t *testing.T) *provider {
	p := &provider{fixture: newFixture(t), now: time.Now()}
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
			fmt.Fprintf(w, `{"keys":[{"kty":"unheard-of"},%s]}`, must(jose.JSONWebKey{Key: p.key.Load().Public(), Use: "sig"}.MarshalJSON()))
		default:
			http.Redirect(w, r, "/keys", http.StatusFound)
		}
	}))
	t.Cleanup(server.Close)
	p.url = server.URL
	p.start(p.settings())
	return p
}

func (p *provider) settings() SignIn {
	return SignIn{Issuer: p.url, Audience: "assay-prod", Readers: []string{"staff"}, Reviewers: []string{"security"}, Admins: []string{"root", "platform"}}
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
	c := personClaims{Issuer: p.url, Audience: []string{"assay-prod"}, Subject: "U17", Expiry: p.now.Add(time.Hour).Unix(), Groups: []string{"staff", "platform"}}
	for _, change := range changes {
		change(&c)
	}
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.key.Load()}, nil))
	return must(must(signer.Sign(must(json.Marshal(c)))).CompactSerialize())
}

// answers requires that outcome of a route for admins.
func (p *provider) answers(token string, status int, want string) {
	p.Helper()
	if got := try(p.api, "GET", "/api/v1/tokens", token, ""); got.Code != status || !strings.Contains(got.Body.String(), want) {
		p.Errorf("got %d %s, want %d %s", got.Code, got.Body, status, want)
	}
}
