package verify

import (
	"cmp"
	"context"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
)

// An Update moves a pin to another release. Nothing is written until [Update.Write].
type Update struct {
	Pin, Previous lock.Pin
	Release       *Release
	Changes       []diff.Change
	// Withdrawn says why the previous release may no longer be used, or is nil.
	Withdrawn *Problem
	// Allowed says that this user had allowed the previous pin.
	Allowed bool

	store  pinStore
	before *manifest.Manifest
}

// ProposeUpdate returns a signed pin moved to the newest approved release, or nil if it names that already.
// It moves to an older release only if the pinned one is withdrawn. Errors are as for [Verifier.Check].
func (pr Pinner) ProposeUpdate(ctx context.Context, pin lock.Pin) (*Update, error) {
	propose := func(c *registryClient) (*Update, error) { return pr.proposeUpdate(ctx, c, pin) }
	return withClient(pr.verifier, pin.Name, propose)
}

func (pr Pinner) proposeUpdate(ctx context.Context, c *registryClient, pin lock.Pin) (*Update, error) {
	if pin.Signer == nil {
		return nil, problemf(Unapproved, "%s is unsigned, so no registry has a newer release of it", pin.Name)
	}
	// The old release is verified too, so that the changes are shown against text that was signed.
	watch, err := pr.verifier.Watch(pin)
	if err != nil {
		return nil, err
	}
	registry, err := c.trust.registry(pin.Registry)
	if err != nil {
		return nil, err
	}
	r, err := c.resolve(ctx, registry, manifest.Ref{Name: pin.Name})
	if err != nil {
		return nil, err
	}
	if watch.withdrawals, err = c.store(registry).load(registry); err != nil {
		return nil, err
	}
	old := watch.pinned
	u := &Update{Pin: pin, Previous: pin, Release: r, store: pr.verifier.pinStore(), before: old.manifest}
	u.Withdrawn, u.Allowed = watch.Withdrawn(old), len(u.store.checkAllowed(pin)) == 0
	if u.Withdrawn == nil && r.rank().compare(old.rank()) <= 0 {
		return nil, nil
	}
	if u.Pin.Launch, err = updateLaunch(pin.Launch, old.manifest, r.manifest); err != nil {
		return nil, err
	}
	fresh := lock.NewPin(pin.File, r.manifest)
	u.Pin.Release, u.Pin.Definitions, u.Pin.Signer = fresh.Release, fresh.Definitions, &r.approval.Signer
	u.Changes = diff.Manifests(old.manifest, r.manifest)
	return u, cmp.Or(checkSamePublisher(pin, u.Pin), r.attachPin(u.Pin, c.trust, pr.verifier.options))
}

// Write moves the pin in its lockfile. With allow it also allows the new pin, but only if this user
// had allowed the old one. It then lifts a block if [Update.KeepsBlock] is false.
func (u *Update) Write(allow bool) error {
	keepDriftEvidence(u.store.home, u.Pin, u.before)
	if !allow || !u.Allowed {
		return u.store.change(u.Pin, nil, func() error { return lock.Write(u.Pin, u.Release.evidence) })
	}
	if err := u.store.writeAllowed(pinnedRelease{u.Pin, u.Release}); err != nil {
		return err
	}
	if err := u.store.resetFollowing(u.Pin); err != nil || u.KeepsBlock() {
		return err
	}
	return drift.Archive(u.store.home, u.Pin)
}

// KeepsBlock reports whether the server has a block that the update does not lift. It lifts one only
// if the new release contains the changed definitions, or a person approved it after the block.
func (u *Update) KeepsBlock() bool {
	block, err := drift.Block.Read(u.store.home, u.Pin)
	return err != nil || block != nil && !reviewedAfter(u.Release, block) && !containsChange(u.Release, block)
}
