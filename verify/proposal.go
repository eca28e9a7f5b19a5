package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Proposal is a pin for a person to look at. Nothing is written or allowed until [Proposal.Accept].
type Proposal struct {
	Pin     lock.Pin
	Release *Release
	// Previous is the pin that this one replaces, or nil.
	Previous *lock.Pin
	// Changes leads from the previous manifest to this one. Without one, everything is added.
	Changes []diff.Change

	accept func() error
}

// Accept records the pin, and that this user allows it. Pinning lifts a guard's block,
// unless [PinOptions.KeepBlock] or [PinOptions.Amend] is set. Allowing does not.
func (p *Proposal) Accept() error { return p.accept() }

// PinOptions say what to pin.
type PinOptions struct {
	// File is the lockfile, which need not exist.
	File string
	// Ref may lack a version.
	Ref manifest.Ref
	// Launch may lack a command and a URL: then the allowed launch of the previous pin is kept,
	// or one is derived from the manifest.
	Launch lock.Launch
	// Unsigned lists the live server instead of asking a registry.
	Unsigned bool
	// NewPublisher accepts another signer or registry than the previous pin has, or none.
	NewPublisher bool
	// Follow fixes only the name and the publisher. If it is nil, a pin that this user has allowed
	// keeps its choice, unless Ref has a version.
	Follow *bool
	By     string
	// Amend is for a change to the launch alone: a block stays, and so does how far the pin has followed.
	Amend bool
	// KeepBlock is for a command that pins on the way to something else, and so is no answer to a block.
	KeepBlock bool
	// RefuseUndeclared takes back the previous pin's [lock.Guard.AllowUndeclared].
	RefuseUndeclared bool
	// Guard's unset fields are kept from the previous pin, if this user has allowed that.
	// An empty list of methods that is not nil removes them.
	Guard lock.Guard
	// Capture applies to an unsigned pin.
	Capture capture.Options
}

// ProposePin verifies a release, or lists an unsigned server, and returns the pin that it would write.
func (v *Verifier) ProposePin(ctx context.Context, o PinOptions) (*Proposal, error) {
	if o.Unsigned && o.Follow != nil && *o.Follow {
		return nil, errors.New("an unsigned pin has no catalog to follow")
	}
	pins, err := lock.Read(o.File)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	t, err := v.Trust()
	if err != nil {
		return nil, err
	}
	p := &Proposal{}
	var before *manifest.Manifest
	old, replaces := lock.Lookup(pins, o.Ref.Name)
	if replaces {
		p.Previous, before = &old, v.pinStore().previousManifest(old)
	} else {
		old = lock.Pin{File: o.File, Release: ledger.Release{Ref: o.Ref}}
	}
	// The lockfile may have been edited to hide whose server this was.
	allowed, err := v.pinStore().allowance(old)
	damaged := errors.Is(err, errDamagedAllowance)
	if err != nil && !damaged {
		return nil, err
	}
	if o.Unsigned {
		p.Release, o.Launch, err = v.listUnsigned(ctx, o, p.Previous, before)
	} else if p.Release, err = v.Resolve(ctx, o.Ref); err == nil {
		o.Launch, err = v.chooseLaunch(o.Launch, p.Previous, before, p.Release.manifest)
	}
	if err != nil {
		return nil, err
	}
	r := p.Release
	p.Pin = lock.NewPin(o.File, r.manifest)
	p.Pin.Launch, p.Pin.PinnedBy = o.Launch, o.By
	p.Pin.Guard = v.chooseGuard(o.Guard, p.Previous)
	p.Pin.Guard.AllowUndeclared = p.Pin.Guard.AllowUndeclared && !o.RefuseUndeclared
	r.noteSchemas()
	if r.approval != nil {
		p.Pin.Registry, p.Pin.Signer = r.approval.Origin, &r.approval.Signer
		p.Pin.Follow = allowed != nil && allowed.Pin.Follow && p.Previous != nil && o.Ref.Version == ""
	}
	if o.Follow != nil {
		p.Pin.Follow = *o.Follow
	}
	if err := cmp.Or(o.Launch.Check(), o.Launch.RefuseSecrets()); err != nil {
		return nil, err
	}
	if damaged {
		// Only the lockfile is left to say whose server this was, and it may hold the new text already.
		before = nil
		if !o.NewPublisher && (!replaces || signerOf(old) != signerOf(p.Pin)) {
			const message = "%v, so the publisher cannot be compared; this release is %s, " +
				"and --new-publisher accepts that"
			return nil, asProblem(o.Ref.Name, problemf(WrongPublisher, message, errDamagedAllowance, signerOf(p.Pin)))
		}
	}
	if allowed != nil {
		if err := samePublisher(&allowed.Pin, p.Pin, o.NewPublisher); err != nil {
			return nil, asProblem(o.Ref.Name, err)
		}
	}
	if err := cmp.Or(samePublisher(p.Previous, p.Pin, o.NewPublisher), v.matches(t, r, p.Pin)); err != nil {
		return nil, asProblem(o.Ref.Name, err)
	}
	p.Changes = diff.Manifests(before, r.manifest)
	pin := p.Pin
	p.accept = func() error {
		keepDriftEvidence(v.options.Home, pin, v.pinStore().previousManifest(old))
		if err := v.pinStore().writeAllowed(pin, r); err != nil || o.Amend {
			return err
		}
		if err := v.forgetCourse(pin); err != nil || o.KeepBlock {
			return err
		}
		// The block is lifted last, so that a crash leaves the server blocked.
		return drift.Archive(v.options.Home, pin)
	}
	if o.KeepBlock || o.Amend {
		r.noteBlock(v.options.Home)
	}
	return p, nil
}

