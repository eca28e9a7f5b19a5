package api

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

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
	p.answers(p.token(func(c *personClaims) { c.Groups = []string{"staff", "security"} }), 403, "the token's is reviewer")

	encoding, parts := base64.RawURLEncoding, strings.Split(p.token(), ".")
	p.answers(encoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+parts[1]+".", 401, "signature algorithm")
	symmetric := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: must(p.key.Load().PublicKey.Bytes())}, nil))
	p.answers(must(must(symmetric.Sign(must(encoding.DecodeString(parts[1])))).CompactSerialize()), 401, "signature algorithm")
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
	must(p.registry.AddPublisher(t.Context(), "test", model.Grant{
		Signer: ledger.Signer{Publisher: "acme", Identity: must(signing.GenerateKey()).Identity()}, Namespaces: []ledger.Namespace{"com.acme"},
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
		entries := must(p.registry.Entries(t.Context(), 0)).Entries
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
		"http://login.acme.example": "want https", "http://localhost.acme.example": "want https", "ftp://127.0.0.1": "want https",
		"login.acme.example": "want a URL", "https://a:b@login.acme.example": "want a URL", "https://login.acme.example?x": "want a URL",
	} {
		err := SignIn{Issuer: url, Audience: "a", Readers: []string{"g"}}.Check()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", url, err, want)
		}
	}
}
