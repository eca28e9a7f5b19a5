package rig

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// An Issuer is an OpenID Connect issuer on loopback. Its sign-in page asks nothing: it signs in the subject that the
// parameter "as" names, or else the one that [Issuer.SignInAs] has set.
type Issuer struct {
	URL string

	t        testing.TB
	audience string
	key      *ecdsa.PrivateKey
	visitor  atomic.Pointer[visitor]
}

type visitor struct{ subject, moreClaims string }

// NewIssuer starts an issuer of tokens for one audience, for the length of a test.
func NewIssuer(t testing.TB, audience string) *Issuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	i := &Issuer{t: t, audience: audience, key: key}
	i.SignInAs("", "")
	server := httptest.NewServer(http.HandlerFunc(i.serve))
	t.Cleanup(server.Close)
	i.URL = server.URL
	return i
}

// SignInAs sets who the sign-in page signs in. moreClaims is as for [Issuer.Token].
func (i *Issuer) SignInAs(subject, moreClaims string) { i.visitor.Store(&visitor{subject, moreClaims}) }

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch r.URL.Path {
	case "/authorize":
		v := i.visitor.Load()
		nonce := fmt.Sprintf(`,"nonce":%q`, r.FormValue("nonce"))
		code := i.Token(cmp.Or(r.FormValue("as"), v.subject), v.moreClaims+nonce)
		back := url.Values{"code": {code}, "state": {r.FormValue("state")}}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+back.Encode(), http.StatusFound)
	case "/token":
		fmt.Fprintf(w, `{"access_token":"unused","token_type":"bearer","id_token":%q}`, r.FormValue("code"))
	case "/keys":
		key, err := jose.JSONWebKey{Key: i.key.Public(), Use: "sig"}.MarshalJSON()
		i.check(err)
		fmt.Fprintf(w, `{"keys":[%s]}`, key)
	default:
		fmt.Fprintf(w, `{"issuer":"%s","jwks_uri":"%[1]s/keys","authorization_endpoint":"%[1]s/authorize",`+
			`"token_endpoint":"%[1]s/token"}`, "http://"+r.Host)
	}
}

// Token returns a token that is valid for an hour. moreClaims has JSON members, each after a comma.
func (i *Issuer) Token(subject, moreClaims string) (token string) {
	claims := fmt.Appendf(nil, `{"iss":%q,"aud":%q,"sub":%q,"exp":%d%s}`,
		i.URL, i.audience, subject, time.Now().Add(time.Hour).Unix(), moreClaims)
	var signed *jose.JSONWebSignature
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key}, nil)
	if err == nil {
		signed, err = signer.Sign(claims)
	}
	if err == nil {
		token, err = signed.CompactSerialize()
	}
	i.check(err)
	return token
}

func (i *Issuer) check(err error) {
	if err != nil {
		i.t.Error(err)
	}
}
