package web

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/api"
)

// newIssuer starts an issuer on the loopback interface. A code is the query that it would have
// remembered, with the person's group, so that a test can make it lie.
func newIssuer(t *testing.T) string {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		self, asked := "http://"+r.Host, must(url.ParseQuery(r.FormValue("code")))
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/keys":
			fmt.Fprintf(w, `{"keys":[%s]}`, must(jose.JSONWebKey{Key: key.Public()}.MarshalJSON()))
		case r.URL.Path != "/token":
			fmt.Fprintf(w, `{"issuer":"%s","jwks_uri":"%[1]s/keys","authorization_endpoint":"%[1]s/login",`+
				`"token_endpoint":"%[1]s/token"}`, self)
		case asked.Get("code_challenge") != oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) ||
			asked.Get("redirect_uri") != r.FormValue("redirect_uri"):
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error":"invalid_grant"}`)
		default:
			claims := fmt.Appendf(nil, `{"iss":%q,"aud":%q,"sub":"U17","exp":%d,"nonce":%q,"groups":[%q]}`,
				self, asked.Get("client_id"), time.Now().Add(time.Hour).Unix(), asked.Get("nonce"), asked.Get("group"))
			signed := must(must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)).Sign(claims))
			fmt.Fprintf(w, `{"access_token":"unused","token_type":"Bearer","id_token":%q}`,
				must(signed.CompactSerialize()))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestOIDC(t *testing.T) {
	s := newSite(t)
	o := Options{URL: "http://127.0.0.1", API: api.Options{SignIn: api.SignIn{Issuer: newIssuer(t),
		Audience: "assay-prod", Reviewers: []string{"security"}}}}
	_, first := s.serve(o)
	_, second := s.serve(o)
	// Each sign-in starts on one replica and ends on the other.
	start := func() (*browser, url.Values) {
		b := s.visit(first, "")
		asked := must(url.Parse(b.get("/sign-in/oidc?next=/ledger").is(303).header.Get("Location"))).Query()
		asked.Set("group", "security")
		b.base = second
		return b, asked
	}
	callback := func(asked url.Values) string {
		return callbackPath + "?" + form("state", asked.Get("state"), "code", asked.Encode()).Encode()
	}
	b, asked := start()
	s.visit(second, "").get(callback(asked)).is(401, "not started in this browser")
	if to := b.get(callback(asked)).is(303).header.Get("Location"); to != "/ledger" ||
		asked.Get("code_challenge_method") != "S256" {
		t.Errorf("the sign-in %v leads to %s", asked, to)
	}
	b.get("/queue").is(200, "subject:U17 · reviewer")
	b.get(callback(asked)).is(401, "has expired")

	for field, want := range map[string]string{
		"state": "not started in this browser", "code_challenge": "invalid_grant", "nonce": "another sign-in",
		"client_id": "audience", "group": "no group",
	} {
		b, asked := start()
		asked.Set(field, "other")
		if a := b.get(callback(asked)); !strings.Contains(a.body, want) {
			t.Errorf("with another %s the answer is %d %s", field, a.status, a.body)
		}
		b.get("/queue").is(303)
	}

	c, _ := s.serve(o)
	if _, ok := c.unseal(must(c.seal(login{Expires: time.Now().Unix()}))); ok {
		t.Error("a login outlives its time")
	}
}

func TestSettings(t *testing.T) {
	for address, want := range map[string]string{
		"": "<nil>", "https://mcp.acme.example/": "<nil>", "http://127.0.0.1:8080": "<nil>",
		"http://mcp.acme.example":        "want https",
		"https://mcp.acme.example/assay": "without a path", "https://a@mcp.acme.example": "without a path",
		"mcp.acme.example": "without a path",
	} {
		if got := fmt.Sprint(Options{URL: address}.Check()); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", address, got, want)
		}
	}
}
