package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"golang.org/x/oauth2"
)

// Authorize runs the authorization code flow with PKCE for a client whose issuer is known and trusted, and returns the
// tokens. It calls visit with the sign-in page, and waits for the browser at redirect, or at a free port if that is
// empty. It stores nothing.
func Authorize(
	ctx context.Context, client *oauth2.Config, redirect string, visit func(page string),
) (*oauth2.Token, error) {
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	listener, err := listen(cmp.Or(redirect, defaultRedirect), state)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	client.RedirectURL = listener.URL
	visit(client.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier)))
	query, err := listener.Wait(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w from the browser: %w", ErrUnreachable, err)
	}
	// The client has one issuer, so no other issuer's code can reach this address with the right state.
	query.Del("iss")
	code, err := authorizationCode(query, issuerMetadata{})
	if err != nil {
		return nil, err
	}
	granted, err := client.Exchange(ctx, code, oauth2.VerifierOption(verifier))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, &denial{status: refusal.Response.StatusCode, Code: refusal.ErrorCode}
	} else if err != nil {
		return nil, fmt.Errorf("%w from the issuer: %w", ErrUnreachable, err)
	}
	return granted, nil
}
