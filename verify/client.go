package verify

import (
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/outbound"
)

// A registryClient fetches and verifies what the trusted registries say. It holds one reading of the trust files, so
// each decision makes a new one.
type registryClient struct {
	// trust is configured, restricted by policies. policyErr says why a policy is missing from those.
	configured, trust Trust
	policies          []*OrgPolicy
	policyErr         error

	roots  signing.RootSource
	limits manifest.Limits
	// given is the address and the token from the user's settings. Its URL may be empty.
	given endpoint.Endpoint
	// neverAsks holds on a managed machine too, unlike offline.
	offline, neverAsks bool
	home               string
	statuses           *statusStores
	now                func() time.Time
	// due is set for a periodic check, which may use the answer to any request for a status that has begun since.
	due time.Time
}

// client fails only if a trust file is unreadable.
func (v *Verifier) client() (*registryClient, error) {
	t, err := v.configuredTrust()
	if err != nil {
		return nil, err
	}
	o := v.options
	roots := t.Sigstore.Roots(trustroot.Options{
		Cache: filepath.Join(o.Home, trustroot.Folder), Offline: o.Offline, Client: outbound.RedirectingClient(0),
		Warn: o.Progress,
	})
	c := &registryClient{
		configured: t, roots: roots, limits: o.Limits, offline: o.Offline, home: o.Home,
		statuses: v.statuses, now: v.now, neverAsks: v.neverAsks,
		given: endpoint.Endpoint{URL: o.Registry, Token: o.Token, Timeout: o.Timeout},
	}
	c.applyPolicies()
	return c, nil
}

// withClient calls f with a new client, and returns its error as a problem of the named server.
func withClient[T any](v *Verifier, name manifest.Name, f func(*registryClient) (T, error)) (none T, err error) {
	c, err := v.client()
	if err != nil {
		return none, err
	}
	result, err := f(c)
	if err != nil {
		return none, asProblem(name, err)
	}
	return result, nil
}

// choose returns the registry for a call that has no pin to name one. A name is never tried in one registry after
// another, because the second could then answer for a name that the first has withdrawn.
func (c *registryClient) choose(ctx context.Context) (Registry, error) {
	switch {
	case c.offline:
		return Registry{}, problemf(Unreachable, "this needs the registry, and cannot be done offline")
	case len(c.trust.Registries) == 0:
		return Registry{}, problemf(Unapproved, `no registry is trusted here; `+
			`get trust.json from your registry's operator, and run "assay trust add trust.json"`)
	case len(c.trust.Registries) == 1:
		return c.trust.Registries[0], nil
	case c.given.URL == "":
		return Registry{}, problemf(Unreachable,
			"several registries are trusted; set ASSAY_REGISTRY to the URL of the one to ask")
	}
	return c.identify(ctx, endpoint.Endpoint{URL: c.given.URL, Timeout: c.given.Timeout})
}

// identify returns the trusted registry that an address claims to be. A false claim fails at the first signature.
func (c *registryClient) identify(ctx context.Context, at endpoint.Endpoint) (Registry, error) {
	claimed, err := get[ledger.Anchor](ctx, at, "/trust", nil)
	if err != nil {
		return Registry{}, err
	}
	return c.trust.registry(claimed.Origin)
}

// locate returns the address of a trusted registry, with the user's sign-in if there is no other token.
func (c *registryClient) locate(ctx context.Context, r Registry) (endpoint.Endpoint, error) {
	at, err := c.address(ctx, r)
	if err != nil {
		return at, err
	}
	return c.withSignIn(ctx, at), nil
}

func (c *registryClient) address(ctx context.Context, r Registry) (endpoint.Endpoint, error) {
	switch {
	case c.given.URL == "" && r.URL == "":
		return c.given, problemf(Unreachable,
			"no address is known for the registry %s; set ASSAY_REGISTRY to its URL", r.Origin)
	case c.given.URL == "":
		return c.trustedAddress(r), nil
	case len(c.trust.Registries) == 1 || r.URL == "" || r.URL == c.given.URL:
		return c.given, nil
	}
	if found, err := c.identify(ctx, c.given); err == nil && found.Origin == r.Origin {
		return c.given, nil
	}
	return c.trustedAddress(r), nil
}

// trustedAddress returns the address in the trust file. It gets the token only if no other registry could own that.
func (c *registryClient) trustedAddress(r Registry) endpoint.Endpoint {
	at := endpoint.Endpoint{URL: r.URL, Timeout: c.given.Timeout}
	if len(c.trust.Registries) == 1 {
		at.Token = c.given.Token
	}
	return at
}