// ProposeAllow returns a pin from someone else's hand beside what this user last allowed, or nil if
// it is allowed already. It checks the signatures but asks no registry: allowing is not verifying.
func (v *Verifier) ProposeAllow(pin lock.Pin) (*Proposal, error) {
	w, err := v.Watch(pin)
	if err != nil {
		return nil, err
	}
	r := w.pinned
	a, err := v.pinStore().allowance(pin)
	// Allowing the pin again is how a damaged record is mended.
	if errors.Is(err, errDamagedAllowance) {
		r.note(problemf(NotAllowed, "%v, so what has changed since cannot be shown; read the launch with care", err))
		err = nil
	}
	if err != nil || a != nil && a.Pin.Equal(pin) {
		return nil, err
	}
	p := &Proposal{Pin: pin, Release: r, accept: func() error { return v.pinStore().allow(pin, r) }}
	var before *manifest.Manifest
	if a != nil {
		p.Previous = &a.Pin
		before, _ = manifest.Parse(a.Manifest, v.options.Limits)
	}
	p.Changes = diff.Manifests(before, r.manifest)
	return p, nil
}

// previousManifest returns the manifest to show an update against, or nil. The one that this user allowed
// comes first, since a pull request could have put the new text beside the lockfile already.
func (s pinStore) previousManifest(old lock.Pin) *manifest.Manifest {
	var data []byte
	if a, _ := s.allowance(old); a != nil {
		data = a.Manifest
	} else if e, _ := s.evidence(old); manifest.Sum(e.Manifest) == old.Digest {
		data = e.Manifest
	}
	m, _ := manifest.Parse(data, s.limits)
	return m
}

func samePublisher(old *lock.Pin, pin lock.Pin, anyway bool) error {
	if anyway || old == nil || old.Signer == nil {
		return nil
	}
	// A pin that follows has never fixed the key.
	if pin.Signer != nil && pin.Registry == old.Registry && (*pin.Signer == *old.Signer || old.Follow && pin.Signer.Publisher == old.Signer.Publisher) {
		return nil
	}
	return problemf(WrongPublisher, "%s is pinned to %s, and this release is %s; if that is intended, pin with --new-publisher", pin.Name, signerOf(*old), signerOf(pin))
}

func signerOf(pin lock.Pin) string {
	if pin.Signer == nil {
		return "unsigned"
	}
	return fmt.Sprintf("%s's (%s, at %s)", pin.Signer.Publisher, pin.Signer.Identity, pin.Registry)
}
