package verify

import (
	"context"
	"errors"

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

// Send sends a check-in, whatever [Options.Offline] says. As for a status, managed trust has its own address tried
// before the user's.
func (r Recipient) Send(ctx context.Context, signed checkin.Signed) error {
	c, trusted := r.client, r.registry.URL
	if c.trust.managed && trusted != "" && c.given.URL != "" && c.given.URL != trusted && !isSnapshot(trusted) {
		err := sendCheckIn(ctx, c.withSignIn(ctx, c.trustedAddress(r.registry)), signed)
		if !errors.Is(err, endpoint.ErrUnreachable) || isSnapshot(c.given.URL) {
			return err
		}
	}
	at, err := c.locate(ctx, r.registry)
	if err != nil {
		return err
	}
	return sendCheckIn(ctx, at, signed)
}

// sendCheckIn sends nothing to a snapshot.
func sendCheckIn(ctx context.Context, at endpoint.Endpoint, signed checkin.Signed) error {
	if isSnapshot(at.URL) {
		return nil
	}
	_, err := endpoint.Post[struct{}](ctx, at, "/check-ins", signed)
	return err
}
