package editors

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// Wrap plans to guard each server of a file, and starts none of them. A problem with one entry is recorded in its
// [Change]. A returned error is about the file, the lockfile or the registry.
func (p *Plan) Wrap(ctx context.Context, f *File, setup Setup) error {
	for _, s := range f.Servers {
		if s.Disabled {
			continue
		}
		pins, err := p.pinsIn(setup.Lockfile)
		if err != nil {
			return err
		}
		c := &Change{Server: s, setup: setup}
		c.Err = s.refuseReservedVariables(setup.Lockfile)
		switch {
		case c.Err != nil:
		case s.Guards.Name != "":
			c.Err = p.keepGuarded(ctx, c, pins)
		default:
			if c.translation, c.Err = s.translate(filepath.Dir(setup.Lockfile)); c.Err != nil {
				break
			}
			c.Was, c.Notes = c.translation.launch, c.translation.notes
			// Without the catalog, a withdrawn server would look like an unknown one and get an unsigned pin.
			if p.catalog == nil && p.Registry.URL != "" {
				records, err := Catalog(ctx, p.Registry)
				if err != nil {
					return err
				}
				p.catalog = append([]Record{}, records...)
			}
			c.Err = p.choosePin(ctx, c, pins)
		}
		if c.Err == nil {
			_, c.Err = Argv(c.pin.Ref.Name)
		}
		p.addChange(c)
	}
	return nil
}

// keepGuarded finds or makes the pin of an entry that has a guard already.
func (p *Plan) keepGuarded(ctx context.Context, c *Change, pins []lock.Pin) (err error) {
	s := c.Server
	old, pinned := lock.Lookup(pins, s.Guards.Name)
	switch {
	case len(s.flags) > 0:
		return fmt.Errorf("its guard has the flag %.40s, so no allowlist names it; "+
			"remove the flag, or put the setting in config.yaml", s.flags[0])
	case s.pinned != nil && !slices.Equal(s.pinned, old.Launch.Command):
		return errors.New(`the command after "--" is not a pinned one; pin it with "assay pin"`)
	case pinned:
		c.pin, err = p.existingPin(ctx, c.setup.Lockfile, old)
	case s.Guards.Name.Namespace() == "local":
		return fmt.Errorf(`%s is not pinned, and only you know its command; pin it with "assay pin --unsigned"`,
			s.Guards.Name)
	default:
		c.pin, err = p.fromCatalog(ctx, c.setup.Lockfile, s.Guards, lock.Launch{})
	}
	return err
}

// choosePin tries a pin of this launch, then the catalog, then an unsigned pin.
func (p *Plan) choosePin(ctx context.Context, c *Change, pins []lock.Pin) (err error) {
	t, file := c.translation, c.setup.Lockfile
	name, err := p.nameInCatalog(t)
	isSignedPinOfEntry := func(old lock.Pin) bool {
		return old.Signer != nil &&
			slices.Equal(launchTexts(old.Launch), launchTexts(t.vars.revealPinned(t.launch, old.Launch)))
	}
	if err != nil && !slices.ContainsFunc(pins, isSignedPinOfEntry) {
		return err
	}
	for _, old := range pins {
		// Two entries with the same command may have settings that make the server list different definitions.
		if planned := p.planned(file, old.Name); planned != nil && planned.Starts() &&
			!keyMatchesName(c.Server.Key, old.Name) {
			continue
		}
		covered := !slices.ContainsFunc(t.launch.Env, func(name string) bool {
			return !slices.Contains(old.Launch.Env, name)
		})
		if name == "" && covered && t.adoptPinned(t.launch, old.Launch) {
			c.pin, err = p.existingPin(ctx, file, old)
			return err
		}
	}
	if name != "" {
		return p.chooseRelease(ctx, c, name, pins)
	}
	trust, err := p.Verifier.Trust()
	if err != nil {
		return err
	}
	if !*trust.AllowUnsigned {
		return fmt.Errorf("the catalog has no server with its package or URL, "+
			"and unsigned pins are not allowed here; ask a curator to import it, or name it with --as %.80s=NAME",
			c.Server.Key)
	}
	c.pin = p.newPin(file, manifest.Ref{Name: c.Server.localName(pins)}, t.launch)
	c.pin.Unsigned, c.pin.Follow, c.pin.vars = true, nil, t.vars
	return nil
}

