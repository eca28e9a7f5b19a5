package editors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
)

// A Plan collects changes to editors' files, and the pins that they need. It writes nothing.
type Plan struct {
	Verifier *verify.Verifier
	// Registry is asked for its catalog. Without a URL, no server is matched to one.
	Registry client.Client
	// Pin has the options that every new pin shares.
	Pin verify.PinOptions
	// Exact fixes a catalog server's release, instead of following the catalog.
	Exact bool
	// Names gives the catalog name for entries whose launch does not identify one.
	Names map[string]manifest.Name

	Changes []*Change
	Pins    []*Pin

	catalog *catalogIndex
	// lockfiles has each lockfile's pins, and those that are planned for it.
	lockfiles pinSets
	byName    map[pinID]*Pin
	// resolved and checked have the registry's answers, so that each is asked for once.
	resolved map[manifest.Ref]verify.Outcome
	checked  map[pinID]verify.Outcome
}

// A Change is what happens to one entry.
type Change struct {
	Server *Server
	// Was is the entry's launch, without its secrets. It is zero for a new or guarded entry.
	Was lock.Launch
	// Argv is the entry's new command, and Gained names the variables that were added. [Plan.Edit] sets both.
	Argv, Gained []string
	Notes        []string
	// Err says why the entry stays as it is.
	Err error

	pin         *Pin
	setup       Setup
	translation *translation
	// release is the pin that the entry guards, or the server of the catalog that it runs. It may be zero.
	release manifest.Ref
}

// A Pin is a pin that the plan creates, or one that is in the lockfile already.
type Pin struct {
	verify.PinOptions
	// Proposal is set by [Plan.Propose], unless the pin exists and is allowed already.
	Proposal *verify.Proposal

	// old is the pin in the lockfile. It is nil if the plan creates or changes the pin.
	old      *lock.Pin
	manifest *manifest.Manifest
	err      error
	// vars are those of the first entry that uses an unsigned pin. The server is started with them.
	vars *entryVariables
}

// Starts reports whether the server has to be started or contacted to be pinned.
func (p *Pin) Starts() bool { return p.Unsigned && p.old == nil }

// A pinID is a lockfile, and the name of one of its pins in lower case.
type pinID struct{ file, name string }

func idOf(pin lock.Pin) pinID { return pinID{pin.File, pin.Name.Lower()} }

// NewPlan returns a plan without changes.
func NewPlan(v *verify.Verifier) *Plan {
	return &Plan{
		Verifier: v, byName: map[pinID]*Pin{},
		resolved: map[manifest.Ref]verify.Outcome{}, checked: map[pinID]verify.Outcome{},
	}
}

// verifyAll resolves the refs and checks the pins that the plan has no answer for yet. Each call to the verifier stores
// the status again, with all approvals that it has proven, so a call for each entry would take quadratic time.
func (p *Plan) verifyAll(ctx context.Context, refs []manifest.Ref, pins []lock.Pin) {
	refs = slices.DeleteFunc(refs, func(ref manifest.Ref) bool { return !addKey(p.resolved, ref) })
	pins = slices.DeleteFunc(pins, func(pin lock.Pin) bool { return !addKey(p.checked, idOf(pin)) })
	if len(refs) > 0 {
		for i, outcome := range p.Verifier.ResolveAll(ctx, refs) {
			p.resolved[refs[i]] = outcome
		}
	}
	if len(pins) > 0 {
		for i, outcome := range p.Verifier.CheckAll(ctx, pins) {
			p.checked[idOf(pins[i])] = outcome
		}
	}
}

// addKey reports whether the key is new to the map.
func addKey[K comparable](outcomes map[K]verify.Outcome, key K) bool {
	outcome, known := outcomes[key]
	outcomes[key] = outcome
	return !known
}

func (p *Plan) resolve(ctx context.Context, ref manifest.Ref) (*verify.Release, error) {
	p.verifyAll(ctx, []manifest.Ref{ref}, nil)
	return p.resolved[ref].Release, p.resolved[ref].Err
}

func (p *Plan) planned(file string, name manifest.Name) *Pin {
	return p.byName[pinID{file, name.Lower()}]
}

func (p *Plan) newPin(file string, ref manifest.Ref, l lock.Launch) *Pin {
	pin := &Pin{PinOptions: p.Pin}
	pin.File, pin.Ref, pin.Launch, pin.Follow = file, ref, l, new(!p.Exact && ref.Version == "")
	return pin
}

