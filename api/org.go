package api

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify"
)

// policyBody has room for a policy in which JSON escapes every character.
var policyBody = bodyLimit{8 * verify.MaxOrgPolicyBytes, "the policy is larger than the limit of 256 KiB"}

// orgRoutes returns the routes for the organisation's policy, and for people who sign in from the command line.
func (s *server) orgRoutes() []route {
	return []route{
		{http.MethodGet, v1 + "/org/policy", open, get(func(ctx context.Context, _ query) (model.OrgPolicy, error) {
			return s.registry.Org.Policy(ctx)
		})},
		{http.MethodPost, v1 + "/org/policy", admin, post(policyBody, s.registry.Org.Apply)},
		{http.MethodGet, v1 + "/signin", anyone, get(s.signInSettings)},
		{http.MethodPost, v1 + "/signin", anyone, post(smallBody, signed(s.signIn))},
	}
}

var errNoIssuer = model.Errorf(model.NotFound,
	"this registry has no issuer to sign in with; its operator sets oidc-issuer")

func (s *server) signInSettings(ctx context.Context, _ query) (settings verify.SignInSettings, _ error) {
	if s.issuer == nil {
		return settings, errNoIssuer
	}
	at, offersRefresh, err := s.issuer.Endpoint(ctx)
	if err != nil {
		refusal := model.Errorf(model.Unavailable, "the issuer cannot be reached now; the registry's log has the cause")
		return settings, fmt.Errorf("%w: %w", refusal, err)
	}
	o := s.options.SignIn
	scopes := slices.Concat([]string{oidc.ScopeOpenID, "email"}, o.Scopes)
	if offersRefresh {
		scopes = append(scopes, oidc.ScopeOfflineAccess)
	}
	return verify.SignInSettings{
		Issuer: o.Issuer, ClientID: o.Audience, AuthURL: at.AuthURL, TokenURL: at.TokenURL, Scopes: scopes,
	}, nil
}

// signIn says who holds a token. The person needs no role, because the answer gives no right in the registry.
func (s *server) signIn(ctx context.Context, req verify.SignInRequest) (answer verify.SignInAnswer, _ error) {
	if s.issuer == nil {
		return answer, errNoIssuer
	}
	token, err := s.verifyToken(ctx, req.Token)
	if err != nil {
		return answer, err
	}
	actor, read, err := s.options.SignIn.person(token)
	if err != nil {
		return answer, err
	}
	name := strings.TrimPrefix(string(actor), "oidc:")
	person := ledger.Person{Name: name, Groups: read.Groups, Expires: token.Expiry.UTC()}
	if read.GroupsError != nil {
		person.GroupsError = read.GroupsError.Error()
	}
	answer.Person, err = s.registry.Org.SignPerson(person)
	return answer, err
}
