package web

import (
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/registry/model"
)

const (
	callbackPath = "/sign-in/callback"
	loginCookie  = "login"
	loginLife    = 10 * time.Minute
)

var errNoOIDC = refuse(model.NotFound, "sign-in with OIDC needs the settings oidc-issuer and console-url")

// A login travels in a cookie, as a JWE. Any replica can finish it, and a stranger stores nothing.
type login struct {
	api.Attempt
	Next    string
	Expires int64
}

func (c *Console) seal(l login) (string, error) {
	plain, err := json.Marshal(l)
	if err != nil {
		return "", err
	}
	encrypter, err := jose.NewEncrypter(jose.A256GCM, jose.Recipient{Algorithm: jose.DIRECT, Key: c.store.Key(loginCookie)}, nil)
	if err != nil {
		return "", err
	}
	sealed, err := encrypter.Encrypt(plain)
	if err != nil {
		return "", err
	}
	return sealed.CompactSerialize()
}

func (c *Console) unseal(cookie string) (l login, ok bool) {
	sealed, err := jose.ParseEncryptedCompact(cookie, []jose.KeyAlgorithm{jose.DIRECT}, []jose.ContentEncryption{jose.A256GCM})
	if err != nil {
		return l, false
	}
	plain, err := sealed.Decrypt(c.store.Key(loginCookie))
	ok = err == nil && json.Unmarshal(plain, &l) == nil && time.Now().Unix() < l.Expires
	return l, ok
}

func (c *Console) startOIDC(v *visit) error {
	if c.flow == nil {
		return errNoOIDC
	}
	attempt, issuer, err := c.flow.Start(v.ctx)
	if err != nil {
		return err
	}
	sealed, err := c.seal(login{attempt, c.local(v.form.Get("next")), time.Now().Add(loginLife).Unix()})
	if err != nil {
		return err
	}
	v.setCookie(loginCookie, sealed, loginLife)
	return v.redirect(issuer)
}

func (c *Console) finishOIDC(v *visit) error {
	if c.flow == nil {
		return errNoOIDC
	}
	l, ok := c.unseal(v.cookie(loginCookie))
	v.setCookie(loginCookie, "", -time.Second)
	code := v.form.Get("code")
	// The sign-in page would take the issuer's code for a link's.
	v.form.Del("code")
	switch {
	case !ok:
		return c.showSignIn(v, http.StatusUnauthorized, "this sign-in has expired, or was not started in this browser")
	case code == "":
		return c.showSignIn(v, http.StatusUnauthorized, "the issuer did not sign you in")
	}
	actor, role, err := c.flow.Finish(v.ctx, l.Attempt, v.form.Get("state"), code)
	if refused(err, model.Unauthenticated) {
		return c.showSignIn(v, http.StatusUnauthorized, err.Error())
	} else if err != nil {
		return err
	}
	session, err := c.store.Admit(v.ctx, actor, role)
	if err != nil {
		return err
	}
	return c.enter(v, session, l.Next)
}