// existingPin returns the planned pin of that name, or else the lockfile's pin if that still verifies.
func (p *Plan) existingPin(ctx context.Context, file string, old lock.Pin) (*Pin, error) {
	if pin := p.planned(file, old.Name); pin != nil {
		return pin, nil
	}
	p.verifyAll(ctx, nil, []lock.Pin{old})
	if err := p.checked[idOf(old)].Err; err != nil {
		return nil, err
	}
	// A following pin may have moved to a later release, but its launch is written for the pinned one.
	pinned, err := p.Verifier.Watch(old)
	if err != nil {
		return nil, err
	}
	pin := p.newPin(file, old.Ref, old.Launch)
	pin.old, pin.Follow, pin.Unsigned = &old, new(old.Follow), old.Signer == nil
	pin.manifest = pinned.Release().Manifest()
	return pin, nil
}

func (p *Plan) addChange(c *Change) {
	p.Changes = append(p.Changes, c)
	if c.Err != nil || p.planned(c.pin.File, c.pin.Ref.Name) == c.pin {
		return
	}
	p.Pins, p.byName[pinID{c.pin.File, c.pin.Ref.Name.Lower()}] = append(p.Pins, c.pin), c.pin
	pin := lock.Pin{Launch: c.pin.Launch}
	pin.Ref = c.pin.Ref
	// Two entries with the same command may have settings that make the server list different definitions.
	p.lockfiles[c.pin.File].add(pin, !c.pin.Starts())
}

// Propose verifies each signed pin and captures each unsigned server. If start is false, it starts no server.
func (p *Plan) Propose(ctx context.Context, start bool) {
	for _, pin := range p.Pins {
		switch {
		case pin.Proposal != nil:
		case pin.old != nil:
			pin.Proposal, pin.err = p.Verifier.Pinner().ProposeAllow(*pin.old)
		case !pin.Unsigned:
			pin.Proposal, pin.err = p.Verifier.Pinner().ProposePin(ctx, pin.PinOptions)
		case start:
			pin.Proposal, pin.err = p.proposeUnsigned(ctx, pin)
		}
	}
}

// proposeUnsigned starts an unsigned server to pin it. It keeps the entry's secrets out of the manifest and the errors.
func (p *Plan) proposeUnsigned(ctx context.Context, pin *Pin) (proposal *verify.Proposal, err error) {
	vars, o := pin.vars, pin.PinOptions
	if warn := o.Capture.Warn; warn != nil {
		o.Capture.Warn = func(text string) { warn(vars.redact(text)) }
	}
	values, err := vars.values(p.Verifier.Env())
	if err != nil {
		return nil, err
	}
	proposal, err = p.Verifier.WithVariables(values).Pinner().ProposePin(ctx, o)
	if problem, ok := errors.AsType[*verify.Problem](err); ok {
		message := vars.redact(err.Error())
		return nil, &verify.Problem{Code: problem.Code, Kind: problem.Kind, Name: problem.Name, Message: message}
	} else if err != nil {
		return nil, errors.New(vars.redact(err.Error()))
	}
	if secret.NewSet(vars.secrets...).FoundIn(string(proposal.Release.Manifest().Bytes())) {
		return nil, errors.New("the server repeats a secret of its entry in its definitions, " +
			"and those would be saved beside the lockfile")
	}
	return proposal, nil
}

// Edit changes the entries in memory, and drops the changes that have no effect.
func (p *Plan) Edit() {
	p.Changes = slices.DeleteFunc(p.Changes, func(c *Change) bool {
		if c.Err == nil {
			c.Err = c.pin.err
		}
		if c.Err != nil {
			c.Err = c.withClient(c.Err)
			return false
		}
		name := c.pin.Ref.Name
		if c.pin.Proposal != nil {
			name = c.pin.Proposal.Pin.Name
		}
		p.noteLogin(c, name)
		had := c.Server.hasArgv(name)
		if c.Argv, c.Err = Argv(name); c.Err == nil {
			c.Gained, c.Err = c.Server.addGuard(name, c.translation, c.setup)
		}
		return c.Err == nil && had && len(c.Gained) == 0 && c.pin.Proposal == nil
	})
}

// Install plans to pin a catalog server and to add it to a file. If key is empty, it is derived from the server's
// name. The launch may be zero, as for [verify.PinOptions].
func (p *Plan) Install(ctx context.Context, f *File, setup Setup, ref manifest.Ref, l lock.Launch, key string) error {
	pins, err := p.lockfiles.read(setup.Lockfile)
	if err != nil {
		return err
	}
	c := &Change{setup: setup, pin: p.planned(setup.Lockfile, ref.Name)}
	// Adding a pinned server to another editor does not change its pin.
	old, pinned := pins.lookup(ref.Name)
	keepsLaunch := l.Equal(lock.Launch{}) && len(p.Pin.Arguments) == 0
	if c.pin == nil && pinned && ref.Version == "" && keepsLaunch && (!p.Exact || !old.Follow) {
		c.pin, err = p.existingPin(ctx, setup.Lockfile, old)
	} else if c.pin == nil {
		c.pin, err = p.fromCatalog(ctx, setup.Lockfile, ref, l)
	}
	if err != nil {
		return err
	}
	// Check the pin before the file is changed.
	if c.pin.old != nil && c.pin.Proposal == nil {
		if c.pin.Proposal, err = p.Verifier.Pinner().ProposeAllow(*c.pin.old); err != nil {
			return err
		}
	}
	name := c.pin.Ref.Name
	if _, err := Argv(name); err != nil {
		return err
	}
	// An editor may refuse an entry that refers to a variable which is not set.
	optional, err := c.pin.optionalVariables(l.Env)
	if err != nil {
		return err
	}
	isOptional := func(name string) bool { return slices.Contains(optional, name) }
	needed := slices.DeleteFunc(c.pin.Launch.Variables(), isOptional)
	var unset []string
	if c.Server, unset, err = f.add(cmp.Or(key, keyFor(name)), name, needed); err != nil {
		return err
	}
	if len(unset) > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("%s passes on none of your variables: give %s a value in the entry's env",
			f.Editor, strings.Join(unset, ", ")))
	}
	if len(optional) > 0 {
		c.Notes = append(c.Notes, "the entry's env may also set "+strings.Join(optional, ", "))
	}
	p.addChange(c)
	return nil
}

