package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/signing/callback"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	maxScopes     = 200
	maxScopeBytes = 500
	offlineScope  = "offline_access"
)

// LoginOptions say how to log in. Only Visit is required.
type LoginOptions struct {
	// Label is how the login is shown, where the URL holds a secret.
	Label string
	// Header is sent to the server's own URL, and nowhere else.
	Header http.Header
	// Issuer must be among the server's authorization servers. The default is the first.
	Issuer string
	// ClientID names a client that is registered already, or is the URL of its metadata document.
	ClientID, ClientSecret string
	// Redirect is the http URL on a loopback address to which the browser returns. The default uses a free port.
	Redirect string
	// Scopes replace those that the server asks for.
	Scopes []string
	// AssumePKCE accepts an issuer that does not list its PKCE methods. S256 is used all the same.
	AssumePKCE bool
	// OmitResource does not tell the issuer which server the token is for, in this login and its renewals.
	OmitResource bool
	// Visit shows the sign-in page to the user. It must return without waiting for the login.
	Visit func(page, issuer string, scopes []string)
}

// Login lets the user sign in to a server, and waits until that is done or ctx ends. If it fails, an earlier login is
// kept.
func (s *Store) Login(ctx context.Context, server string, o LoginOptions) (Status, error) {
	a, m, err := s.prepare(ctx, server, &o)
	if err != nil {
		return Status{}, err
	}
	listener, err := listen(o.Redirect, a.State)
	if err != nil {
		return Status{}, err
	}
	defer listener.Close()
	page, err := s.signInPage(ctx, a, m, o, listener.URL)
	if err != nil {
		return Status{}, err
	}
	o.Visit(page, m.Issuer, a.Record.Scopes)
	query, err := listener.Wait(ctx)
	if err != nil {
		return Status{}, fmt.Errorf("%w from the browser: %w", ErrUnreachable, err)
	}
	return s.Finish(ctx, a, query)
}

// An Attempt is a login that waits for the person's browser. It may be kept as JSON, where nobody can read or change
// it.
type Attempt struct {
	Server, State, Verifier, Redirect string
	AnswersAsIss                      bool
	Record                            *record
}

// Begin is the first half of [Store.Login], for a web service that receives the browser itself at o.Redirect. It
// returns the sign-in page, and does not use o.Visit.
func (s *Store) Begin(ctx context.Context, server string, o LoginOptions) (_ *Attempt, page string, err error) {
	a, m, err := s.prepare(ctx, server, &o)
	if err == nil {
		page, err = s.signInPage(ctx, a, m, o, o.Redirect)
	}
	return a, page, err
}

// prepare finds the server's issuer and the scopes to ask for, and completes o.
func (s *Store) prepare(ctx context.Context, server string, o *LoginOptions) (_ *Attempt, m issuerMetadata, _ error) {
	if _, err := parseServer(server); err != nil {
		return nil, m, err
	}
	params, at, err := probe(ctx, server, o.Header)
	if err != nil {
		return nil, m, err
	}
	f, err := s.fetcher(server, at)
	if err != nil {
		return nil, m, err
	}
	resource, err := f.resource(ctx, params["resource_metadata"])
	if err != nil {
		return nil, m, err
	}
	// A login that cannot be read is replaced.
	old, _ := s.read(s.path(server))
	if err := o.choose(resource.Issuers, cmp.Or(old, &record{})); err != nil {
		return nil, m, err
	}
	if m, err = f.issuer(ctx, o.Issuer, o.AssumePKCE); err != nil {
		return nil, m, err
	}
	r := &record{
		MediaType: mediaType, Label: cmp.Or(o.Label, server), Address: at, Resource: resource.Resource,
		Issuer: m.Issuer, TokenURL: m.Token, Revoke: m.Revoke, Scopes: scopes(o.Scopes...),
	}
	if o.OmitResource {
		r.Resource = ""
	}
	if len(r.Scopes) == 0 {
		r.Scopes = defaultScopes(params["scope"], resource, m, old)
	}
	return &Attempt{
		Server: server, Record: r, AnswersAsIss: m.AnswersAsIss,
		State: rand.Text(), Verifier: oauth2.GenerateVerifier(),
	}, m, nil
}

