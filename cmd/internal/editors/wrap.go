package editors

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// Wrap plans to guard each server of a file, and starts none of them. A problem with one entry is recorded in its
// [Change]. A returned error is about the file, the lockfile or the registry.
func (p *Plan) Wrap(ctx context.Context, f *File, setup Setup) error {
	changes := translateAll(f, setup)
	if len(changes) == 0 {
		return nil
	}
	pins, err := p.lockfiles.read(setup.Lockfile)
	if err != nil {
		return err
	}
	if err := p.findInCatalog(ctx, changes); err != nil {
		return err
	}
	p.verifyAhead(ctx, changes, pins)
	for _, c := range changes {
		if c.Err == nil && c.translation == nil {
			c.Err = p.keepGuarded(ctx, c, pins)
		} else if c.Err == nil {
			c.Err = p.choosePin(ctx, c, pins)
		}
		if c.Err == nil {
			_, c.Err = Argv(c.pin.Ref.Name)
		}
		p.addChange(c)
	}
	return nil
}

// translateAll returns a change for each entry that its editor starts. An unguarded entry gets its translation.
func translateAll(f *File, setup Setup) (changes []*Change) {
	for _, s := range f.Servers {
		if s.Disabled || s.isExtension() {
			continue
		}
		c := &Change{Server: s, setup: setup, release: s.Guards, Err: s.refuseReservedVariables(setup.Lockfile)}
		changes = append(changes, c)
		if c.Err != nil || s.Guards.Name != "" {
			continue
		}
		if c.translation, c.Err = s.translate(filepath.Dir(setup.Lockfile)); c.Err == nil {
			c.Was, c.Notes = c.translation.launch, c.translation.notes
		}
	}
	return changes
}

// findInCatalog sets the release of each translated entry that runs a server of the catalog. It fails if the catalog
// cannot be read, because a withdrawn server would then look like an unknown one, and get an unsigned pin.
func (p *Plan) findInCatalog(ctx context.Context, changes []*Change) error {
	for _, c := range changes {
		if c.Err != nil || c.translation == nil {
			continue
		}
		if err := p.readCatalog(ctx); err != nil {
			return err
		}
		name, err := p.nameInCatalog(c.translation)
		pins := p.lockfiles[c.setup.Lockfile]
		if _, pinned := pins.lookup(name); name != "" && !pinned && p.Exact {
			c.release.Version = p.versionOfEntry(ctx, name, c.translation)
		}
		c.release.Name = name
		// A signed pin of the same launch says which of several names is meant.
		if err != nil && !c.translation.hasSignedPin(pins) {
			c.Err = err
		}
	}
	return nil
}

func (p *Plan) readCatalog(ctx context.Context) (err error) {
	if p.catalog != nil {
		return nil
	}
	var records []client.Record
	if p.Registry.URL != "" {
		if records, err = p.Registry.Catalog(ctx); err != nil {
			return err
		}
	}
	p.catalog = newCatalogIndex(records)
	return nil
}

func (t *translation) hasSignedPin(pins *pinSet) bool {
	_, found := pins.find(t.vars.server.Key, t.launch, func(old lock.Pin) bool {
		return old.Signer != nil &&
			slices.Equal(launchTexts(old.Launch), launchTexts(t.vars.revealPinned(t.launch, old.Launch)))
	})
	return found
}

// versionOfEntry returns the newest approved release that has the entry's version of its package, or "".
func (p *Plan) versionOfEntry(ctx context.Context, name manifest.Name, t *translation) manifest.Version {
	if p.Registry.URL == "" {
		return ""
	}
	// If the list cannot be read, resolving the name reports the reason.
	records, _ := p.Registry.Versions(ctx, name)
	for _, r := range records {
		if found, _ := t.matchPublished(r.Document); found.sameVersion {
			return r.Version
		}
	}
	return ""
}

