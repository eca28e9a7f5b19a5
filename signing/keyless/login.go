package keyless

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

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
	ctx, cancel := context.WithTimeoutCause(ctx, loginTimeout, fmt.Errorf("%w: nobody logged in within %s", ErrNoToken, loginTimeout))
	defer cancel()
	ctx = oidc.ClientContext(ctx, s.network.Client)
	provider, err := oidc.NewProvider(ctx, s.login.URL)
	if err != nil {
		return "", serviceError("no login", err)
	}
	// The first of these is handed to the system to open, whatever its scheme.
	endpoint := provider.Endpoint()
	err = cmp.Or(s.network.checkConfidential(endpoint.AuthURL), s.network.checkConfidential(endpoint.TokenURL))
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	client := oauth2.Config{
		ClientID: clientID, Endpoint: endpoint, Scopes: []string{oidc.ScopeOpenID, "email"},
		// Sigstore's provider takes any port, but only under this name.
		RedirectURL: fmt.Sprintf("http://localhost:%d/auth/callback", listener.Addr().(*net.TCPAddr).Port),
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	answers := make(chan url.Values, 1)
	server := &http.Server{Handler: callback(state, answers), ReadHeaderTimeout: callTimeout}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	visit(client.AuthCodeURL(state, oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier)))

	var answer url.Values
	select {
	case answer = <-answers:
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	if answer.Get("code") == "" {
		return "", fmt.Errorf("%w: the login failed: %.200s", ErrRefused, cmp.Or(answer.Get("error_description"), answer.Get("error")))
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

// callback passes on the first answer that has this login's state. Any page can send others.
func callback(state string, answers chan<- url.Values) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(state)) != 1 {
			http.Error(w, "This is not the login that assay is waiting for.", http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, "You can close this page, and go back to the terminal.\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case answers <- query:
		default:
		}
	}
}
