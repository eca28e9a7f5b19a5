package keyless

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/oauth2"
)

// An issuer is an OIDC provider. It logs anyone in as ada, and hands out tokens as GitHub Actions does.
type issuer struct {
	url    string
	signer jose.Signer
}

type claims map[string]string

func newIssuer(t *testing.T) *issuer {
	key, mux := must(rsa.GenerateKey(rand.Reader, 2048)), http.NewServeMux()
	web := httptest.NewServer(mux)
	t.Cleanup(web.Close)
	i := &issuer{web.URL, must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil))}
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		answer(
			w,
			claims{
				"issuer":                 i.url,
				"jwks_uri":               i.url + "/keys",
				"authorization_endpoint": i.url + "/login",
				"token_endpoint":         i.url + "/token",
			},
		)
	})
	mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), Algorithm: "RS256", Use: "sig"}}})
	})
	// The code is the login's own query, which saves keeping it.
	mux.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		back := url.Values{"state": {r.FormValue("state")}, "code": {r.URL.RawQuery}}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+back.Encode(), http.StatusFound)
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		login := must(url.ParseQuery(r.FormValue("code")))
		if oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != login.Get("code_challenge") {
			http.Error(w, "wrong verifier", http.StatusBadRequest)
			return
		}
		answer(w,
			claims{"access_token": "unused", "id_token": i.token(claims{"email": ada, "nonce": login.Get("nonce")})})
	})
	mux.HandleFunc("/actions", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer job-secret" || r.FormValue("audience") != "sigstore" {
			http.Error(w, "no", http.StatusForbidden)
			return
		}
		answer(
			w,
			claims{
				"value": i.token(
					claims{
						"repository":       r.FormValue("repository"),
						"ref":              r.FormValue("ref"),
						"job_workflow_ref": r.FormValue("workflow"),
					},
				),
			},
		)
	})
	return i
}

func answer[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func (i *issuer) token(own claims) string {
	all := map[string]any{
		"iss":            i.url,
		"aud":            "sigstore",
		"sub":            "someone",
		"iat":            time.Now().Unix(),
		"exp":            time.Now().Add(time.Hour).Unix(),
		"email_verified": true,
	}
	for name, value := range own {
		all[name] = value
	}
	return must(must(i.signer.Sign(must(json.Marshal(all)))).CompactSerialize())
}

// job returns the environment of a GitHub Actions job.
func (i *issuer) job(repository, ref, workflow string) []string {
	query := url.Values{"repository": {repository}, "ref": {ref}, "workflow": {workflow}}
	return []string{
		"ACTIONS_ID_TOKEN_REQUEST_URL=" + i.url + "/actions?" + query.Encode(),
		"ACTIONS_ID_TOKEN_REQUEST_TOKEN=job-secret",
	}
}
