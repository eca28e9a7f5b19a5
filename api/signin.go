package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/api/internal/issuer"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/lazy"
)

// SignIn configures an OpenID Connect issuer whose tokens are accepted as well as API tokens. The zero value accepts
// none.
type SignIn struct {
	Issuer string
	// Audience must be unique to this deployment, or a token for another one would be accepted here.
	Audience string
	// GroupsClaim names the claim that lists a person's groups. The default is "groups".
	GroupsClaim string
	// NameClaim names the claim that identifies a person. The default is a verified "email".
	NameClaim string
	// These are the groups that have each role.
	Readers, Reviewers, Admins []string
	// Scopes are what "assay signin" asks for, in addition to openid and email.
	Scopes []string
}

// Check reports settings that are incomplete or unsafe. With such settings, [New] accepts no token from the issuer.
func (s SignIn) Check() error {
	groups := slices.Concat(s.Readers, s.Reviewers, s.Admins)
	if s.Issuer == "" {
		if s.Audience != "" || s.GroupsClaim != "" || s.NameClaim != "" || len(groups) > 0 {
			return errors.New("the other oidc settings need oidc-issuer")
		}
		return nil
	}
	switch err := issuer.CheckURL(s.Issuer); {
	case err != nil:
		return fmt.Errorf("oidc-issuer: %w", err)
	case strings.TrimSpace(s.Audience) == "":
		return errors.New("oidc-issuer needs oidc-audience, a value that the issuer uses for this deployment alone")
	case len(groups) == 0:
		return errors.New("oidc-issuer needs oidc-reader-groups, oidc-reviewer-groups or oidc-admin-groups, or " +
			"nobody could sign in")
	}
	if i := slices.IndexFunc(groups, func(g string) bool { return g == "" || g != strings.TrimSpace(g) }); i >= 0 {
		return fmt.Errorf("the oidc group %q is empty or has spaces around it; separate groups with commas alone",
			groups[i])
	}
	return nil
}

// actorName excludes control characters, because the name is stored in the ledger permanently and shown in terminals.
var actorName = lazy.Regexp(`^[^\p{C}]+$`)

const maxActorName = 255

// person returns who holds a verified token.
func (s SignIn) person(token *oidc.IDToken) (model.Actor, issuer.Person, error) {
	person, err := issuer.ReadPerson(token, s.NameClaim, s.GroupsClaim)
	if err != nil {
		return "", person, refusedToken(err)
	}
	prefix, name := "oidc:", person.Name
	if name == "" {
		prefix, name = "subject:", person.Subject
	}
	if len(name) > maxActorName || !actorName().MatchString(name) {
		return "", person, model.Errorf(model.Unauthenticated,
			"the sign-in token's e-mail address or subject is not 1 to 255 visible characters")
	}
	return model.Actor(prefix + name), person, nil
}

// identify maps a verified token to an actor and a role. Both bearer tokens and browser sign-ins use it.
func (s SignIn) identify(token *oidc.IDToken) (model.Actor, model.Role, error) {
	actor, person, err := s.person(token)
	if err != nil {
		return "", "", err
	}
	if person.GroupsError != nil {
		return "", "", model.Errorf(forbidden, "no role can be given: %v", person.GroupsError)
	}
	for _, grant := range []struct {
		role model.Role
		to   []string
	}{{model.Admin, s.Admins}, {model.Reviewer, s.Reviewers}, {model.Reader, s.Readers}} {
		if slices.ContainsFunc(grant.to, func(group string) bool { return slices.Contains(person.Groups, group) }) {
			return actor, grant.role, nil
		}
	}
	const format = "no group in the sign-in token's claim %q has a role in this registry"
	return "", "", model.Errorf(forbidden, format, cmp.Or(s.GroupsClaim, "groups"))
}

func refusedToken(cause error) error {
	return model.Errorf(model.Unauthenticated, "the sign-in token is refused: %.300s",
		strings.TrimPrefix(cause.Error(), "oidc: "))
}

// A caller is whoever has sent a valid bearer token.
type caller struct {
	actor model.Actor
	role  model.Role
	// tokenID is empty after a sign-in with OIDC.
	tokenID string
}

// isSignInToken tells an OIDC token from an API token by the dots, which only a JWT has.
func (s *server) isSignInToken(secret string) bool {
	return s.issuer != nil && strings.Contains(secret, ".")
}

// authenticate checks an API token or an OIDC token.
func (s *server) authenticate(ctx context.Context, secret string) (caller, error) {
	if !s.isSignInToken(secret) {
		token, err := s.registry.Tokens.Authenticate(ctx, secret)
		return caller{token.Actor(), token.Role, token.ID}, err
	}
	token, err := s.verifyToken(ctx, secret)
	if err != nil {
		return caller{}, err
	}
	actor, role, err := s.options.SignIn.identify(token)
	return caller{actor: actor, role: role}, err
}

// verifyToken checks an OIDC token. There must be an issuer.
func (s *server) verifyToken(ctx context.Context, raw string) (*oidc.IDToken, error) {
	token, err := s.issuer.Verify(ctx, raw)
	if errors.Is(err, issuer.ErrUnavailable) {
		// The client sees only the refusal. The log also gets the cause.
		refusal := model.Errorf(model.Unavailable,
			"the sign-in token cannot be checked now; the registry's log has the cause")
		return nil, fmt.Errorf("%w: %w", refusal, err)
	} else if err != nil {
		return nil, refusedToken(err)
	}
	return token, nil
}

// A CodeFlow signs a person in through their browser, using an authorization code with PKCE. The client id is the
// audience, so the person gets the same name and role as with a bearer token.
type CodeFlow struct {
	signIn SignIn
	issuer *issuer.Issuer
	client oauth2.Config
}

// An Attempt is the state that the browser's cookie must keep from the start of a sign-in to its end.
type Attempt = issuer.Attempt

// NewCodeFlow returns nil unless s has an issuer and passes [SignIn.Check]. The secret is empty for a public client.
func NewCodeFlow(s SignIn, redirectURL, secret string, scopes []string) *CodeFlow {
	if s.Issuer == "" || s.Check() != nil {
		return nil
	}
	client := oauth2.Config{ClientID: s.Audience, ClientSecret: secret, RedirectURL: redirectURL,
		Scopes: slices.Concat([]string{oidc.ScopeOpenID, "email"}, scopes)}
	return &CodeFlow{s, issuer.New(s.Issuer, s.Audience, time.Now), client}
}

// Start returns a new attempt, and the URL at the issuer to which the browser must be sent.
func (f *CodeFlow) Start(ctx context.Context) (Attempt, string, error) {
	return f.issuer.Start(ctx, f.client)
}

// Finish exchanges the code that the browser brought back for the person's name and role.
func (f *CodeFlow) Finish(ctx context.Context, a Attempt, state, code string) (model.Actor, model.Role, error) {
	token, err := f.issuer.Finish(ctx, f.client, a, state, code)
	switch {
	case errors.Is(err, issuer.ErrUnavailable):
		return "", "", err
	case err != nil:
		return "", "", model.Errorf(model.Unauthenticated, "the sign-in is refused: %.300s", err)
	}
	return f.signIn.identify(token)
}
