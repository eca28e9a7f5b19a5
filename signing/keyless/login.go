package keyless

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/signing/callback"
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
