package editors

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
)

// A Plan collects changes to editors' files, and the pins that they need. It writes nothing.
type Plan struct {
	Verifier *verify.Verifier
	// Registry is asked for its catalog. Without a URL, no server is matched to one.
	Registry endpoint.Endpoint
	// Pin has the options that every new pin shares.
	Pin verify.PinOptions
	// Exact fixes a catalog server's release, instead of following the catalog.
	Exact bool
	// Names has the catalog's name for a key whose launch does not tell.
	Names map[string]manifest.Name

	Changes []*Change
	Pins    []*Pin

	catalog []Record
}

// A Change is what happens to one entry.
type Change struct {
	Server *Server
	// Was is the entry's launch, without its secrets. It is zero for a new or guarded entry.
	Was lock.Launch
	// Argv is its new command, and Gained names the variables that it gets. [Plan.Edit] sets them.
	Argv, Gained []string
	Notes        []string
	// Err says why the entry stays as it is.
	Err error

	pin         *Pin
	setup       Setup
	translation *translation
}

// A Pin is one that the plan makes, or one that is in its lockfile already.
type Pin struct {
	verify.PinOptions
	// Proposal is set by [Plan.Propose], unless the pin stands and is allowed.
	Proposal *verify.Proposal

	// old is the lockfile's, and nil if the pin is made or changed.
	old      *lock.Pin
	manifest *manifest.Manifest
	err      error
	// first is the entry whose variables start an unsigned server.
	vars *entryVariables
}

// Starts reports whether the server has to be started or contacted to be pinned.
func (p *Pin) Starts() bool { return p.Unsigned && p.old == nil }

// pinsIn returns a lockfile's pins, and those that are planned for it.
func (p *Plan) pinsIn(file string) ([]lock.Pin, error) {
	pins, err := lock.Read(file)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, planned := range p.Pins {
		if _, known := lock.Lookup(pins, planned.Ref.Name); planned.File == file && !known {
			pin := lock.Pin{Launch: planned.Launch}
			pin.Ref = planned.Ref
			pins = append(pins, pin)
		}
	}
	return pins, err
}

func (p *Plan) planned(file string, name manifest.Name) *Pin {
	for _, pin := range p.Pins {
		if pin.File == file && pin.Ref.Name.Lower() == name.Lower() {
			return pin
		}
	}
	return nil
}

func (p *Plan) newPin(file string, ref manifest.Ref, l lock.Launch) *Pin {
	pin := &Pin{PinOptions: p.Pin}
	pin.File, pin.Ref, pin.Launch, pin.Follow = file, ref, l, new(!p.Exact && ref.Version == "")
	return pin
}

// present returns the plan's or the lockfile's pin of that name. The latter must stand.
func (p *Plan) present(ctx context.Context, file string, old lock.Pin) (*Pin, error) {
	if pin := p.planned(file, old.Name); pin != nil {
		return pin, nil
	}
	if _, err := p.Verifier.Check(ctx, old); err != nil {
		return nil, err
	}
	// A pin that follows may be at a later release, but its launch is spelled for this one.
	pinned, err := p.Verifier.Watch(old)
	if err != nil {
		return nil, err
	}
	pin := p.newPin(file, old.Ref, old.Launch)
	pin.old, pin.Follow, pin.Unsigned = &old, new(old.Follow), old.Signer == nil
	pin.manifest = pinned.Release().Manifest()
	return pin, nil
}

func (p *Plan) record(c *Change) {
	if p.Changes = append(p.Changes, c); c.Err == nil && !slices.Contains(p.Pins, c.pin) {
		p.Pins = append(p.Pins, c.pin)
	}
}

// Propose verifies or lists each server. With start false, it leaves out those that [Pin.Starts].
func (p *Plan) Propose(ctx context.Context, start bool) {
	for _, pin := range p.Pins {
		switch {
		case pin.Proposal != nil:
		case pin.old != nil:
			pin.Proposal, pin.err = p.Verifier.ProposeAllow(*pin.old)
		case !pin.Unsigned:
			pin.Proposal, pin.err = p.Verifier.ProposePin(ctx, pin.PinOptions)
		case start:
			pin.Proposal, pin.err = p.list(ctx, pin)
		}
	}
}

// list keeps the entry's secrets out of the manifest and the errors, whatever the server says.
func (p *Plan) list(ctx context.Context, pin *Pin) (proposal *verify.Proposal, err error) {
	vars, o := pin.vars, pin.PinOptions
	if warn := o.Capture.Warn; warn != nil {
		o.Capture.Warn = func(text string) { warn(vars.redact(text)) }
	}
	values, err := vars.values(p.Verifier.Env())
	if err != nil {
		return nil, err
	}
	proposal, err = p.Verifier.WithVariables(values).ProposePin(ctx, o)
	if problem, ok := errors.AsType[*verify.Problem](err); ok {
		return nil, &verify.Problem{Code: problem.Code, Kind: problem.Kind, Name: problem.Name, Message: vars.redact(err.Error())}
	} else if err != nil {
		return nil, errors.New(vars.redact(err.Error()))
	}
	if secret.NewSet(vars.secrets...).FoundIn(string(proposal.Release.Manifest().Bytes())) {
		return nil, errors.New("the server repeats a secret of its entry in its definitions, which would then lie beside the lockfile")
	}
	return proposal, nil
}

// Edit changes the entries in memory, and drops the changes that come to nothing.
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
			c.Gained, c.Err = c.Server.guard(name, c.translation, c.setup)
		}
		return c.Err == nil && had && len(c.Gained) == 0 && c.pin.Proposal == nil
	})
}
