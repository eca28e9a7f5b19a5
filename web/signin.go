package web

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const sessionCookie = "session"

// cookieName follows the registry's origin, because browsers share cookies between a host's ports.
func (c *Console) cookieName(kind string) string {
	name := "assay-" + kind + "-" + manifest.Sum([]byte(c.registry.Anchor().Origin)).Hex()[:8]
	if strings.HasPrefix(c.options.URL, "https:") {
		// With this prefix, no sibling domain can set it.
		return "__Host-" + name
	}
	return name
}

func (v *visit) cookie(kind string) string {
	cookie, err := v.r.Cookie(v.console.cookieName(kind))
	if err != nil {
		return ""
	}
	return cookie.Value
}

// setCookie removes the cookie if life is negative.
func (v *visit) setCookie(kind, value string, life time.Duration) {
	http.SetCookie(v.w, &http.Cookie{
		Name: v.console.cookieName(kind), Value: value, Path: "/", MaxAge: int(life.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: strings.HasPrefix(v.base(), "https:") || strings.HasPrefix(v.r.Header.Get("Origin"), "https:"),
	})
}

// local builds the address of one of the console's pages anew, or gives the first page.
// Nothing of the host or the path that was asked for is copied, so no spelling leads elsewhere.
func (c *Console) local(next string) string {
	path, query, _ := strings.Cut(next, "?")
	values, err := url.ParseQuery(query)
	if _, known := c.routes["GET "+path]; !known || err != nil || strings.HasPrefix(path, "/sign-in") {
		return "/"
	}
	return strings.TrimSuffix(path+"?"+values.Encode(), "?")
}

func (c *Console) signInPage(v *visit) error {
	if v.form.Has("unsent") {
		return c.showSignIn(v, http.StatusOK, "Your sign-in had ended, so nothing was changed. Sign in, then decide again.")
	}
	return c.showSignIn(v, http.StatusOK, "")
}

// A link's code is used only by the form, so that a preview of the link does not use it up.
func (c *Console) showSignIn(v *visit, status int, problem string) error {
	return show(v, status, "signin", struct {
		frame
		Next, Code, Problem string
		OIDC                bool
	}{v.frame("sign-in", "Sign in"), c.local(cmp.Or(v.form.Get("next"), "/queue")), v.form.Get("code"), problem, c.flow != nil})
}

func (c *Console) signIn(v *visit) error {
	start, secret := c.store.SignIn, strings.TrimSpace(v.form.Get("token"))
	if v.form.Has("code") {
		start, secret = c.store.Redeem, v.form.Get("code")
	}
	session, err := start(v.ctx, secret)
	if refused(err, model.Unauthenticated) {
		v.form.Del("code")
		return c.showSignIn(v, http.StatusUnauthorized, err.Error())
	} else if err != nil {
		return err
	}
	return c.enter(v, session, v.form.Get("next"))
}

func (c *Console) enter(v *visit, session model.Session, next string) error {
	if err := c.store.SignOut(v.ctx, v.session.Secret); err != nil {
		return err
	}
	v.setCookie(sessionCookie, session.Secret, time.Until(session.ExpiresAt))
	return v.redirect(c.local(next))
}

func (c *Console) signOut(v *visit) error {
	if err := c.store.SignOut(v.ctx, v.session.Secret); err != nil {
		return err
	}
	v.setCookie(sessionCookie, "", -time.Second)
	return v.redirect("/sign-in")
}
