package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	signInMediaType = "application/vnd.assay.signin.v1+json"
	maxSignInBytes  = 1 << 20
	// renewEarly is how long before its expiry a sign-in is renewed, unless that is more than half of its life.
	renewEarly = time.Minute
	// renewWait limits one renewal, and renewPause is the time until a failed one is tried again.
	renewWait, renewPause = 10 * time.Second, 30 * time.Second
)

// SignInSettings tell a client how to get a token from a registry's OpenID Connect issuer.
type SignInSettings struct {
	Issuer   string   `json:"issuer"`
	ClientID string   `json:"clientId"`
	AuthURL  string   `json:"authorizationEndpoint"`
	TokenURL string   `json:"tokenEndpoint"`
	Scopes   []string `json:"scopes"`
}

// A SignInRequest asks a registry who holds an ID token, and a SignInAnswer has the signed [ledger.Person].
type (
	SignInRequest struct {
		Token string `json:"token"`
	}
	SignInAnswer struct {
		Person []byte `json:"person"`
	}
)

func (s SignInSettings) config() *oauth2.Config {
	at := oauth2.Endpoint{AuthURL: s.AuthURL, TokenURL: s.TokenURL, AuthStyle: oauth2.AuthStyleInParams}
	return &oauth2.Config{ClientID: s.ClientID, Endpoint: at, Scopes: s.Scopes}
}

// A signInRecord is one person's sign-in to one registry, as ASSAY_HOME holds it.
type signInRecord struct {
	MediaType string `json:"mediaType"`
	// Registry is the only address to which Token is sent.
	Registry string         `json:"registry"`
	Settings SignInSettings `json:"settings"`
	Token    string         `json:"token"`
	Refresh  string         `json:"refresh,omitempty"`
	Person   []byte         `json:"person"`
	Renew    time.Time      `json:"renew"`
}

func signInFolder(home string) string { return filepath.Join(home, "signin") }

func (c *registryClient) signInPath(r Registry) string {
	return filepath.Join(signInFolder(c.home), manifest.Sum([]byte(r.Origin)).Hex()+".json")
}

// readSignIn returns the zero record if there is none that can be read. The user is then not signed in.
func readSignIn(path string) (record signInRecord) {
	data, err := files.Read(path, maxSignInBytes)
	if err != nil || json.Unmarshal(data, &record) != nil || record.MediaType != signInMediaType {
		return signInRecord{}
	}
	return record
}

// SignIns keeps this user's sign-ins to the trusted registries.
type SignIns struct{ verifier *Verifier }

// SignIns returns this user's sign-ins to registries. [Verifier.Logins] has those to MCP servers.
func (v *Verifier) SignIns() SignIns { return SignIns{v} }

// SignIn gets a token from the registry's issuer, and stores it for later calls to that registry. It calls visit with
// the page for the person's browser, and waits for the browser at the loopback address redirect until ctx ends.
func (s SignIns) SignIn(ctx context.Context, redirect string, visit func(page string)) (ledger.Person, error) {
	var none ledger.Person
	c, err := s.verifier.client()
	if err != nil {
		return none, err
	}
	registry, err := c.choose(ctx)
	if err != nil {
		return none, err
	}
	at, err := c.address(ctx, registry)
	if err != nil {
		return none, err
	}
	record := signInRecord{MediaType: signInMediaType, Registry: at.URL}
	if record.Settings, err = getSignInSettings(ctx, at); err != nil {
		return none, err
	}
	granted, err := oauth.Authorize(issuerContext(ctx), record.Settings.config(), redirect, visit)
	if err != nil {
		return none, err
	}
	person, err := record.accept(ctx, registry, granted)
	if err != nil {
		return none, err
	}
	path := c.signInPath(registry)
	unlock, err := files.Lock(path + ".lock")
	if err != nil {
		return none, err
	}
	defer unlock()
	return person, files.WriteJSON(path, record)
}

func getSignInSettings(ctx context.Context, at endpoint.Endpoint) (s SignInSettings, err error) {
	at.Token = ""
	if s, err = get[SignInSettings](ctx, at, "/signin", nil); err != nil {
		return s, err
	}
	// Nobody has signed the settings, and the operating system opens the sign-in page whatever its scheme is.
	for _, address := range []string{at.URL, s.AuthURL, s.TokenURL} {
		if u, err := url.Parse(address); err != nil || !outbound.IsConfidential(u) {
			return s, fmt.Errorf("a sign-in needs https or a loopback address, and %.200q is neither", address)
		}
	}
	return s, nil
}

func issuerContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, oauth2.HTTPClient, outbound.Client(renewWait))
}