func (p *Plan) nameInCatalog(t *translation) (manifest.Name, error) {
	if name, given := p.Names[t.vars.server.Key]; given {
		return name, nil
	}
	var names, withdrawn []string
	for _, r := range p.catalog {
		if _, ok := t.matchPublished(r.document); ok && r.Withdrawn {
			withdrawn = append(withdrawn, string(r.Name))
		} else if ok {
			names = append(names, string(r.Name))
		}
	}
	names = slices.Compact(names)
	switch {
	case len(names) > 1:
		return "", fmt.Errorf("the catalog has it under several names, such as %s and %s; choose with --as %.80s=NAME",
			names[0], names[1], t.vars.server.Key)
	case len(names)+len(withdrawn) == 0:
		return "", nil
	}
	return manifest.Name(append(names, withdrawn...)[0]), nil
}

// chooseRelease finds a verified release of that name, and rewrites the entry's launch for it.
func (p *Plan) chooseRelease(ctx context.Context, c *Change, name manifest.Name, pins []lock.Pin) (err error) {
	t, file := c.translation, c.setup.Lockfile
	launchOf := func(m *manifest.Manifest) (lock.Launch, bool) {
		if found, ok := t.matchPublished(m.Contents().Server); ok {
			return found.launch, true
		}
		return t.launch, p.Names[c.Server.Key] != ""
	}
	if old, pinned := lock.Lookup(pins, name); pinned {
		if c.pin, err = p.existingPin(ctx, file, old); err != nil {
			return err
		}
		if l, _ := launchOf(c.pin.manifest); !t.adoptPinned(l, c.pin.Launch) && !t.adoptPinned(t.launch, c.pin.Launch) {
			return fmt.Errorf("a lockfile has one pin of %s, and that runs %s; "+
				"make the entry agree with it, or remove the pin with \"assay unpin\"", name, c.pin.Launch)
		}
		if !t.launch.Equal(c.pin.Launch) {
			c.pin.Amend = c.pin.Amend || c.pin.old != nil
			c.pin.Launch, c.pin.old, c.pin.Proposal = t.launch, nil, nil
		}
		return nil
	}
	ref := manifest.Ref{Name: name}
	if p.Exact && p.Registry.URL != "" {
		// The list has only approved releases. If there is none, Resolve reports the reason.
		records, _ := listVersions(ctx, p.Registry, name)
		for _, r := range slices.Backward(records) {
			if found, _ := t.matchPublished(r.document); found.sameVersion {
				ref = r.Ref
			}
		}
	}
	release, err := p.Verifier.Resolve(ctx, ref)
	if err != nil {
		return err
	}
	l, ok := launchOf(release.Manifest())
	if !ok {
		return fmt.Errorf("the catalog lists it as %s, but that signed release does not have its package or URL",
			release.Manifest().Ref())
	}
	t.launch, c.pin = l, p.newPin(file, ref, l)
	c.pin.Ref, c.pin.manifest = release.Manifest().Ref(), release.Manifest()
	return nil
}

// keyMatchesName reports whether an entry's key looks like the name of this pin.
func keyMatchesName(key string, name manifest.Name) bool {
	key, product := strings.ToLower(slug(key)), strings.ToLower(keyFor(name))
	number, found := strings.CutPrefix(product, key+"-")
	return key == product || key == strings.ToLower(slug(string(name))) ||
		found && name.Namespace() == "local" && strings.Trim(number, "0123456789") == ""
}
