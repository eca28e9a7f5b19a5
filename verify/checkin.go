package verify

import (
	"context"

	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// A Recipient is a trusted registry whose policy asks for check-ins.
type Recipient struct {
	*OrgPolicy
	client   *registryClient
	registry Registry
	state    *ledgerState
}

// Recipients returns the registries that this machine must check in with. It does not use the network.
func (v *Verifier) Recipients() (recipients []Recipient, _ error) {
	policies, err := v.OrgPolicies()
	if err != nil {
		return nil, err
	}
	for _, p := range policies {
		if !p.CheckIn {
			continue
		}
		r := Recipient{OrgPolicy: p}
		if r.client, err = v.client(); err != nil {
			return nil, err
		}
		if r.registry, err = r.client.trust.registry(p.Origin); err != nil {
			return nil, err
		}
		if r.state, err = r.client.store(r.registry).load(r.registry); err != nil {
			return nil, err
		}
		recipients = append(recipients, r)
	}
	return recipients, nil
}

// Withdrawal returns [Revoked] or [Quarantined] if this machine has heard that of a release, and otherwise "".
func (r Recipient) Withdrawal(release manifest.Digest) Code {
	if err := r.state.withdrawal(release); err != nil {
		return asProblem("", err).Code
	}
	return ""
}

// Send sends a check-in. Neither [Options.Offline] nor the user's own address keeps it from the address in the
// machine-wide trust file. A machine that has only a snapshot sends nothing.
func (r Recipient) Send(ctx context.Context, signed checkin.Signed) error {
	at, err := r.client.locate(ctx, r.registry)
	if r.registry.URL != "" && r.registry.URL != at.URL && (r.client.trust.managed || isSnapshot(at.URL)) {
		at = r.client.withSignIn(ctx, r.client.trustedAddress(r.registry))
	}
	if err != nil || isSnapshot(at.URL) {
		return err
	}
	_, err = endpoint.Post[struct{}](ctx, at, "/check-ins", signed)
	return err
}