// accept takes the issuer's tokens, and has the registry verify them and say whose they are.
func (s *signInRecord) accept(ctx context.Context, r Registry, granted *oauth2.Token) (ledger.Person, error) {
	s.Refresh = granted.RefreshToken
	token, _ := granted.Extra("id_token").(string)
	if token == "" {
		return ledger.Person{}, errors.New("the issuer gave no ID token")
	}
	answer, err := endpoint.Post[SignInAnswer](ctx, endpoint.Endpoint{URL: s.Registry}, "/signin", SignInRequest{token})
	if err != nil {
		return ledger.Person{}, err
	}
	person, err := r.OpenPerson(answer.Person)
	if err != nil {
		return person, problemf(BadSignature, "%v", err)
	}
	s.Token, s.Person = token, answer.Person
	s.Renew = person.Expires.Add(-min(renewEarly, time.Until(person.Expires)/2))
	return person, nil
}

// SignOut removes this user's sign-ins from this machine.
func (s SignIns) SignOut() error { return os.RemoveAll(signInFolder(s.verifier.Home())) }

// Person returns who is signed in to the first trusted registry that has a valid sign-in, or nil. It renews a
// sign-in that is about to expire.
func (s SignIns) Person(ctx context.Context) *ledger.Person {
	c, err := s.verifier.client()
	if err != nil {
		return nil
	}
	for _, r := range c.trust.Registries {
		c.renewSignIn(ctx, r)
	}
	return c.signedIn()
}

func (c *registryClient) signedIn() *ledger.Person {
	for _, r := range c.trust.Registries {
		if _, person := c.validSignIn(r); person != nil {
			return person
		}
	}
	return nil
}

func (c *registryClient) validSignIn(r Registry) (signInRecord, *ledger.Person) {
	record := readSignIn(c.signInPath(r))
	if record.Person == nil {
		return record, nil
	}
	person, err := r.OpenPerson(record.Person)
	if err != nil || !c.now().Before(person.Expires) {
		return record, nil
	}
	return record, &person
}

// WithToken returns the endpoint with the token of this user's sign-in at that address, unless it has a token.
func (s SignIns) WithToken(ctx context.Context, at endpoint.Endpoint) endpoint.Endpoint {
	if c, err := s.verifier.client(); err == nil {
		return c.withSignIn(ctx, at)
	}
	return at
}

func (c *registryClient) withSignIn(ctx context.Context, at endpoint.Endpoint) endpoint.Endpoint {
	for _, r := range c.trust.Registries {
		signedInAt := readSignIn(c.signInPath(r)).Registry
		if at.Token != "" || strings.TrimRight(signedInAt, "/") != strings.TrimRight(at.URL, "/") {
			continue
		}
		c.renewSignIn(ctx, r)
		if record, person := c.validSignIn(r); person != nil {
			at.Token = record.Token
		}
	}
	return at
}

// renewSignIn waits for at most half of the caller's time, so that an issuer which hangs cannot keep a withdrawal
// from arriving. The renewal then goes on, because its request has used up the old refresh token.
func (c *registryClient) renewSignIn(ctx context.Context, r Registry) {
	path := c.signInPath(r)
	if !c.usesNetwork() || !readSignIn(path).isDue() {
		return
	}
	wait := renewWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	waiting, done := context.WithTimeout(ctx, wait)
	defer done()
	go func() {
		defer done()
		// After a failure the sign-in expires, which is how the user learns of it.
		_ = renewSignInFile(context.WithoutCancel(ctx), r, path)
	}()
	<-waiting.Done()
}

func (s signInRecord) isDue() bool { return s.Refresh != "" && !time.Now().Before(s.Renew) }

// renewSignInFile holds the lock throughout, because an issuer that sees a refresh token twice ends the sign-in.
func renewSignInFile(ctx context.Context, r Registry, path string) error {
	unlock, err := files.LockWithin(path+".lock", renewWait)
	if err != nil {
		return err
	}
	defer unlock()
	record := readSignIn(path)
	if !record.isDue() {
		return nil
	}
	ctx, cancel := context.WithTimeout(issuerContext(ctx), renewWait)
	defer cancel()
	record.Renew = time.Now().Add(renewPause)
	granted, err := record.Settings.config().TokenSource(ctx, &oauth2.Token{RefreshToken: record.Refresh}).Token()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode == "invalid_grant" {
		// The issuer has ended the sign-in, so its groups stop counting now.
		return os.Remove(path)
	}
	if err == nil {
		_, err = record.accept(ctx, r, granted)
	}
	return cmp.Or(files.WriteJSON(path, record), err)
}
