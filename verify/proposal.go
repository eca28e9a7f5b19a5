package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Pinner makes, moves and removes this user's pins. It checks each release with its [Verifier].
type Pinner struct{ verifier *Verifier }

// Pinner returns the [Pinner] for this user's trust and state.
func (v *Verifier) Pinner() Pinner { return Pinner{v} }

// A Proposal is a pin for a person to review. Nothing is written or allowed until [Proposal.Accept].
type Proposal struct {
	Pin     lock.Pin
	Release *Release
	// Previous is the pin that this one replaces, or nil.
	Previous *lock.Pin
	// Changes compares the previous manifest with this one. If there is none, everything counts as added.
	Changes []diff.Change

	// pinning is set for a pin that has to be written, and allow for one that is in its lockfile already.
	pinning *pinning
	allow   func() error
}

// Accept records the pin, and that this user allows it. Pinning lifts a guard's block,
// unless [PinOptions.KeepBlock] or [PinOptions.Amend] is set. Allowing does not.
// Pinning first installs a release's locked code, under the context that [Pinner.ProposePin] was given.
func (p *Proposal) Accept() error { return AcceptAll([]*Proposal{p}) }

// PinOptions say what to pin.
type PinOptions struct {
	// File is the lockfile, which need not exist.
	File string
	// Ref may lack a version.
	Ref manifest.Ref
	// IsNew says that the caller has just read File, and found no pin of this name. It is then not read again.
	IsNew bool
	// Launch may lack a command and a URL: then the allowed launch of the previous pin is kept,
	// or one is derived from the manifest.
	Launch lock.Launch
	// Arguments derive a new launch from the manifest, which gives the server these arguments.
	Arguments []string
	// Unlocked sets [lock.Launch.Unlocked]. If it is nil, a launch that is carried over keeps its choice.
	Unlocked *bool
	// SignedLaunch derives the launch from the manifest, whatever the previous pin has.
	SignedLaunch bool
	// Grants, if set, confine the server, in addition to any permissions of its release. The grants of the previous
	// pin stay, unless Launch has a command too or DropGrants is set.
	Grants     *manifest.Permissions
	DropGrants bool
	// Unsigned lists the live server instead of asking a registry.
	Unsigned bool
	// NewPublisher accepts another signer or registry than the previous pin has, or none.
	NewPublisher bool
	// Follow fixes only the name and the publisher. If it is nil, a pin that this user has allowed
	// keeps its choice, unless Ref has a version.
	Follow *bool
	By     string
	// Amend changes only the launch. A block stays, and so does the progress of a following pin.
	Amend bool
	// KeepBlock leaves a block in place. It is for commands that pin as one step of another task.
	KeepBlock bool
	// RefuseUndeclared takes back the previous pin's [lock.Guard.AllowUndeclared].
	RefuseUndeclared bool
	// StopCoercing takes back the previous pin's [lock.Guard.CoerceArguments].
	StopCoercing bool
	// Guard's unset fields are kept from the previous pin, if this user has allowed that.
	// An empty list of methods that is not nil removes them.
	Guard lock.Guard
	// Capture applies to an unsigned pin.
	Capture capture.Options
}

