package verify

import (
	"context"
	"errors"
	"net/url"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// Resolve fetches a release from the registry and verifies it, without a pin. A ref without a version
// means the newest approved release. Errors are as for [Verifier.Check].
func (v *Verifier) Resolve(ctx context.Context, ref manifest.Ref) (*Release, error) {
	t, err := v.Trust()
	if err != nil {
		return nil, err
	}
	r, err := v.resolve(ctx, t, ref)
	if err != nil {
		return nil, asProblem(ref.Name, err)
	}
	return r, nil
}

func (v *Verifier) resolve(ctx context.Context, t Trust, ref manifest.Ref) (*Release, error) {
	registry, at, err := v.chosen(ctx, t)
	if err != nil {
		return nil, err
	}
	return v.resolveAt(ctx, t, registry, at, ref)
}

func (v *Verifier) resolveAt(ctx context.Context, t Trust, registry Registry, at endpoint.Endpoint, ref manifest.Ref) (*Release, error) {
	r, err := v.fetch(ctx, t, registry, at, ref)
	if err != nil {
		return nil, err
	}
	// The status is asked for after the evidence, so that it is new enough to hold the approval.
	if err := v.stands(t, v.look(ctx, t, registry, []*Release{r}), r); err != nil {
		return nil, err
	}
	return r, nil
}

// fetch gets a release and checks its signatures, but not whether it stands.
func (v *Verifier) fetch(ctx context.Context, t Trust, registry Registry, at endpoint.Endpoint, ref manifest.Ref) (_ *Release, err error) {
	query := url.Values{"name": {string(ref.Name)}}
	if ref.Version != "" {
		query.Set("version", string(ref.Version))
	}
	r := &Release{approval: new(ledger.Approval)}
	if r.evidence, err = get[ledger.Evidence](ctx, at, "/evidence", query); err != nil {
		return nil, refusalProblem(err)
	}
	if r.manifest, *r.approval, err = Signatures(registry.Anchor, v.roots(t), r.evidence, v.options.Limits); err != nil {
		return nil, unsignedProblem(err)
	}
	if got := r.manifest.Ref(); got.Name.Lower() != ref.Name.Lower() || ref.Version != "" && got.Version != ref.Version {
		return nil, problemf(BadSignature, "asked for %s, and the registry answered with %s", ref, got)
	}
	return r, nil
}

// isRefusal reports whether err is an answer that says no, as opposed to no answer.
func isRefusal(err error) bool {
	return !errors.Is(err, endpoint.ErrUnreachable) && errors.As(err, new(*endpoint.Error))
}

// refusalProblem words a registry's refusal. Anyone on the way can have sent it, so it never counts
// as a withdrawal: only a signed status says that.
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

// chosen returns the registry for a call that no pin directs. Names are never tried in one registry
// after another, since the second could then answer for a name that the first has withdrawn.
func (v *Verifier) chosen(ctx context.Context, t Trust) (r Registry, at endpoint.Endpoint, err error) {
	switch {
	case v.options.Offline:
		err = problemf(Unreachable, "this needs the registry, and cannot be done offline")
	case len(t.Registries) == 0:
		err = problemf(Unapproved, `no registry is trusted here; get trust.json from your registry's operator, and run "assay trust add trust.json"`)
	case len(t.Registries) == 1:
		r = t.Registries[0]
	case v.options.Registry == "":
		err = problemf(Unreachable, "several registries are trusted; set ASSAY_REGISTRY to the URL of the one to ask")
	default:
		r, err = registryAt(ctx, t, endpoint.Endpoint{URL: v.options.Registry, Timeout: v.options.Timeout})
	}
	if err == nil {
		at, err = v.locate(ctx, t, r)
	}
	return r, at, err
}
