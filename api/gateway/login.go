package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/api/internal/issuer"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/policy"
)

// This file lets each principal log in to OAuth servers as themselves.
//
// A call that needs a login is answered with a link. The browser that opens it first signs in at the gateway's own
// issuer, and must be the principal that the link was made for. Otherwise someone could pass their link to a
// colleague, and get that colleague's account. The browser then signs in at the server's issuer. It carries each step
// in a sealed cookie, so any instance can serve the next one.

const (
	loginPath, callbackPath = "/login", "/login/callback"
	// loginTime bounds the life of a link, and each step in the browser.
	loginTime = 10 * time.Minute
	loginPoll = 500 * time.Millisecond
	// logoutPoll is the time between two searches for logouts at other instances.
	logoutPoll = 2 * time.Second
	// loginKey is the key of the question that carries the link to a stateless client.
	loginKey       = pageKey + "login"
	maxCookieBytes = 4000
)

// Logins say how principals log in to OAuth servers. They need OIDC and a database. Without a Key there are none.
type Logins struct {
	// Key encrypts the tokens. Every instance needs the same one.
	Key string
	// ClientID and ClientSecret are the gateway's own at its issuer. The default id is the audience.
	ClientID, ClientSecret string
	// Clients has the options for each server whose issuer needs some, by its name in lower case.
	Clients map[manifest.Name]oauth.LoginOptions
}

// A loginService makes the links, serves the browser, and keeps the tokens.
type loginService struct {
	Logins
	auth     *authenticator
	servers  *serverSet
	pool     *pool
	database *database
	sealer   sealer
	// signIns checks the ID tokens of browsers.
	signIns *issuer.Issuer
}

// newLoginService returns nil if there is no key.
func newLoginService(o Logins, p *pool, d *database) (*loginService, error) {
	switch {
	case o.Key == "" && (o.ClientSecret != "" || len(o.Clients) > 0):
		return nil, errors.New("oidc-client-secret and login-credentials need login-key")
	case o.Key == "":
		return nil, nil
	case p.auth.issuer == nil || d == nil:
		return nil, errors.New("login-key needs oidc-issuer and database-url")
	}
	sealer, err := newSealer(o.Key)
	o.ClientID = cmp.Or(o.ClientID, p.auth.Audience)
	return &loginService{
		Logins: o, auth: p.auth, servers: p.servers, pool: p, database: d, sealer: sealer,
		signIns: issuer.New(p.auth.Issuer, o.ClientID, time.Now),
	}, err
}

// vault returns where a principal's login for one server is kept.
func (l *loginService) vault(s *server, subject string) *vault {
	id := manifest.Sum(mcp.Strings(l.auth.owner(subject), s.name.Lower())).Hex()
	return &vault{database: l.database, sealer: l.sealer, server: s, id: id}
}

func (l *loginService) store(v *vault) *oauth.Store {
	return &oauth.Store{Storage: v, Allowed: l.servers.verifier.Logins().Allowed}
}

// needsLogin reports whether an error means that the principal must log in, and remembers that the server wants that.
func (s *server) needsLogin(err error) bool {
	needed := s.personal && guard.NeedsLogin(err)
	if needed {
		s.wantsLogin.Store(true)
	}
	return needed
}

// A loginStep is what a link or a cookie holds. A link has neither of the attempts.
type loginStep struct {
	Subject string          `json:"subject"`
	Server  manifest.Name   `json:"server"`
	Expires time.Time       `json:"expires"`
	SignIn  *issuer.Attempt `json:"signIn,omitzero"`
	Login   *oauth.Attempt  `json:"login,omitzero"`
}

func (l *loginService) sealStep(purpose string, step loginStep) string {
	step.Expires = time.Now().Add(loginTime)
	data, _ := json.Marshal(step, jsontext.AllowInvalidUTF8(true))
	return base64.RawURLEncoding.EncodeToString(l.sealer.seal(purpose, data))
}

// openStep also returns the step's server, which may be used now.
func (l *loginService) openStep(purpose, text string) (step loginStep, _ *server, _ error) {
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err == nil {
		data, err = l.sealer.open(purpose, data)
	}
	if err != nil || json.Unmarshal(data, &step) != nil || time.Now().After(step.Expires) {
		return step, nil, errors.New("this link has expired, or the login was started in another browser")
	}
	s := l.servers.all().find(step.Server)
	if s == nil || s.err() != nil || !s.personal {
		return step, nil, errors.New("this server is no longer offered")
	}
	return step, s, nil
}