// ProposePin verifies a release, or lists an unsigned server, and returns the pin that it would write.
func (n Pinner) ProposePin(ctx context.Context, o PinOptions) (*Proposal, error) {
	if o.Unsigned && o.Follow != nil && *o.Follow {
		return nil, errors.New("an unsigned pin has no catalog to follow")
	}
	if len(o.Arguments) > 0 && (o.Unsigned || !o.Launch.IsZero()) {
		return nil, errors.New("--arg adds to a signed manifest's command, so it cannot go with a command or URL")
	}
	old, replaces, err := o.previousPin()
	if err != nil {
		return nil, err
	}
	t, err := n.verifier.Trust()
	if err != nil {
		return nil, err
	}
	p, store := &Proposal{}, n.verifier.pinStore()
	var before *manifest.Manifest
	if replaces {
		p.Previous, before = &old, store.previousManifest(old)
	} else {
		old = lock.Pin{File: o.File, Release: ledger.Release{Ref: o.Ref}}
	}
	// The allowance is read too, because the lockfile may have been edited to hide who the publisher was.
	allowed, err := store.allowance(old)
	damaged := errors.Is(err, errDamagedAllowance)
	if err != nil && !damaged {
		return nil, err
	}
	if o.Unsigned {
		p.Release, o.Launch, err = n.listUnsigned(ctx, t, o, p.Previous, before)
	} else if p.Release, err = n.verifier.Resolve(ctx, o.Ref); err == nil {
		var chosen lock.Launch
		chosen, err = o.signedPinLaunch(store, p.Previous, before, p.Release.manifest)
		o.Launch = store.withGrants(chosen, o, p.Previous, p.Release.manifest.Contents().Permissions)
	}
	if err := cmp.Or(err, o.Launch.Check(), o.Launch.RefuseSecrets()); err != nil {
		return nil, err
	}
	r := p.Release
	r.noteSchemas()
	pin := lock.NewPin(o.File, r.manifest)
	pin.Launch, pin.PinnedBy = o.Launch, o.By
	pin.Guard = store.chooseGuard(o.Guard, p.Previous)
	pin.Guard.AllowUndeclared = pin.Guard.AllowUndeclared && !o.RefuseUndeclared
	pin.Guard.CoerceArguments = pin.Guard.CoerceArguments && !o.StopCoercing
	if r.approval != nil {
		pin.Registry, pin.Signer = r.approval.Origin, &r.approval.Signer
		pin.Follow = allowed != nil && allowed.Pin.Follow && replaces && o.Ref.Version == ""
	}
	if o.Follow != nil {
		pin.Follow = *o.Follow
	}
	switch {
	case o.NewPublisher:
	case damaged && (!replaces || signerOf(old) != signerOf(pin)):
		err = problemf(WrongPublisher, "%v, so the publisher cannot be compared; this release is %s, "+
			"and --new-publisher accepts that", errDamagedAllowance, signerOf(pin))
	case allowed != nil:
		err = cmp.Or(checkSamePublisher(allowed.Pin, pin), checkSamePublisher(old, pin))
	default:
		err = checkSamePublisher(old, pin)
	}
	if err := cmp.Or(err, r.attachPin(pin, t, n.verifier.options)); err != nil {
		return nil, asProblem(o.Ref.Name, err)
	}
	if damaged {
		// The manifest beside the lockfile may hold the new text already, so everything is shown as added.
		before = nil
	}
	p.Pin, p.Changes = pin, diff.Manifests(before, r.manifest)
	installs := n.verifier.Installs()
	p.pinning = &pinning{
		pinnedRelease: pinnedRelease{pin, r}, installs: installs, amend: o.Amend, keepBlock: o.KeepBlock,
		install:  func() (func(), error) { return installs.useRepaired(ctx, r) },
		previous: func() *manifest.Manifest { return store.previousManifest(old) },
	}
	if o.KeepBlock || o.Amend {
		r.noteBlock(store.home)
	}
	return p, nil
}

// previousPin returns the lockfile's pin of the same name, if there is one.
func (o PinOptions) previousPin() (old lock.Pin, found bool, err error) {
	if o.IsNew {
		return old, false, nil
	}
	pins, err := lock.ReadByName(o.File)
	old, found = pins[o.Ref.Name.Lower()]
	return old, found, err
}

// signedPinLaunch is [pinStore.signedLaunch] with [PinOptions.SignedLaunch].
func (o PinOptions) signedPinLaunch(s pinStore, old *lock.Pin, before, m *manifest.Manifest) (lock.Launch, error) {
	if !o.SignedLaunch {
		return s.signedLaunch(o, old, before, m)
	}
	l, err := s.signedLaunch(o, nil, nil, m)
	if err == nil && l.IsZero() {
		err = problemf(LaunchChanged,
			"the manifest of %s describes no launch; pin it with -- COMMAND or --url URL", m.Ref())
	}
	return l, err
}

// listUnsigned makes the manifest of an unsigned pin from the live server, and returns the launch that it used.
func (n Pinner) listUnsigned(
	ctx context.Context, t Trust, o PinOptions, old *lock.Pin, before *manifest.Manifest,
) (*Release, lock.Launch, error) {
	if err := t.checkUnsigned(o.Ref.Name); err != nil {
		return nil, o.Launch, err
	}
	launch, err := n.verifier.pinStore().chooseLaunch(o.Launch, old, nil, nil)
	if err == nil && launch.IsZero() {
		err = errors.New("an unsigned pin is made from the live server: give -- COMMAND or --url URL")
	}
	launch = n.verifier.pinStore().withGrants(launch, o, old, nil)
	if err == nil && t.RequireConfined && len(launch.Command) > 0 && launch.Permissions == nil {
		err = problemf(Unconfined, "your trust settings allow only confined servers; pin it with --sandbox")
	}
	if err := cmp.Or(err, launch.Check(), launch.RefuseSecrets()); err != nil {
		return nil, launch, err
	}
	run := newRunContext(o.File, launch, t, n.verifier.options)
	target, err := run.target(launch)
	if err == nil {
		target, err = run.confine(target, o.Ref.Name, launch.Permissions, nil)
	}
	if err != nil {
		return nil, launch, err
	}
	if before != nil {
		o.Ref.Version = cmp.Or(o.Ref.Version, before.Ref().Version)
		if o.Capture.Dynamic == nil {
			o.Capture.Dynamic = before.Contents().Dynamic
		}
	}
	o.Ref.Version, o.Capture.Limits = cmp.Or(o.Ref.Version, "0.0.0"), n.verifier.options.Limits
	o.Capture.Logins = n.verifier.Logins()
	listing, err := Observe(ctx, target, o.Capture)
	if err != nil {
		return nil, launch, asProblem(o.Ref.Name, err)
	}
	if before != nil {
		listing = listing.SpelledAs(before.Contents().Definitions)
	}
	server, err := manifest.ServerJSON(nil, o.Ref)
	if err != nil {
		return nil, launch, err
	}
	contents := manifest.Contents{Server: server, Listing: listing, Dynamic: o.Capture.Dynamic}
	m, err := manifest.Build(contents, n.verifier.options.Limits)
	if err != nil {
		return nil, launch, err
	}
	r := &Release{manifest: m, evidence: ledger.Evidence{Manifest: m.Bytes()}}
	return r, launch, launch.RefuseSecretsIn(m, n.verifier.options.Env)
}

