package keyless

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/signing/callback"
)

const (
	callTimeout   = 30 * time.Second
	maxTokenBytes = 1 << 20
)

// ErrNoToken means that neither a CI job nor a login has given an identity.
var ErrNoToken = errors.New("no identity token to sign with")

// Ambient returns the CI job's token: the one in SIGSTORE_ID_TOKEN, where a GitLab job puts it,
// or one for this audience from GitHub Actions.
func Ambient(ctx context.Context, network Network, getenv func(string) string, audience string) (string, error) {
	if token := strings.TrimSpace(getenv("SIGSTORE_ID_TOKEN")); token != "" {
		return token, nil
	}
	address, secret := getenv("ACTIONS_ID_TOKEN_REQUEST_URL"), getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
	if address == "" || secret == "" {
		return "", ErrNoToken
	}
	if err := network.checkConfidential(address); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&audience="+url.QueryEscape(audience), "&")
	request.Header.Set("Authorization", "Bearer "+secret)
	client := *network.Client
	client.Transport = network.transport(ctx)
	answer, err := client.Do(request)
	if err != nil {
		return "", serviceError("no token from GitHub Actions", err)
	}
	defer answer.Body.Close()
	var body struct {
		Value string `json:"value"`
	}
	if answer.StatusCode != http.StatusOK ||
		json.UnmarshalRead(io.LimitReader(answer.Body, maxTokenBytes), &body) != nil || body.Value == "" {
		return "", fmt.Errorf("%w: GitHub Actions answers with status %d and no token", ErrNoToken, answer.StatusCode)
	}
	return body.Value, nil
}

const loginTimeout = 5 * time.Minute

// Login gets a token from the instance's OIDC provider, by the authorization code flow with PKCE.
// It calls visit with the address for the person's browser, and waits five minutes at most.
func (s *Services) Login(ctx context.Context, clientID string, visit func(address string)) (string, error) {
	if s.login.URL == "" {
		return "", fmt.Errorf("%w, and the signing configuration has no OIDC provider to log in at", ErrNoToken)
	}
	if err := s.network.checkConfidential(s.login.URL); err != nil {
		return "", err
	}
	timedOut := fmt.Errorf("%w: nobody logged in within %s", ErrNoToken, loginTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, loginTimeout, timedOut)
	defer cancel()
	ctx = oidc.ClientContext(ctx, s.network.Client)
	provider, err := oidc.NewProvider(ctx, s.login.URL)
	if err != nil {
		return "", serviceError("no login", err)
	}
	// The operating system opens the authorization URL whatever its scheme is, so the URL is checked first.
	endpoint := provider.Endpoint()
	err = cmp.Or(s.network.checkConfidential(endpoint.AuthURL), s.network.checkConfidential(endpoint.TokenURL))
	if err != nil {
		return "", err
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	// Sigstore's provider accepts any port, but only with this host name and path.
	listener, err := callback.Listen(url.URL{Scheme: "http", Host: "localhost:0", Path: "/auth/callback"}, state)
	if err != nil {
		return "", err
	}
	defer listener.Close()
	client := oauth2.Config{
		ClientID: clientID, Endpoint: endpoint, Scopes: []string{oidc.ScopeOpenID, "email"}, RedirectURL: listener.URL,
	}
	visit(client.AuthCodeURL(state, oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier)))
	answer, err := listener.Wait(ctx)
	if err != nil {
		return "", err
	}
	if answer.Get("code") == "" {
		return "", fmt.Errorf("%w: the login failed: %.200s",
			ErrRefused, cmp.Or(answer.Get("error_description"), answer.Get("error")))
	}
	granted, err := client.Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(verifier))
	if err != nil {
		return "", serviceError("no login", err)
	}
	raw, _ := granted.Extra("id_token").(string)
	token, err := provider.Verifier(&oidc.Config{ClientID: clientID}).Verify(ctx, raw)
	if err == nil && token.Nonce != nonce {
		err = errors.New("the token is from another login")
	}
	if err != nil {
		return "", serviceError("no login", err)
	}
	return raw, nil
}

// A Network is how Sigstore's services are reached. The caller gives it, so that Assay has one set of rules for HTTP.
type Network struct {
	// Client must have a Transport.
	Client *http.Client
	// IsConfidential reports whether a request to a URL is hidden from the network.
	IsConfidential func(*url.URL) bool
}

// checkConfidential refuses an address to or from which a token would travel in the clear.
func (n Network) checkConfidential(address string) error {
	if u, err := url.Parse(address); err == nil && n.IsConfidential(u) {
		return nil
	}
	return fmt.Errorf("%.200q would handle an identity token, so it must be an https:// URL, or on this machine",
		address)
}

func (n Network) transport(ctx context.Context) http.RoundTripper {
	return serviceTransport{ctx, n.Client.Transport}
}

// A serviceTransport adds a context to the library's requests, which have none. It turns a server error into a
// transport error, so that it is not mistaken for a refusal.
type serviceTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t serviceTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := t.next.RoundTrip(r.WithContext(t.ctx))
	if err != nil {
		return nil, err
	}
	if answer.StatusCode >= http.StatusInternalServerError || answer.StatusCode == http.StatusTooManyRequests {
		_ = answer.Body.Close()
		return nil, fmt.Errorf("it answers with status %d", answer.StatusCode)
	}
	return answer, nil
}
