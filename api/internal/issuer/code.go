package issuer

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/verify/outbound"
)

// An Attempt is one browser's sign-in. State ties the issuer's response to that browser, Verifier ties the code to it,
// and Nonce ties the token to it.
type Attempt struct {
	State, Verifier, Nonce string
}

type endpoints struct {
	oauth2.Endpoint
	offersRefresh bool
	fetched       time.Time
}

// Endpoint returns where people sign in, and whether the issuer has the scope that asks for a refresh token.
func (i *Issuer) Endpoint(ctx context.Context) (_ oauth2.Endpoint, offersRefresh bool, _ error) {
	if known := i.endpoints.Load(); known != nil && i.now().Sub(known.fetched) < keyLife {
		return known.Endpoint, known.offersRefresh, nil
	}
	var d document
	err := i.limiter.Wait(ctx)
	if err == nil {
		d, err = discover(ctx, i.url)
	}
	if err = cmp.Or(err, d.checkEndpoint("authorization_endpoint", d.Authorize),
		d.checkEndpoint("token_endpoint", d.Token)); err != nil {
		return oauth2.Endpoint{}, false, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	offersRefresh = slices.Contains(d.Scopes, oidc.ScopeOfflineAccess)
	found := &endpoints{oauth2.Endpoint{AuthURL: d.Authorize, TokenURL: d.Token}, offersRefresh, i.now()}
	i.endpoints.Store(found)
	return found.Endpoint, offersRefresh, nil
}

// Start returns a new attempt, and where to send the browser.
func (i *Issuer) Start(ctx context.Context, config oauth2.Config) (a Attempt, address string, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if config.Endpoint, _, err = i.Endpoint(ctx); err != nil {
		return a, "", err
	}
	a = Attempt{State: rand.Text(), Verifier: oauth2.GenerateVerifier(), Nonce: rand.Text()}
	return a, config.AuthCodeURL(a.State, oauth2.S256ChallengeOption(a.Verifier), oidc.Nonce(a.Nonce)), nil
}

// Finish exchanges a code for the ID token of that attempt.
func (i *Issuer) Finish(ctx context.Context, config oauth2.Config, a Attempt, state, code string) (token *oidc.IDToken,
	err error) {
	if a.State == "" || subtle.ConstantTimeCompare([]byte(state), []byte(a.State)) != 1 {
		return nil, errors.New("it was not started in this browser")
	}
	ctx, cancel := context.WithTimeout(oidc.ClientContext(ctx, outbound.Client(0)), fetchTimeout)
	defer cancel()
	if config.Endpoint, _, err = i.Endpoint(ctx); err != nil {
		return nil, err
	}
	if config.ClientSecret == "" {
		config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	answer, err := config.Exchange(ctx, code, oauth2.VerifierOption(a.Verifier))
	var refusal *oauth2.RetrieveError
	if errors.As(err, &refusal) && refusal.ErrorCode != "" {
		return nil, fmt.Errorf("the issuer answers %.80q", refusal.ErrorCode)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	raw, _ := answer.Extra("id_token").(string)
	if token, err = i.Verify(ctx, raw); err != nil {
		return nil, err
	}
	if token.Nonce != a.Nonce {
		return nil, errors.New("the token is for another sign-in")
	}
	return token, nil
}