// choose selects the issuer and the client. A registered client is only ever sent to its own issuer.
func (o *LoginOptions) choose(issuers []string, old *record) error {
	named := func(issuer string) bool {
		return slices.ContainsFunc(issuers, func(other string) bool { return sameIssuer(issuer, other) })
	}
	if o.ClientID == "" && old.Client.Redirect != "" && sameIssuer(cmp.Or(o.Issuer, old.Issuer), old.Issuer) {
		if !named(old.Issuer) {
			return fmt.Errorf("your client is registered with %.200q, and the server now names %.200q; "+
				"if that is intended, log out and in again", old.Issuer, issuers[0])
		}
		o.Issuer, o.ClientID, o.ClientSecret = old.Issuer, old.Client.ID, old.Client.Secret
		o.Redirect = cmp.Or(o.Redirect, old.Client.Redirect)
	}
	if o.ClientID != "" && o.ClientSecret != "" && o.Issuer == "" {
		return fmt.Errorf("a client's secret goes only to the issuer that you name with --issuer; "+
			"the server names %.200q", issuers[0])
	}
	o.Issuer = cmp.Or(o.Issuer, issuers[0])
	if !named(o.Issuer) {
		return fmt.Errorf("%.200q is not an authorization server of this server, which names %.200q",
			o.Issuer, issuers[0])
	}
	o.Redirect = cmp.Or(o.Redirect, defaultRedirect)
	return nil
}

// defaultScopes returns the scopes of the challenge, or else of the metadata. It adds those that an earlier login had
// or needed.
func defaultScopes(challenged string, resource resourceMetadata, m issuerMetadata, old *record) []string {
	all := scopes(cmp.Or(challenged, strings.Join(resource.Scopes, " ")))
	if old != nil && sameIssuer(old.Issuer, m.Issuer) {
		all = slices.Concat(all, old.Scopes, old.Wanted)
	}
	// If offline_access were the only scope, it would replace the issuer's default scopes.
	if len(all) > 0 && slices.Contains(m.Scopes, offlineScope) {
		all = append(all, offlineScope)
	}
	return scopes(all...)
}

// scopes splits lists of scopes, and keeps each once.
func scopes(lists ...string) (all []string) {
	for scope := range strings.FieldsSeq(strings.Join(lists, " ")) {
		if len(all) < maxScopes && len(scope) <= maxScopeBytes && !slices.Contains(all, scope) {
			all = append(all, scope)
		}
	}
	return all
}

// signInPage registers a client if there is none, and returns the page from which the browser returns to redirect.
func (s *Store) signInPage(
	ctx context.Context, a *Attempt, m issuerMetadata, o LoginOptions, redirect string,
) (string, error) {
	r := a.Record
	f, err := s.fetcher(a.Server, r.Address)
	if err != nil {
		return "", err
	}
	a.Redirect = redirect
	r.Client = client{ID: o.ClientID, Secret: o.ClientSecret, Method: m.method(), Redirect: o.Redirect}
	if o.ClientID == "" {
		if r.Client, err = f.register(ctx, m, redirect); err != nil {
			return "", err
		}
	}
	config := oauth2.Config{ClientID: r.Client.ID, Endpoint: oauth2.Endpoint{AuthURL: m.Authorize},
		RedirectURL: redirect, Scopes: r.Scopes}
	params := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(a.Verifier)}
	if r.Resource != "" {
		params = append(params, oauth2.SetAuthURLParam("resource", r.Resource))
	}
	page := config.AuthCodeURL(a.State, params...)
	isForbidden := func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune("\"<>\\^`{|}", c) }
	if strings.ContainsFunc(page, isForbidden) {
		return "", errors.New("the address of the sign-in page has characters that no URL may have")
	}
	return page, nil
}

// Finish is the second half of [Store.Login]. It takes the query with which the browser has returned.
func (s *Store) Finish(ctx context.Context, a *Attempt, query url.Values) (Status, error) {
	r := a.Record
	if subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(a.State)) != 1 {
		return Status{}, errors.New("the answer belongs to another login")
	}
	code, err := authorizationCode(query, issuerMetadata{Issuer: r.Issuer, AnswersAsIss: a.AnswersAsIss})
	if err != nil {
		return Status{}, r.withResourceHint(err, query.Get("error")+query.Get("error_description"))
	}
	f, err := s.fetcher(a.Server, r.Address)
	if err != nil {
		return Status{}, err
	}
	form := url.Values{"grant_type": {"authorization_code"}, "code": {code}, "code_verifier": {a.Verifier}}
	form.Set("redirect_uri", a.Redirect)
	err = f.grant(ctx, r, form)
	if denied, ok := errors.AsType[*denial](err); ok {
		err = r.withResourceHint(err, denied.Code+denied.Description)
	}
	if err != nil {
		return Status{}, err
	}
	path := s.path(a.Server)
	unlock, err := s.storage().Lock(path, false)
	if err != nil {
		return Status{}, err
	}
	defer unlock()
	return r.status(time.Now()), s.write(path, r)
}

// withResourceHint names the way out if the issuer's own words suggest that it refuses the parameter "resource".
func (r *record) withResourceHint(err error, words string) error {
	for _, sign := range []string{"invalid_target", "resource", "aadsts9010010"} {
		if r.Resource != "" && strings.Contains(strings.ToLower(words), sign) {
			return fmt.Errorf(`%w; if the issuer refuses the parameter "resource", as Entra ID does, `+
				"give --omit-resource, and check that the scopes belong to this server", err)
		}
	}
	return err
}

const defaultRedirect = "http://127.0.0.1:0/callback"

