package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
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
	// Resolved may be what [Verifier.Resolve] has just returned for Ref. The registry is then not asked again.
	Resolved *Release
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
func (pr Pinner) ProposePin(ctx context.Context, o PinOptions) (*Proposal, error) {
	if o.Unsigned && o.Follow != nil && *o.Follow {
		return nil, errors.New("an unsigned pin has no catalog to follow")
	}
	if len(o.Arguments) > 0 && (o.Unsigned || !o.Launch.IsZero()) {
		return nil, errors.New("--arg adds to a signed manifest's command, so it cannot go with a command or URL")
	}
	t, err := pr.verifier.Trust()
	if err != nil {
		return nil, err
	}
	store := pr.verifier.pinStore()
	past, err := store.history(o)
	if err != nil {
		return nil, err
	}
	choose := pr.resolveSigned
	if o.Unsigned {
		choose = pr.listUnsigned
	}
	r, launch, err := choose(ctx, t, o, past)
	if err != nil {
		return nil, err
	}
	r.noteSchemas()
	pin := o.newPin(r, launch, past)
	if !o.NewPublisher {
		err = past.checkPublisher(pin)
	}
	if err := cmp.Or(err, r.attachPin(pin, t, pr.verifier.options)); err != nil {
		return nil, asProblem(o.Ref.Name, err)
	}
	if o.KeepBlock || o.Amend {
		r.noteBlock(store.home)
	}
	installs := pr.verifier.Installs()
	return &Proposal{
		Pin: pin, Release: r, Previous: past.pin, Changes: past.changesTo(r.manifest),
		pinning: &pinning{
			pinnedRelease: pinnedRelease{pin, r}, installs: installs, amend: o.Amend, keepBlock: o.KeepBlock,
			install:  func() (func(), error) { return installs.useRepaired(ctx, r) },
			previous: cmp.Or(past.manifest, store.previousManifest(pin)),
		},
	}, nil
}

// A pinHistory is what a lockfile and this user's records have under the name of a new pin.
type pinHistory struct {
	// pin is the one that is replaced, and manifest is the text to compare with. Either may be nil.
	pin      *lock.Pin
	manifest *manifest.Manifest
	// isAllowed means that this user has allowed the whole of pin. Only then are its settings carried over, because an
	// edit of the lockfile could have loosened them.
	isAllowed bool
	// allowance is what this user last allowed. It is nil if there is none, or if its record is damaged.
	allowance *allowance
	damaged   bool
}

func (s pinStore) history(o PinOptions) (h pinHistory, err error) {
	old := lock.Pin{File: o.File, Release: ledger.Release{Ref: o.Ref}}
	if !o.IsNew {
		pins, err := lock.ReadByName(o.File)
		if err != nil {
			return h, err
		}
		if found, ok := pins[o.Ref.Name.Lower()]; ok {
			old, h.pin, h.isAllowed = found, &found, len(s.checkAllowed(found)) == 0
		}
	}
	h.allowance, err = s.allowance(old)
	if errors.Is(err, errDamagedAllowance) {
		h.damaged, err = true, nil
	}
	if h.pin != nil {
		h.manifest = s.previousManifest(old)
	}
	return h, err
}

// checkPublisher also compares with the allowance, because the lockfile may have been edited to hide who the publisher
// was.
func (h pinHistory) checkPublisher(pin lock.Pin) error {
	if h.damaged && (h.pin == nil || signerOf(*h.pin) != signerOf(pin)) {
		return problemf(WrongPublisher, "%v, so the publisher cannot be compared; this release is %s, "+
			"and --new-publisher accepts that", errDamagedAllowance, signerOf(pin))
	}
	if h.allowance != nil {
		if err := checkSamePublisher(h.allowance.Pin, pin); err != nil {
			return err
		}
	}
	if h.pin == nil {
		return nil
	}
	return checkSamePublisher(*h.pin, pin)
}

func (h pinHistory) changesTo(m *manifest.Manifest) []diff.Change {
	if h.damaged {
		// The manifest beside the lockfile may hold the new text already, so everything is shown as added.
		return diff.Manifests(nil, m)
	}
	return diff.Manifests(h.manifest, m)
}

func (o PinOptions) newPin(r *Release, launch lock.Launch, past pinHistory) lock.Pin {
	pin := lock.NewPin(o.File, r.manifest)
	pin.Launch, pin.Guard, pin.PinnedBy = launch, o.guardSettings(past), o.By
	if r.approval != nil {
		pin.Registry, pin.Signer = r.approval.Origin, &r.approval.Signer
		pin.Follow = past.pin != nil && past.allowance != nil && past.allowance.Pin.Follow && o.Ref.Version == ""
	}
	if o.Follow != nil {
		pin.Follow = *o.Follow
	}
	return pin
}

func (o PinOptions) guardSettings(past pinHistory) lock.Guard {
	g := o.Guard
	if past.isAllowed {
		old := past.pin.Guard
		g.OnChange = cmp.Or(g.OnChange, old.OnChange)
		g.AllowUndeclared = g.AllowUndeclared || old.AllowUndeclared && !o.RefuseUndeclared
		g.CoerceArguments = g.CoerceArguments || old.CoerceArguments && !o.StopCoercing
		if g.Methods == nil {
			g.Methods = old.Methods
		}
	}
	g.Methods = slices.Compact(slices.Sorted(slices.Values(g.Methods)))
	return g
}