// verifyAhead verifies, in one step, the pins and releases that the changes are likely to use.
func (p *Plan) verifyAhead(ctx context.Context, changes []*Change, pins *pinSet) {
	var refs []manifest.Ref
	var existing []lock.Pin
	for _, c := range changes {
		name := c.release.Name
		old, pinned := pins.lookup(name)
		if name == "" {
			old, pinned = pins.named(c.Server.Key)
		}
		switch {
		case c.Err != nil || pinned && p.planned(c.setup.Lockfile, old.Name) != nil:
		case pinned:
			existing = append(existing, old)
		case name != "" && name.Namespace() != "local":
			refs = append(refs, c.release)
		}
	}
	p.verifyAll(ctx, refs, existing)
}

// keepGuarded finds or makes the pin of an entry that has a guard already.
func (p *Plan) keepGuarded(ctx context.Context, c *Change, pins *pinSet) (err error) {
	s := c.Server
	old, pinned := pins.lookup(s.Guards.Name)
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
func (p *Plan) choosePin(ctx context.Context, c *Change, pins *pinSet) (err error) {
	t, file := c.translation, c.setup.Lockfile
	if c.release.Name != "" {
		return p.chooseRelease(ctx, c, pins)
	}
	adopts := func(old lock.Pin) bool {
		// With other values for its arguments, an unsigned server may list other definitions.
		isOpen := old.Signer == nil && len(lock.Launch{Command: old.Launch.Command}.Variables()) > 0
		covered := all(t.launch.Env, func(name string) bool { return slices.Contains(old.Launch.Env, name) })
		return (!isOpen || keyMatchesName(c.Server.Key, old.Name)) && covered && t.adoptPinned(t.launch, old.Launch)
	}
	if old, found := pins.find(c.Server.Key, t.launch, adopts); found {
		c.pin, err = p.existingPin(ctx, file, old)
		return err
	}
	trust, err := p.Verifier.Trust()
	if err != nil {
		return err
	}
	if !*trust.AllowUnsigned {
		return fmt.Errorf("the catalog has no server with its package or URL, and unsigned pins are not allowed here; "+
			"name it with --as %.80s=NAME, or ask a curator to import it: assay request %s --reason 'I use it in %s'",
			c.Server.Key, diff.ShellWord(t.requestName()), c.Server.Editor)
	}
	c.pin = p.newPin(file, manifest.Ref{Name: pins.unusedName(c.Server.Key)}, t.launch)
	c.pin.IsNew, c.pin.Unsigned, c.pin.Follow, c.pin.vars = true, true, nil, t.vars
	return nil
}

// requestName returns what a curator needs to find the entry's server: its package, its host, or else its key.
func (t *translation) requestName() string {
	name := t.vars.server.Key
	if c, ok := launch.ParseCommand(t.launch.Command); ok && !strings.Contains(c.Spec, "${") {
		name = c.Spec
	} else if address, err := url.Parse(t.launch.URL); err == nil && address.Host != "" {
		name = address.Host
	}
	return fmt.Sprintf("%.200s", strings.TrimLeft(name, "-"))
}

func (p *Plan) nameInCatalog(t *translation) (manifest.Name, error) {
	if name, given := p.Names[t.vars.server.Key]; given {
		return name, nil
	}
	var names, withdrawn []string
	for _, r := range p.catalog.candidates(t) {
		if _, ok := t.matchPublished(r.Document); ok && r.Withdrawn {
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

// chooseRelease finds the verified release of a server in the catalog, and rewrites the entry's launch for it.
func (p *Plan) chooseRelease(ctx context.Context, c *Change, pins *pinSet) (err error) {
	t, file, name := c.translation, c.setup.Lockfile, c.release.Name
	launchOf := func(m *manifest.Manifest) (lock.Launch, bool) {
		if found, ok := t.matchPublished(m.Contents().Server); ok {
			return found.launch, true
		}
		return t.launch, p.Names[c.Server.Key] != ""
	}
	if old, pinned := pins.lookup(name); pinned {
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
	release, err := p.resolve(ctx, c.release)
	if err != nil {
		return err
	}
	l, ok := launchOf(release.Manifest())
	if !ok {
		return fmt.Errorf("the catalog lists it as %s, but that signed release does not have its package or URL",
			release.Manifest().Ref())
	}
	t.launch, c.pin = l, p.newPin(file, c.release, l)
	c.pin.IsNew, c.pin.Resolved, c.pin.Ref, c.pin.manifest = true, release, release.Manifest().Ref(), release.Manifest()
	return nil
}
