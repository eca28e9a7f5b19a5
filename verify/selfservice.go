package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// This file applies [OrgPolicy.SelfService].

// isSelfService reports whether the organisation's policy lets a pin run although its user has not allowed it. Anyone
// may have written the pin, so it must hold nothing that the release does not determine.
func (r *Release) isSelfService(pin lock.Pin, t Trust) bool {
	if r.approval == nil || !slices.Contains(t.selfService, r.approval.Origin) {
		return false
	}
	d, err := documentOf(r.manifest)
	if err != nil {
		return false
	}
	plain := lock.NewPin(pin.File, r.manifest)
	plain.Registry, plain.Signer, plain.Follow = pin.Registry, pin.Signer, pin.Follow
	return slices.ContainsFunc(signedLaunches(d, pin.Launch.Env), func(l lock.Launch) bool {
		plain.Launch = l
		return plain.Equal(pin)
	})
}

// signedLaunches returns the launches that a document describes in full, and that pass on exactly these variables.
func signedLaunches(d launch.Document, env []string) (launches []lock.Launch) {
	for _, p := range d.Packages {
		undeclared := func(name string) bool {
			return !slices.ContainsFunc(p.OpenVariables(), func(in launch.Input) bool { return in.Name == name })
		}
		if p.CheckStartable() != nil || slices.ContainsFunc(env, undeclared) {
			continue
		}
		if command, err := p.Command(env); err == nil {
			launches = append(launches, lock.Launch{Command: command, Env: env})
		}
	}
	for _, remote := range d.Remotes {
		if url, err := remote.FixedURL(); err == nil {
			launches = append(launches, lock.Launch{URL: url})
		}
	}
	return launches
}

// checkMayRun returns nothing if the user has allowed the release's pin, or the organisation's policy allows it.
func (s pinStore) checkMayRun(r *Release) []Problem {
	if r.selfService {
		return nil
	}
	return s.checkAllowed(r.pin)
}

// ErrNoSelfService means that no organisation's policy lets a server be pinned without a person.
var ErrNoSelfService = errors.New("no policy lets a guard pin a server")

// PinForGuard makes a following global pin of an approved server, if the organisation's policy permits that. It does
// not record that the user allows the pin, so the pin needs that if the policy changes.
func (pr Pinner) PinForGuard(ctx context.Context, name manifest.Name) (*Proposal, error) {
	unanswered := pr.verifier.RefreshPolicies(ctx)
	t, err := pr.verifier.Trust()
	if err != nil {
		return nil, err
	}
	if len(t.selfService) == 0 && t.registriesRequired && unanswered != nil {
		return nil, fmt.Errorf("%s is not pinned, and no policy could be fetched: %w", name, unanswered)
	}
	if len(t.selfService) == 0 {
		return nil, ErrNoSelfService
	}
	p, err := pr.ProposePin(ctx, PinOptions{
		File: pr.verifier.GlobalLockfile(), Ref: manifest.Ref{Name: name}, Follow: new(true), SignedLaunch: true,
	})
	if err != nil {
		return nil, err
	}
	if !p.Release.isSelfService(p.Pin, t) {
		return nil, ErrNoSelfService
	}
	return p, pr.verifier.pinStore().change(p.Pin, nil, func() error { return lock.Write(p.Pin, p.Release.evidence) })
}

// IsSelfService reports whether the release's pin runs because a policy allows it, and not because its user has.
func (r *Release) IsSelfService() bool { return r.selfService }
