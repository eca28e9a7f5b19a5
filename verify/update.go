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

	verifier *Verifier
	before   *manifest.Manifest
}

// ProposeUpdate returns a signed pin moved to the newest approved release, or nil if it is there.
// It goes to an older release only from one that is withdrawn. Errors are as for [Verifier.Check].
func (v *Verifier) ProposeUpdate(ctx context.Context, pin lock.Pin) (*Update, error) {
	t, err := v.Trust()
	if err != nil {
		return nil, err
	}
	u, err := v.update(ctx, t, pin)
	if err != nil {
		return nil, asProblem(pin.Name, err)
	}
	return u, nil
}

func (v *Verifier) update(ctx context.Context, t Trust, pin lock.Pin) (*Update, error) {
	if pin.Signer == nil {
		return nil, problemf(Unapproved, "%s is unsigned, so no registry has a newer release of it", pin.Name)
	}
	// What a pull request shows as the old text must be what was signed.
	watch, err := v.Watch(pin)
	if err != nil {
		return nil, err
	}
	old := watch.pinned
	registry, err := t.registry(pin.Registry)
	if err != nil {
		return nil, err
	}
	at, err := v.locate(ctx, t, registry)
	if err != nil {
		return nil, err
	}
	r, err := v.resolveAt(ctx, t, registry, at, manifest.Ref{Name: pin.Name})
	if err != nil {
		return nil, err
	}
	if watch.withdrawals, err = v.recall(registry); err != nil {
		return nil, err
	}
	u := &Update{Previous: pin, Release: r, Withdrawn: watch.Withdrawn(old), Allowed: len(v.checkAllowed(pin)) == 0, verifier: v}
	if u.Withdrawn == nil && r.rank().compare(old.rank()) <= 0 {
		return nil, nil
	}
	moved, err := updateLaunch(pin.Launch, old.manifest, r.manifest)
	if err != nil {
		return nil, err
	}
	fresh := lock.NewPin(pin.File, r.manifest)
	u.Pin = pin
	u.Pin.Release, u.Pin.Definitions, u.Pin.Signer = fresh.Release, fresh.Definitions, &r.approval.Signer
	u.Pin.Launch = moved
	u.before = old.manifest
	u.Changes = diff.Manifests(old.manifest, r.manifest)
	return u, cmp.Or(samePublisher(&pin, u.Pin, false), v.matches(t, r, u.Pin))
}

// Write moves the pin in its lockfile. With allow it also allows the new pin, but only if this user
// had allowed the old one. It then lifts a block if [Update.KeepsBlock] is false.
func (u *Update) Write(allow bool) error {
	v := u.verifier
	keepDriftEvidence(v.options.Home, u.Pin, u.before)
	if !allow || !u.Allowed {
		return v.pinStore().write(u.Pin, u.Release)
	}
	if err := v.pinStore().writeAllowed(u.Pin, u.Release); err != nil {
		return err
	}
	if err := v.forgetCourse(u.Pin); err != nil || u.KeepsBlock() {
		return err
	}
	return drift.Archive(v.options.Home, u.Pin)
}

// KeepsBlock reports whether the server has a block that the update does not lift. It lifts one only
// if the new release contains the changed definitions, or a person approved it after the block.
func (u *Update) KeepsBlock() bool {
	block, err := drift.Block.Read(u.verifier.options.Home, u.Pin)
	return err != nil || block != nil && !u.Release.reviewedAfter(block) && !u.Release.containsChange(block)
}

// Unpin removes a pin from its lockfile, with its allowance and the releases that it has followed.
// A block stays, as do the drift records and the event log.
func (v *Verifier) Unpin(pin lock.Pin) error {
	keepDriftEvidence(v.options.Home, pin, v.pinStore().previousManifest(pin))
	if err := v.pinStore().remove(pin); err != nil {
		return err
	}
	return v.forgetCourse(pin)
}
