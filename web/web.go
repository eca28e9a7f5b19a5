// Package web is the review console: pages that are rendered on the server, with nothing from elsewhere.
//
// [New] puts it in front of the API. It shows a publisher's text only as text, with what is hidden
// in it spelled out, and it decides only through a [registry.Registry], under the API's roles.
package web

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/assay-mcp/assay/api"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/verify/outbound"
)

// Options configure a console.
type Options struct {
	// API gives the console its privacy, its issuer and its log.
	API api.Options
	// URL is where browsers reach the registry. Without it there is no sign-in with OIDC,
	// because a request's own Host must not choose where the issuer sends a code.
	URL string
	// ClientSecret is empty for a public client. Scopes are asked for beside openid and email.
	ClientSecret string
	Scopes       []string
}

// Check reports settings that are incomplete or unsafe.
func (o Options) Check() error {
	if (o.ClientSecret != "" || len(o.Scopes) > 0) && (o.URL == "" || o.API.SignIn.Issuer == "") {
		return errors.New("oidc-client-secret and oidc-scopes need console-url and oidc-issuer")
	}
	if o.URL == "" {
		return nil
	}
	u, err := url.Parse(o.URL)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" || strings.TrimSuffix(o.URL, "/") != u.Scheme+"://"+u.Host {
		return errors.New("console-url: want a URL without a path, such as https://mcp.acme.example")
	}
	if !outbound.IsConfidential(u) {
		return errors.New("console-url: want https, unless it is on the loopback interface")
	}
	return nil
}

// A Console serves its own pages, and passes every other request on.
type Console struct {
	registry *registry.Registry
	store    *registry.Console
	options  Options
	// flow is nil without OIDC.
	flow   *api.CodeFlow
	routes map[string]route
	next   http.Handler
}

// New returns a registry's console. The options must have passed [Options.Check].
func New(r *registry.Registry, o Options, next http.Handler) *Console {
	o.URL, o.API.Log = strings.TrimSuffix(o.URL, "/"), cmp.Or(o.API.Log, slog.New(slog.DiscardHandler))
	c := &Console{registry: r, store: registry.NewConsole(r), options: o, next: next}
	if o.URL != "" {
		c.flow = api.NewCodeFlow(o.API.SignIn, o.URL+callbackPath, o.ClientSecret, o.Scopes)
	}
	c.routes = c.table()
	return c
}

// SignInLink returns a path that signs one browser in as the token's holder, within 15 minutes.
func (c *Console) SignInLink(ctx context.Context, token string) (string, error) {
	code, err := c.store.NewLink(ctx, token)
	if err != nil {
		return "", err
	}
	return "/sign-in?code=" + code, nil
}

const policy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	route, ours := c.routes[method+" "+r.URL.Path]
	if !ours {
		c.next.ServeHTTP(w, r)
		return
	}
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	// A cached page would hide a withdrawal, and outlive a session.
	h.Set("Cache-Control", "no-store")
	v := &visit{console: c, w: w, r: r, ctx: r.Context()}
	err := v.admit(route.need)
	if err == nil {
		err = route.handle(v)
	}
	if err != nil {
		v.fail(err)
	}
}