// demand returns the error that sends a principal to log in. It is -32042 if the client can open a page.
func (l *loginService) demand(r *request, s *server) *mcp.Error {
	if l == nil {
		s.warn("it wants a login; give --login-key so that each caller can log in, or --shared " + string(s.name))
		return errorf(mcp.CodeRefused, "%s wants a login, and the gateway's operator has not set logins up", s.name)
	}
	ticket := l.sealStep("link", loginStep{Subject: r.principal.subject, Server: s.name})
	link := l.auth.publicBase(r.HTTP) + loginPath + "?ticket=" + ticket
	e := errorf(mcp.CodeRefused, "%s wants a login. Ask the user to open %s and then call again", s.name, link)
	if r.client.profile.opensPages() && callKinds[r.Method] != "" {
		page := mcp.Members{}.WithText("elicitationId", loginKey+"-"+rand.Text()).WithText("url", link)
		page = page.WithText("mode", "url").WithText("message", fmt.Sprintf("Log in to %s.", s.name))
		e.Code, e.Data = mcp.CodeURLRequired, mcp.With(nil, mcp.Array([]jsontext.Value{page.JSON()}), "elicitations")
	}
	return e
}

// await holds the next round of a stateless client that has agreed to open the link, until the person has logged in.
func (l *loginService) await(r *request, s *server) {
	if l == nil || !s.personal || r.params.At(mcp.KeyResponses).At(loginKey).Text("action") != "accept" {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, policy.AnswerTime)
	defer cancel()
	address, _ := s.guard.Remote()
	for {
		status, err := l.store(l.vault(s, r.principal.subject)).Status(address)
		if err != nil || status.Usable() || !await.Sleep(ctx, loginPoll) {
			return
		}
	}
}

func (l *loginService) addRoutes(routes *http.ServeMux) {
	routes.HandleFunc("GET "+loginPath, servePage(l.serveLink))
	routes.HandleFunc("GET "+callbackPath, servePage(l.serveCallback))
	routes.HandleFunc("DELETE "+loginPath, l.serveLogout)
}

// servePage shows an error as plain text.
func servePage(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Referrer-Policy", "no-referrer")
		if err := serve(w, req); err != nil {
			text := fmt.Sprintf("You are not logged in: %v.\nUse the tool again to get a new link.", err)
			http.Error(w, text, http.StatusBadRequest)
		}
	}
}

func (l *loginService) signInConfig(req *http.Request) oauth2.Config {
	return oauth2.Config{
		ClientID: l.ClientID, ClientSecret: l.ClientSecret, Scopes: []string{"openid"},
		RedirectURL: l.auth.publicBase(req) + callbackPath,
	}
}

// serveLink sends the browser to the gateway's own issuer.
func (l *loginService) serveLink(w http.ResponseWriter, req *http.Request) error {
	step, _, err := l.openStep("link", req.URL.Query().Get("ticket"))
	if err != nil {
		return err
	}
	attempt, page, err := l.signIns.Start(req.Context(), l.signInConfig(req))
	if err != nil {
		return err
	}
	step.SignIn = &attempt
	return l.sendBrowser(w, req, page, attempt.State, step)
}

