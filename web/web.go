// Package web is the review console. It is not supported API.
//
// [New] puts the console in front of the API's handler. Pages are rendered on the server and load nothing from other
// sites. A publisher's text is shown only as text, with its hidden characters spelled out. Every decision goes through
// the registry, under the same roles as in the API.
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
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify/outbound"
)

// Options configure a console.
type Options struct {
	// API supplies the console's privacy setting, issuer and log.
	API api.Options
	// URL is where browsers reach the registry. Sign-in with OIDC requires it, because a request's Host header must not
	// choose where the issuer sends a code.
	URL string
	// ClientSecret is empty for a public client. Scopes are requested in addition to openid and email.
	ClientSecret string
	Scopes       []string
}

// Check reports settings that are incomplete or unsafe.
func (o Options) Check() error {
	if o.ClientSecret != "" && o.URL == "" || (o.ClientSecret != "" || len(o.Scopes) > 0) && o.API.SignIn.Issuer == "" {
		return errors.New("oidc-client-secret and oidc-scopes need oidc-issuer, and the secret needs console-url")
	}
	if o.URL == "" {
		return nil
	}
	u, err := url.Parse(o.URL)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" ||
		strings.TrimSuffix(o.URL, "/") != u.Scheme+"://"+u.Host {
		return errors.New("console-url: want a URL without a path, such as https://mcp.acme.example")
	}
	if !outbound.IsConfidential(u) {
		return errors.New("console-url: want https, unless it is on the loopback interface")
	}
	return nil
}

// A Console serves its own pages, and passes every other request to the next handler.
type Console struct {
	registry *registry.Registry
	options  Options
	// flow is nil without OIDC.
	flow   *api.CodeFlow
	routes map[string]route
	next   http.Handler
}

// New returns a registry's console. The options must have passed [Options.Check].
func New(r *registry.Registry, o Options, next http.Handler) *Console {
	o.URL, o.API.Log = strings.TrimSuffix(o.URL, "/"), cmp.Or(o.API.Log, slog.New(slog.DiscardHandler))
	c := &Console{registry: r, options: o, next: next}
	if o.URL != "" {
		c.flow = api.NewCodeFlow(o.API.SignIn, o.URL+callbackPath, o.ClientSecret, o.Scopes)
	}
	c.routes = c.routeTable()
	return c
}

// SignInLink returns a path that signs one browser in as the token's holder, within 15 minutes.
func (c *Console) SignInLink(ctx context.Context, token string) (string, error) {
	code, err := c.registry.Sessions.NewLink(ctx, token)
	if err != nil {
		return "", err
	}
	return "/sign-in?code=" + code, nil
}

const contentSecurityPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if route, ours := c.routes[method+" "+r.URL.Path]; ours {
		c.serveRoute(w, r, route)
	} else {
		c.passOn(w, r)
	}
}

func (c *Console) serveRoute(w http.ResponseWriter, r *http.Request, route route) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	// A cached page would hide a withdrawal, and outlive a session.
	h.Set("Cache-Control", "no-store")
	req := &request{console: c, w: w, r: r, ctx: r.Context()}
	err := req.authorize(route.need)
	if err == nil {
		err = route.handle(req)
	}
	if err != nil {
		req.fail(err)
	}
}

// These are the values of route.need for routes that need no role.
const (
	anyone model.Role = "anyone"
	// open needs a reader on a private registry.
	open model.Role = "open"
)

type route struct {
	need   model.Role
	handle func(*request) error
}

// routeTable returns the console's routes. Names and versions are sent in the query or the form, because a proxy might
// decode their slashes in a path.
func (c *Console) routeTable() map[string]route {
	return map[string]route{
		"GET /static/console.css": {anyone, asset},
		"GET /static/console.js":  {anyone, asset},
		"GET /static/icon.svg":    {anyone, asset},
		"GET /sign-in":            {anyone, c.signInPage},
		"POST /sign-in":           {anyone, c.signIn},
		"GET /sign-in/oidc":       {anyone, c.startOIDC},
		"GET " + callbackPath:     {anyone, c.finishOIDC},

		"GET /":        {open, catalogPage},
		"GET /release": {open, releasePage},
		"GET /raw":     {open, rawPart},
		"GET /sbom":    {open, downloadSBOM},
		"GET /ledger":  {open, ledgerPage},
		"GET /names":   {open, namesPage},

		"POST /sign-out":  {model.Reader, c.signOut},
		"GET /policy":     {model.Reader, policyPage},
		"GET /queue":      {model.Reader, queuePage},
		"GET /review":     {model.Reader, showReview},
		"GET /publishers": {model.Reader, publishersPage},
		"GET /fleet":      {model.Reader, fleetPage},
		"GET /requests":   {model.Reader, requestsPage},
		"GET /publisher":  {model.Reader, publisherPage},

		"POST /review/approve":  {model.Reviewer, approve},
		"POST /requests/answer": {model.Reviewer, answerRequest},
		"POST /release/rule":    {model.Reviewer, decide},

		"POST /publisher/approve": {model.Admin, approvePublisher},
		"POST /publisher/refuse":  {model.Admin, refusePublisher},
		"GET /publisher/block":    {model.Admin, blockPage},
		"POST /publisher/block":   {model.Admin, blockPublisher},
	}
}
