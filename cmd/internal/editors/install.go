package editors

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// Install plans to pin a catalog server and to add it to a file, under key or else [keyFor] its name.
// The launch may be zero, as for [verify.PinOptions].
func (p *Plan) Install(ctx context.Context, f *File, setup Setup, ref manifest.Ref, l lock.Launch, key string) error {
	pins, err := p.pinsIn(setup.Lockfile)
	if err != nil {
		return err
	}
	c := &Change{setup: setup, pin: p.planned(setup.Lockfile, ref.Name)}
	// Adding a pinned server to one more editor is no reason to move its pin.
	if old, pinned := lock.Lookup(pins, ref.Name); c.pin == nil && pinned && ref.Version == "" && l.Equal(lock.Launch{}) && (!p.Exact || !old.Follow) {
		c.pin, err = p.present(ctx, setup.Lockfile, old)
	} else if c.pin == nil {
		c.pin, err = p.fromCatalog(ctx, setup.Lockfile, ref, l)
	}
	if err != nil {
		return err
	}
	// The file is touched only once its pin is sure.
	if c.pin.old != nil && c.pin.Proposal == nil {
		if c.pin.Proposal, err = p.Verifier.ProposeAllow(*c.pin.old); err != nil {
			return err
		}
	}
	name := c.pin.Ref.Name
	if _, err := Argv(name); err != nil {
		return err
	}
	// An editor may refuse an entry that refers to a variable which is not set.
	var optional []string
	d, err := launch.Parse(c.pin.manifest.Contents().Server)
	if err != nil {
		return fmt.Errorf("%s: %w", c.pin.Ref, err)
	}
	if pack, ok := d.Find(c.pin.Launch.Command); ok {
		d.Packages = []launch.Package{pack}
	}
	for _, pack := range d.Packages {
		for _, variable := range pack.Environment() {
			pinned := slices.Contains(c.pin.Launch.Env, variable.Name)
			if pinned && !variable.IsRequired() && !slices.Contains(l.Env, variable.Name) {
				optional = append(optional, variable.Name)
			}
		}
	}
	needed := slices.DeleteFunc(c.pin.Launch.Variables(), func(name string) bool { return slices.Contains(optional, name) })
	var unset []string
	if c.Server, unset, err = f.add(cmp.Or(key, keyFor(name)), name, needed); err != nil {
		return err
	}
	if len(unset) > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("%s passes on none of your variables: give %s a value in the entry's env", f.Editor, strings.Join(unset, ", ")))
	}
	if len(optional) > 0 {
		c.Notes = append(c.Notes, "the entry's env may also set "+strings.Join(optional, ", "))
	}
	p.record(c)
	return nil
}

func (p *Plan) fromCatalog(ctx context.Context, file string, ref manifest.Ref, l lock.Launch) (pin *Pin, err error) {
	pin = p.newPin(file, ref, l)
	if pin.Proposal, err = p.Verifier.ProposePin(ctx, pin.PinOptions); err != nil {
		return nil, err
	}
	pin.Ref, pin.Launch, pin.manifest = pin.Proposal.Pin.Ref, pin.Proposal.Pin.Launch, pin.Proposal.Release.Manifest()
	if pin.Launch.IsZero() {
		return nil, fmt.Errorf("%s names no package or remote that can be started; give -- COMMAND or --url URL to \"assay install\"", pin.Ref)
	}
	return pin, nil
}