// listen opens the redirect URL, to which the browser brings the issuer's answer.
func listen(redirect, state string) (*callback.Listener, error) {
	u, err := url.Parse(redirect)
	if err != nil || u.Scheme != "http" || !outbound.IsLoopback(u.Hostname()) ||
		u.Port() == "" || u.User != nil || u.Fragment != "" {
		return nil, errors.New("the redirect URL must be http, on a loopback address and with a port, " +
			"such as http://127.0.0.1:8976/callback")
	}
	return callback.Listen(*u, state)
}

// authorizationCode reads the answer to a login. It first checks which issuer answered (RFC 9207), because a code from
// another issuer must not reach this issuer's token endpoint.
func authorizationCode(query url.Values, m issuerMetadata) (string, error) {
	switch iss := query["iss"]; {
	case len(iss) == 0 && m.AnswersAsIss, len(iss) > 1, len(iss) == 1 && !sameIssuer(iss[0], m.Issuer):
		return "", fmt.Errorf("the answer does not come from the issuer %.200q, so it was not used", m.Issuer)
	case query.Has("error"):
		return "", fmt.Errorf("the login was refused: %.300q",
			strings.TrimSpace(query.Get("error")+" "+query.Get("error_description")))
	case query.Get("code") == "":
		return "", errors.New("the browser came back without a code")
	}
	return query.Get("code"), nil
}

// The ways in which a client sends its secret.
const (
	authNone  = "none"
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
)

// A client is Assay's registration with one issuer. The first three members are those of RFC 7591.
type client struct {
	ID     string `json:"client_id"`
	Secret string `json:"client_secret,omitempty"`
	Method string `json:"token_endpoint_auth_method,omitempty"`
	// Redirect is set if the user registered the client. The next login then uses the same client.
	Redirect string `json:"redirect,omitempty"`
}

// method returns how to send a client's secret. The default is Basic.
func (m issuerMetadata) method() string {
	if slices.Contains(m.AuthMethods, authPost) && !slices.Contains(m.AuthMethods, authBasic) {
		return authPost
	}
	return authBasic
}

func (f *fetcher) register(ctx context.Context, m issuerMetadata, redirect string) (c client, err error) {
	const byHand = "register a client there, and give --client-id"
	if m.Register == "" {
		return c, fmt.Errorf("%.200q does not register clients by itself; %s", m.Issuer, byHand)
	}
	method := authNone
	if len(m.AuthMethods) > 0 && !slices.Contains(m.AuthMethods, authNone) {
		method = m.method()
	}
	application := "native"
	if !outbound.IsLoopbackURL(redirect) {
		application = "web"
	}
	body, err := json.Marshal(struct {
		Name      string   `json:"client_name"`
		Type      string   `json:"application_type"`
		Redirects []string `json:"redirect_uris"`
		Grants    []string `json:"grant_types"`
		Responses []string `json:"response_types"`
		Method    string   `json:"token_endpoint_auth_method"`
	}{
		"Assay", application, []string{redirect}, []string{"authorization_code", "refresh_token"}, []string{"code"},
		method,
	})
	if err != nil {
		return c, err
	}
	a, err := f.call(ctx, m.Register, http.Header{"Content-Type": {"application/json"}}, string(body))
	if err != nil {
		return c, fmt.Errorf("registering a client: %w", err)
	}
	if a.status/100 != 2 || json.Unmarshal(a.body, &c) != nil || c.ID == "" {
		return c, fmt.Errorf("no client was registered: %w; %s", a.denial(), byHand)
	}
	return client{ID: c.ID, Secret: c.Secret, Method: cmp.Or(c.Method, m.method())}, nil
}

// post sends a form with the client's credentials.
func (f *fetcher) post(ctx context.Context, to string, c client, form url.Values) (answer, error) {
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	form.Set("client_id", c.ID)
	switch {
	case c.Secret == "" || c.Method == authNone:
	case c.Method == authPost:
		form.Set("client_secret", c.Secret)
	default:
		credentials := url.QueryEscape(c.ID) + ":" + url.QueryEscape(c.Secret)
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)))
	}
	return f.call(ctx, to, header, form.Encode())
}

// A denial is an authorization server's error. Its description is never shown, since it may repeat a secret.
type denial struct {
	status      int
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func (d *denial) Error() string {
	if d.Code == "" {
		return fmt.Sprintf("the authorization server's answer (HTTP %d) is not what OAuth specifies", d.status)
	}
	return fmt.Sprintf("the authorization server answered %.40q", d.Code)
}

// isPermanent reports whether the same request can never succeed.
func (d *denial) isPermanent() bool {
	codes := []string{"invalid_grant", "invalid_client", "unauthorized_client", "unsupported_grant_type"}
	return slices.Contains(codes, d.Code)
}

func (a answer) denial() *denial {
	d := &denial{status: a.status}
	_ = json.Unmarshal(a.body, d)
	return d
}