// cookie is named after the state with which the browser returns, so one browser can make several logins at once.
func (l *loginService) cookie(req *http.Request, state string) *http.Cookie {
	c := &http.Cookie{
		Name: "assay-login-" + manifest.Sum([]byte(state)).Hex()[:16], Path: "/", MaxAge: int(loginTime.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: strings.HasPrefix(l.auth.publicBase(req), "https:"),
	}
	if c.Secure {
		// With this prefix, a neighbouring host cannot give the browser another person's cookie.
		c.Name = "__Host-" + c.Name
	}
	return c
}

func (l *loginService) sendBrowser(w http.ResponseWriter, req *http.Request, page, state string, step loginStep) error {
	cookie := l.cookie(req, state)
	if cookie.Value = l.sealStep("cookie", step); len(cookie.Value) > maxCookieBytes {
		return errors.New("the server's scopes and addresses are too long for a cookie")
	}
	http.SetCookie(w, cookie)
	http.Redirect(w, req, page, http.StatusSeeOther)
	return nil
}

// serveCallback receives the browser from either issuer.
func (l *loginService) serveCallback(w http.ResponseWriter, req *http.Request) error {
	query := req.URL.Query()
	cookie := l.cookie(req, query.Get("state"))
	sent, _ := req.Cookie(cookie.Name)
	step, s, err := l.openStep("cookie", cmp.Or(sent, cookie).Value)
	if err != nil {
		return err
	}
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	if step.SignIn != nil {
		return l.continueToServer(w, req, step, s)
	}
	s.wantsLogin.Store(true)
	if _, err := l.store(l.vault(s, step.Subject)).Finish(req.Context(), step.Login, query); err != nil {
		return loginFailure(s, err)
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "You are logged in to %s. Close this page, and use the tool again.\n", s.name)
	return nil
}

// continueToServer checks who has signed in, and sends the browser on to the server's issuer.
func (l *loginService) continueToServer(w http.ResponseWriter, req *http.Request, step loginStep, s *server) error {
	ctx, query := req.Context(), req.URL.Query()
	token, err := l.signIns.Finish(ctx, l.signInConfig(req), *step.SignIn, query.Get("state"), query.Get("code"))
	if err != nil {
		return fmt.Errorf("the sign-in failed: %w", err)
	}
	if token.Subject != step.Subject {
		return errors.New("this link was made for another person, who would have got the use of your account")
	}
	address, header := s.guard.Remote()
	o := l.Clients[manifest.Name(s.name.Lower())]
	o.Label, o.Header, o.Redirect = string(s.name), header, l.signInConfig(req).RedirectURL
	attempt, page, err := l.store(l.vault(s, step.Subject)).Begin(ctx, address, o)
	if err != nil {
		return loginFailure(s, err)
	}
	step.SignIn, step.Login = nil, attempt
	return l.sendBrowser(w, req, page, attempt.State, step)
}

// loginFailure gives the cause to the operator alone, because it may name the gateway's settings and network.
func loginFailure(s *server, cause error) error {
	s.notice(fmt.Sprintf("%s: a login failed: %v (a login's flags go in --login-credentials)", s.name, cause))
	return fmt.Errorf("the login to %s was refused or failed, and the gateway's log says why", s.name)
}

// serveLogout deletes the caller's login to a server, and ends the sessions that have used it.
func (l *loginService) serveLogout(w http.ResponseWriter, req *http.Request) {
	p, err := l.auth.authenticate(req)
	if err != nil {
		text, status := l.auth.challenge(w, req, err)
		http.Error(w, text, status)
		return
	}
	switch found, err := l.logOut(req.Context(), p.subject, manifest.Name(req.URL.Query().Get("server"))); {
	case err != nil:
		http.Error(w, "the login cannot be deleted now", http.StatusServiceUnavailable)
	case !found:
		http.Error(w, "you have no login to that server", http.StatusNotFound)
	default:
		l.endLoggedOut(req.Context())
		w.WriteHeader(http.StatusNoContent)
	}
}

// logOut deletes a login, and asks its issuer to revoke the tokens. If the pin is gone or refused, or its URL or the
// key has changed, the login cannot be opened, and is only deleted.
func (l *loginService) logOut(ctx context.Context, subject string, name manifest.Name) (found bool, err error) {
	s := cmp.Or(l.servers.all().find(name), &server{name: name})
	v := l.vault(s, subject)
	if s.guard != nil {
		address, _ := s.guard.Remote()
		if out, err := l.store(v).Logout(ctx, address); err != nil || out.Found {
			return out.Found, err
		}
	}
	return v.discard(ctx)
}

func (l *loginService) watchLogouts(ctx context.Context) {
	for await.Sleep(ctx, logoutPoll) {
		l.endLoggedOut(ctx)
	}
}

// endLoggedOut ends the connections that began before their principal logged out, at any instance. A server checks a
// token only when a request begins, so its open streams and calls would otherwise go on.
func (l *loginService) endLoggedOut(ctx context.Context) {
	// If the database fails, the next search finds the same logouts.
	logouts, err := l.database.recentLogouts(ctx)
	if err != nil || len(logouts) == 0 {
		return
	}
	isLoggedOut := func(c *connection) bool { return c.vault != nil && c.began.Before(logouts[c.vault.id]) }
	for _, c := range l.pool.where(isLoggedOut) {
		c.end()
		c.owner.forget(c)
	}
}