// optionalVariables returns the launch's variables that its server can do without, unless the user has named them.
func (p *Pin) optionalVariables(named []string) ([]string, error) {
	optional := slices.Clone(p.Launch.Optional)
	d, err := launch.Parse(p.manifest.Contents().Server)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.Ref, err)
	}
	if pack, ok := d.Find(p.Launch.Command); ok {
		d.Packages = []launch.Package{pack}
	}
	for _, pack := range d.Packages {
		for _, variable := range pack.Environment() {
			pinned := slices.Contains(p.Launch.Env, variable.Name)
			if pinned && !variable.IsRequired() && !slices.Contains(named, variable.Name) {
				optional = append(optional, variable.Name)
			}
		}
	}
	return optional, nil
}

func (p *Plan) fromCatalog(ctx context.Context, file string, ref manifest.Ref, l lock.Launch) (pin *Pin, err error) {
	pin = p.newPin(file, ref, l)
	if pin.Resolved, err = p.resolve(ctx, ref); err != nil {
		return nil, err
	}
	_, replaces := p.lockfiles[file].lookup(ref.Name)
	pin.IsNew = !replaces
	if pin.Proposal, err = p.Verifier.Pinner().ProposePin(ctx, pin.PinOptions); err != nil {
		return nil, err
	}
	pin.Ref, pin.Launch, pin.manifest = pin.Proposal.Pin.Ref, pin.Proposal.Pin.Launch, pin.Proposal.Release.Manifest()
	if pin.Launch.IsZero() {
		return nil, fmt.Errorf("%s names no package or remote that can be started: %s; "+
			"give -- COMMAND or --url URL to \"assay install\"", pin.Ref, verify.WhyNoLaunch(pin.Resolved))
	}
	return pin, nil
}

// noteLogin adds a note if the server may need a login, because the guard cannot use the editor's own. It reads the
// entry, so it must be called before the entry is changed.
func (p *Plan) noteLogin(c *Change, name manifest.Name) {
	l := c.pin.Launch
	listed := c.pin.Starts() && c.pin.Proposal != nil
	if l.URL == "" || listed || c.translation == nil && c.pin.Proposal == nil ||
		slices.ContainsFunc(l.Headers, func(h lock.Header) bool { return strings.EqualFold(h.Name, "Authorization") }) {
		return
	}
	if login, _ := p.Verifier.LoginStatus(lock.Pin{Launch: l}); login.Usable() {
		return
	}
	command := "assay login " + string(name)
	if c.Server.Root == "" {
		command += " --global"
	}
	c.Notes = append(c.Notes,
		"if it needs a sign-in, the guard cannot use the editor's; run: "+command+c.Server.clientFlags())
}

// withClient adds the flags for the entry's registered OAuth client to an error that asks for a login.
func (c *Change) withClient(err error) error {
	if flags := c.Server.clientFlags(); flags != "" && strings.Contains(err.Error(), "assay login") {
		return fmt.Errorf("%w; for the entry's own client, add%s", err, flags)
	}
	return err
}

// clientFlags returns the flags of "assay login" for the registered client that the entry names, without its secret.
func (s *Server) clientFlags() (flags string) {
	oauth := s.entry.child("oauth")
	id := cmp.Or(oauth.text("clientId"), oauth.text("client_id"), s.entry.child("auth").text("CLIENT_ID"))
	if id == "" {
		return ""
	}
	flags = " --client-id " + diff.ShellWord(id)
	if port := oauth.text("callbackPort"); port != "" {
		return flags + " --redirect-url " + diff.ShellWord("http://localhost:"+port+"/callback")
	}
	if redirect := oauth.text("redirectUri"); redirect != "" {
		return flags + " --redirect-url " + diff.ShellWord(redirect)
	}
	return flags
}