// ProposeAllow compares a pin that someone else wrote with what this user last allowed. It returns nil if the pin is
// allowed already. It checks the signatures, but asks no registry whether the release is withdrawn.
func (n Pinner) ProposeAllow(pin lock.Pin) (*Proposal, error) {
	w, err := n.verifier.Watch(pin)
	if err != nil {
		return nil, err
	}
	r := w.pinned
	a, err := n.verifier.pinStore().allowance(pin)
	// Allowing the pin again repairs a damaged record.
	if errors.Is(err, errDamagedAllowance) {
		r.note(problemf(NotAllowed, "%v, so what has changed since cannot be shown; read the launch with care", err))
		err = nil
	}
	if err != nil || a != nil && a.Pin.Equal(pin) {
		return nil, err
	}
	p := &Proposal{Pin: pin, Release: r, allow: func() error { return n.verifier.pinStore().allow(pin, r) }}
	var before *manifest.Manifest
	if a != nil {
		p.Previous = &a.Pin
		before, _ = manifest.Parse(a.Manifest, n.verifier.options.Limits)
	}
	p.Changes = diff.Manifests(before, r.manifest)
	return p, nil
}

// checkSamePublisher fails if the old pin was signed, and the new one has another signer or registry.
func checkSamePublisher(old, pin lock.Pin) error {
	if old.Signer == nil {
		return nil
	}
	if pin.Signer != nil && pin.Registry == old.Registry {
		// A following pin fixes the publisher, but not the key.
		if *pin.Signer == *old.Signer || old.Follow && pin.Signer.Publisher == old.Signer.Publisher {
			return nil
		}
	}
	return problemf(WrongPublisher, "%s is pinned to %s, and this release is %s; "+
		"if that is intended, pin with --new-publisher", pin.Name, signerOf(old), signerOf(pin))
}

func signerOf(pin lock.Pin) string {
	if pin.Signer == nil {
		return "unsigned"
	}
	return fmt.Sprintf("%s's (%s, at %s)", pin.Signer.Publisher, pin.Signer.Identity, pin.Registry)
}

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
func (n Pinner) ProposeUpdate(ctx context.Context, pin lock.Pin) (*Update, error) {
	propose := func(c *registryClient) (*Update, error) { return n.proposeUpdate(ctx, c, pin) }
	return withClient(n.verifier, pin.Name, propose)
}

func (n Pinner) proposeUpdate(ctx context.Context, c *registryClient, pin lock.Pin) (*Update, error) {
	if pin.Signer == nil {
		return nil, problemf(Unapproved, "%s is unsigned, so no registry has a newer release of it", pin.Name)
	}
	// The old release is verified too, so that the changes are shown against text that was signed.
	watch, err := n.verifier.Watch(pin)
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
	u := &Update{Pin: pin, Previous: pin, Release: r, store: n.verifier.pinStore(), before: old.manifest}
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
	return u, cmp.Or(checkSamePublisher(pin, u.Pin), r.attachPin(u.Pin, c.trust, n.verifier.options))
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

// Unpin removes a pin from its lockfile, with its allowance and the releases that it has followed.
// A block stays, as do the drift records and the event log.
func (n Pinner) Unpin(pin lock.Pin) error {
	keepDriftEvidence(n.verifier.options.Home, pin, n.verifier.pinStore().previousManifest(pin))
	if err := n.verifier.pinStore().remove(pin); err != nil {
		return err
	}
	defer n.verifier.Installs().Prune()
	return n.verifier.pinStore().resetFollowing(pin)
}