// Resolve fetches a release from the registry and verifies it, without a pin. A ref without a version
// means the newest approved release. Errors are as for [Verifier.Check].
func (v *Verifier) Resolve(ctx context.Context, ref manifest.Ref) (*Release, error) {
	outcome := v.ResolveAll(ctx, []manifest.Ref{ref})[0]
	return outcome.Release, outcome.Err
}

// An Outcome is a verified release, or else the reason why there is none.
type Outcome struct {
	Release *Release
	Err     error
}

// ResolveAll is [Verifier.Resolve] for each of the refs. It asks for the status only once.
func (v *Verifier) ResolveAll(ctx context.Context, refs []manifest.Ref) []Outcome {
	c, err := v.client()
	if err != nil {
		return slices.Repeat([]Outcome{{Err: err}}, len(refs))
	}
	registry, err := c.choose(ctx)
	outcomes := slices.Repeat([]Outcome{{Err: err}}, len(refs))
	if err == nil {
		outcomes = c.resolveAll(ctx, registry, refs)
	}
	for i, o := range outcomes {
		if o.Err != nil {
			outcomes[i].Err = asProblem(refs[i].Name, o.Err)
		}
	}
	return outcomes
}

func (c *registryClient) resolve(ctx context.Context, registry Registry, ref manifest.Ref) (*Release, error) {
	outcome := c.resolveAll(ctx, registry, []manifest.Ref{ref})[0]
	return outcome.Release, outcome.Err
}

// resolveAll fetches releases, and checks their signatures and their status.
func (c *registryClient) resolveAll(ctx context.Context, registry Registry, refs []manifest.Ref) []Outcome {
	at, err := c.locate(ctx, registry)
	outcomes := slices.Repeat([]Outcome{{Err: err}}, len(refs))
	if err != nil {
		return outcomes
	}
	var fetched []*Release
	for i, ref := range refs {
		r, err := c.fetch(ctx, registry, at, ref)
		outcomes[i] = Outcome{r, err}
		if err == nil {
			fetched = append(fetched, r)
		}
	}
	if len(fetched) == 0 {
		return outcomes
	}
	// The status is fetched after the evidence, so that it is new enough to include the approvals.
	status := c.status(ctx, registry, fetched)
	for i, o := range outcomes {
		if o.Err != nil {
			continue
		}
		if err := c.checkApproved(status, o.Release); err != nil {
			outcomes[i] = Outcome{Err: err}
		}
	}
	return outcomes
}

// fetch gets a release and checks its signatures, but not whether it has been withdrawn.
func (c *registryClient) fetch(
	ctx context.Context, registry Registry, at endpoint.Endpoint, ref manifest.Ref,
) (*Release, error) {
	query := url.Values{"name": {string(ref.Name)}}
	if ref.Version != "" {
		query.Set("version", string(ref.Version))
	}
	e, err := get[ledger.Evidence](ctx, at, "/evidence", query)
	if err != nil {
		return nil, refusalProblem(err)
	}
	r, err := c.openEvidence(registry, e)
	if err != nil {
		return nil, unsignedProblem(err)
	}
	got := r.manifest.Ref()
	if got.Name.Lower() != ref.Name.Lower() || ref.Version != "" && got.Version != ref.Version {
		return nil, problemf(BadSignature, "asked for %s, and the registry answered with %s", ref, got)
	}
	return r, nil
}

// openEvidence returns the release if both of its signatures are valid.
func (c *registryClient) openEvidence(registry Registry, e ledger.Evidence) (*Release, error) {
	m, approval, err := Signatures(registry.Anchor, c.roots, e, c.limits)
	if err != nil {
		return nil, err
	}
	return &Release{manifest: m, evidence: e, approval: &approval}, nil
}

// isRefusal reports whether the registry answered with an error, as opposed to not answering.
func isRefusal(err error) bool {
	return !errors.Is(err, endpoint.ErrUnreachable) && errors.As(err, new(*endpoint.Error))
}

// refusalProblem turns a registry's error into a problem. Anyone on the network could have sent it, so it never counts
// as a withdrawal. Only a signed status withdraws a release.
func refusalProblem(err error) error {
	if !isRefusal(err) {
		return err
	}
	code := Unapproved
	if refusal, _ := errors.AsType[*endpoint.Error](err); refusal.Code == "corrupt" {
		code = BadSignature
	}
	return unsignedProblem(problemf(code, "the registry answered: %v", err))
}
