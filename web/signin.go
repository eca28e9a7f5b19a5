package web

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const sessionCookie = "session"

// cookieName depends on the registry's origin, because browsers share cookies between the ports of a host.
func (c *Console) cookieName(kind string) string {
	name := "assay-" + kind + "-" + manifest.Sum([]byte(c.registry.Anchor().Origin)).Hex()[:8]
	if strings.HasPrefix(c.options.URL, "https:") {
		// With this prefix, no sibling domain can set it.
		return "__Host-" + name
	}
	return name
}

func (req *request) cookie(kind string) string {
	cookie, err := req.r.Cookie(req.console.cookieName(kind))
	if err != nil {
		return ""
	}
	return cookie.Value
}

// setCookie removes the cookie if life is negative.
func (req *request) setCookie(kind, value string, life time.Duration) {
	http.SetCookie(req.w, &http.Cookie{
		Name: req.console.cookieName(kind), Value: value, Path: "/", MaxAge: int(life.Seconds()), HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
		Secure:   strings.HasPrefix(req.base(), "https:") || strings.HasPrefix(req.r.Header.Get("Origin"), "https:"),
	})
}

// localURL rebuilds the URL of one of the console's pages, and returns "/" for anything else. It accepts only known
// paths and never copies a host, so it cannot redirect to another site.
func (c *Console) localURL(next string) string {
	path, query, _ := strings.Cut(next, "?")
	values, err := url.ParseQuery(query)
	if _, known := c.routes["GET "+path]; !known || err != nil || strings.HasPrefix(path, "/sign-in") {
		return "/"
	}
	return strings.TrimSuffix(path+"?"+values.Encode(), "?")
}

func (c *Console) signInPage(req *request) error {
	if req.form.Has("unsent") {
		return c.showSignIn(req, http.StatusOK,
			"Your sign-in had ended, so nothing was changed. Sign in, then decide again.")
	}
	return c.showSignIn(req, http.StatusOK, "")
}

// showSignIn shows the sign-in form. A link's code is redeemed only when the form is submitted, so that a preview of
// the link does not use it up.
func (c *Console) showSignIn(req *request, status int, problem string) error {
	return show(req, status, "signin", struct {
		frame
		Next, Code, Problem string
		OIDC                bool
	}{req.frame("sign-in", "Sign in"), c.localURL(cmp.Or(req.form.Get("next"), "/queue")), req.form.Get("code"),
		problem, c.flow != nil})
}

func (c *Console) signIn(req *request) error {
	start, secret := c.registry.Sessions.SignIn, strings.TrimSpace(req.form.Get("token"))
	if req.form.Has("code") {
		start, secret = c.registry.Sessions.Redeem, req.form.Get("code")
	}
	session, err := start(req.ctx, secret)
	if model.CodeOf(err) == model.Unauthenticated {
		req.form.Del("code")
		return c.showSignIn(req, http.StatusUnauthorized, err.Error())
	} else if err != nil {
		return err
	}
	return c.startSession(req, session, req.form.Get("next"))
}

func (c *Console) startSession(req *request, session model.Session, next string) error {
	if err := c.registry.Sessions.SignOut(req.ctx, req.session.Secret); err != nil {
		return err
	}
	req.setCookie(sessionCookie, session.Secret, time.Until(session.ExpiresAt))
	return req.redirect(c.localURL(next))
}

func (c *Console) signOut(req *request) error {
	if err := c.registry.Sessions.SignOut(req.ctx, req.session.Secret); err != nil {
		return err
	}
	req.setCookie(sessionCookie, "", -time.Second)
	return req.redirect("/sign-in")
}

const (
	callbackPath = "/sign-in/callback"
	loginCookie  = "login"
	loginLife    = 10 * time.Minute
)

var errNoOIDC = model.Errorf(model.NotFound, "sign-in with OIDC needs the settings oidc-issuer and console-url")

// A login is a sign-in in progress. It is kept in a cookie as a JWE, so any replica can finish it and an anonymous
// visitor stores nothing on the server.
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
	encrypter, err := jose.NewEncrypter(jose.A256GCM,
		jose.Recipient{Algorithm: jose.DIRECT, Key: c.registry.Sessions.Key(loginCookie)}, nil)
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
	sealed, err := jose.ParseEncryptedCompact(cookie, []jose.KeyAlgorithm{jose.DIRECT},
		[]jose.ContentEncryption{jose.A256GCM})
	if err != nil {
		return l, false
	}
	plain, err := sealed.Decrypt(c.registry.Sessions.Key(loginCookie))
	ok = err == nil && json.Unmarshal(plain, &l) == nil && time.Now().Unix() < l.Expires
	return l, ok
}

func (c *Console) startOIDC(req *request) error {
	if c.flow == nil {
		return errNoOIDC
	}
	attempt, issuer, err := c.flow.Start(req.ctx)
	if err != nil {
		return err
	}
	sealed, err := c.seal(login{attempt, c.localURL(req.form.Get("next")), time.Now().Add(loginLife).Unix()})
	if err != nil {
		return err
	}
	req.setCookie(loginCookie, sealed, loginLife)
	return req.redirect(issuer)
}

func (c *Console) finishOIDC(req *request) error {
	if c.flow == nil {
		return errNoOIDC
	}
	l, ok := c.unseal(req.cookie(loginCookie))
	req.setCookie(loginCookie, "", -time.Second)
	code := req.form.Get("code")
	// The sign-in page would mistake the issuer's code for the code of a sign-in link.
	req.form.Del("code")
	switch {
	case !ok:
		return c.showSignIn(req, http.StatusUnauthorized,
			"this sign-in has expired, or was not started in this browser")
	case code == "":
		return c.showSignIn(req, http.StatusUnauthorized, "the issuer did not sign you in")
	}
	actor, role, err := c.flow.Finish(req.ctx, l.Attempt, req.form.Get("state"), code)
	if model.CodeOf(err) == model.Unauthenticated {
		return c.showSignIn(req, http.StatusUnauthorized, err.Error())
	} else if err != nil {
		return err
	}
	session, err := c.registry.Sessions.Start(req.ctx, actor, role)
	if err != nil {
		return err
	}
	return c.startSession(req, session, l.Next)
}
