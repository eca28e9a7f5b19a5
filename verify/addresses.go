package verify

import (
	"context"
	"slices"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// addresses chooses where a registry is asked. The token goes only where it can have been meant to go.
type addresses struct {
	trust Trust
	// given is what the user's settings name. Its URL may be empty.
	given endpoint.Endpoint
}

func (v *Verifier) addresses(t Trust) addresses {
	given := endpoint.Endpoint{URL: v.options.Registry, Token: v.options.Token, Timeout: v.options.Timeout}
	if t.machineWide && given.Timeout != 0 {
		given.Timeout = max(given.Timeout, machineWideTimeout)
	}
	return addresses{t, given}
}

// locate returns the address of a trusted registry.
func (v *Verifier) locate(ctx context.Context, t Trust, r Registry) (endpoint.Endpoint, error) {
	return v.addresses(t).locate(ctx, r)
}

func (a addresses) locate(ctx context.Context, r Registry) (endpoint.Endpoint, error) {
	switch {
	case a.given.URL == "" && r.URL == "":
		return a.given, problemf(Unreachable,
			"no address is known for the registry %s; set ASSAY_REGISTRY to its URL", r.Origin)
	case a.given.URL == "":
		return a.recorded(r), nil
	case len(a.trust.Registries) == 1 || r.URL == "" || r.URL == a.given.URL:
		return a.given, nil
	}
	if at, err := registryAt(ctx, a.trust, a.given); err == nil && at.Origin == r.Origin {
		return a.given, nil
	}
	return a.recorded(r), nil
}

// required returns the address in the trust, if that is machine-wide and the user has named another.
func (a addresses) required(r Registry) (endpoint.Endpoint, bool) {
	return a.recorded(r), a.trust.machineWide && r.URL != "" && a.given.URL != "" && a.given.URL != r.URL
}

func (a addresses) recorded(r Registry) endpoint.Endpoint {
	at := endpoint.Endpoint{URL: r.URL, Timeout: a.given.Timeout}
	if len(a.trust.Registries) == 1 {
		at.Token = a.given.Token
	}
	return at
}

// registryAt returns the trusted registry that an address says it is. Signatures then hold it to that.
func registryAt(ctx context.Context, t Trust, e endpoint.Endpoint) (Registry, error) {
	claimed, err := get[ledger.Anchor](ctx, e, "/trust", nil)
	if err != nil {
		return Registry{}, err
	}
	return t.registry(claimed.Origin)
}

func (t Trust) registry(origin ledger.Origin) (Registry, error) {
	i := slices.IndexFunc(t.Registries, func(r Registry) bool { return r.Origin == origin })
	if i < 0 {
		return Registry{}, problemf(Unapproved,
			`the registry %s is not trusted here; get its trust.json from its operator, and run "assay trust add"`,
			origin)
	}
	return t.Registries[i], nil
}