// refuseSecrets checks the words that the user has given. One that the signed server.json spells out is public.
func (o PinOptions) refuseSecrets(server []byte) error {
	given := lock.Launch{Command: slices.Concat(o.Launch.Command, o.Arguments), URL: o.Launch.URL}
	if len(o.Arguments) > 0 {
		given.Command = slices.Insert(given.Command, 0, "server")
	}
	for i, word := range given.Command {
		if secret.LooksRandom(word) && bytes.Contains(server, []byte(`"`+word+`"`)) {
			given.Command[i] = "${PUBLISHED}"
		}
	}
	return given.RefuseSecrets()
}

// resolveSigned verifies the release of a signed pin, and chooses its launch.
func (pr Pinner) resolveSigned(
	ctx context.Context, _ Trust, o PinOptions, past pinHistory,
) (r *Release, l lock.Launch, err error) {
	if o.Resolved != nil {
		r = new(*o.Resolved)
	} else if r, err = pr.verifier.Resolve(ctx, o.Ref); err != nil {
		return nil, l, err
	}
	if l, err = o.signedLaunch(past, r.manifest); err != nil {
		return nil, l, err
	}
	if d, _ := documentOf(r.manifest); l.IsZero() && !d.IsZero() {
		r.note(problemf(Unbound, "the pin has no launch, since %s; give -- COMMAND or --url URL", whyNoLaunch(d)))
	}
	contents := r.manifest.Contents()
	l = o.withGrants(l, past, contents.Permissions)
	return r, l, cmp.Or(l.Check(), o.refuseSecrets(contents.Server))
}

// listUnsigned makes the manifest of an unsigned pin from the live server, and returns the launch that it used.
func (pr Pinner) listUnsigned(
	ctx context.Context, t Trust, o PinOptions, past pinHistory,
) (*Release, lock.Launch, error) {
	if err := t.checkUnsigned(o.Ref.Name); err != nil {
		return nil, o.Launch, err
	}
	launch, err := chooseLaunch(o.Launch, past, nil)
	if err == nil && launch.IsZero() {
		err = errors.New("an unsigned pin is made from the live server: give -- COMMAND or --url URL")
	}
	launch = o.withGrants(launch, past, nil)
	if err == nil && t.RequireConfined && len(launch.Command) > 0 && launch.Permissions == nil {
		err = problemf(Unconfined, "your trust settings allow only confined servers; pin it with --sandbox")
	}
	if err := cmp.Or(err, launch.Check(), o.refuseSecrets(nil)); err != nil {
		return nil, launch, err
	}
	run := newRunContext(o.File, launch, t, pr.verifier.options)
	target, err := run.target(launch)
	if err == nil {
		target, err = run.confine(target, o.Ref.Name, launch.Permissions, nil)
	}
	if err != nil {
		return nil, launch, err
	}
	before := past.manifest
	if before != nil {
		o.Ref.Version = cmp.Or(o.Ref.Version, before.Ref().Version)
		if o.Capture.Dynamic == nil {
			o.Capture.Dynamic = before.Contents().Dynamic
		}
	}
	o.Ref.Version, o.Capture.Limits = cmp.Or(o.Ref.Version, "0.0.0"), pr.verifier.options.Limits
	o.Capture.Logins = pr.verifier.Logins()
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
	m, err := manifest.Build(contents, pr.verifier.options.Limits)
	if err != nil {
		return nil, launch, err
	}
	r := &Release{manifest: m, evidence: ledger.Evidence{Manifest: m.Bytes()}}
	return r, launch, launch.RefuseSecretsIn(m, pr.verifier.options.Env)
}

// ProposeAllow compares a pin that someone else wrote with what this user last allowed. It returns nil if the pin is
// allowed already. It checks the signatures, but asks no registry whether the release is withdrawn.
func (pr Pinner) ProposeAllow(pin lock.Pin) (*Proposal, error) {
	w, err := pr.verifier.Watch(pin)
	if err != nil {
		return nil, err
	}
	r := w.pinned
	a, err := pr.verifier.pinStore().allowance(pin)
	// Allowing the pin again repairs a damaged record.
	if errors.Is(err, errDamagedAllowance) {
		r.note(problemf(NotAllowed, "%v, so what has changed since cannot be shown; read the launch with care", err))
		err = nil
	}
	if err != nil || a != nil && a.Pin.Equal(pin) {
		return nil, err
	}
	p := &Proposal{Pin: pin, Release: r, allow: func() error { return pr.verifier.pinStore().allow(pin, r) }}
	var before *manifest.Manifest
	if a != nil {
		p.Previous = &a.Pin
		before, _ = manifest.Parse(a.Manifest, pr.verifier.options.Limits)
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

// Unpin removes a pin from its lockfile, with its allowance and the releases that it has followed.
// A block stays, as do the drift records and the event log.
func (pr Pinner) Unpin(pin lock.Pin) error {
	keepDriftEvidence(pr.verifier.options.Home, pin, pr.verifier.pinStore().previousManifest(pin))
	if err := pr.verifier.pinStore().remove(pin); err != nil {
		return err
	}
	defer pr.verifier.Installs().Prune()
	return pr.verifier.pinStore().resetFollowing(pin)
}
