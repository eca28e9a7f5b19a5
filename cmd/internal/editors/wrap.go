package editors

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// Wrap plans to guard each server of a file, and starts none of them. A problem with one entry is recorded in its
// [Change]. A returned error is about the file, the lockfile or the registry.
func (p *Plan) Wrap(ctx context.Context, f *File, setup Setup) error {
	for _, s := range f.Servers {
		if s.Disabled || s.isExtension() {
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
	name, err := p.nameInCatalog(t)
	isSignedPinOfEntry := func(old lock.Pin) bool {
		return old.Signer != nil &&
			slices.Equal(launchTexts(old.Launch), launchTexts(t.vars.revealPinned(t.launch, old.Launch)))
	}
	if err != nil {
		if _, pinned := pins.find(c.Server.Key, t.launch, isSignedPinOfEntry); !pinned {
			return err
		}
	}
	adopts := func(old lock.Pin) bool {
		covered := all(t.launch.Env, func(name string) bool { return slices.Contains(old.Launch.Env, name) })
		return covered && t.adoptPinned(t.launch, old.Launch)
	}
	if name != "" {
		return p.chooseRelease(ctx, c, name, pins)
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
	c.pin = p.newPin(file, manifest.Ref{Name: c.Server.localName(pins)}, t.launch)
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
func (p *Plan) chooseRelease(ctx context.Context, c *Change, name manifest.Name, pins *pinSet) (err error) {
	t, file := c.translation, c.setup.Lockfile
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
	ref := manifest.Ref{Name: name}
	if p.Exact && p.Registry.URL != "" {
		// The list has only approved releases. If there is none, Resolve reports the reason.
		records, _ := listRecords(ctx, p.Registry, "/servers/"+url.PathEscape(string(name))+"/versions", url.Values{})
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
	c.pin.IsNew, c.pin.Ref, c.pin.manifest = true, release.Manifest().Ref(), release.Manifest()
	return nil
}

const (
	maxPages     = 10000
	maxPageBytes = 32 << 20
)

// A Record is a release in a registry's /v0.1 list. It is not signed, so it only suggests a name to verify.
type Record struct {
	manifest.Ref
	Withdrawn bool
	document  jsontext.Value
}

// Catalog returns the latest release of every server, including withdrawn ones.
func Catalog(ctx context.Context, at endpoint.Endpoint) ([]Record, error) {
	query := url.Values{"version": {"latest"}, "include_deleted": {"true"}, "limit": {"100"}}
	return listRecords(ctx, at, "/servers", query)
}

type page struct {
	Servers []struct {
		Server jsontext.Value `json:"server"`
		Meta   struct {
			Official struct {
				Status string `json:"status"`
			} `json:"io.modelcontextprotocol.registry/official"`
		} `json:"_meta"`
	} `json:"servers"`
	Metadata *struct {
		Next string `json:"nextCursor"`
	} `json:"metadata"`
}

func listRecords(ctx context.Context, at endpoint.Endpoint, path string, query url.Values) ([]Record, error) {
	at.Prefix, at.MaxBytes = "/v0.1", maxPageBytes
	var records []Record
	for range maxPages {
		p, err := endpoint.Get[page](ctx, at, path, query)
		if err != nil {
			return nil, err
		}
		if p.Metadata == nil {
			return nil, fmt.Errorf("%w at %s: the answer is not a list of servers", endpoint.ErrUnreachable, at.URL)
		}
		for _, s := range p.Servers {
			r := Record{Withdrawn: s.Meta.Official.Status == "deleted", document: s.Server}
			if err := json.Unmarshal(s.Server, &r.Ref); err != nil || r.Name == "" {
				return nil, fmt.Errorf("%w at %s: it lists a server without a valid name and version",
					endpoint.ErrUnreachable, at.URL)
			}
			records = append(records, r)
		}
		if p.Metadata.Next == "" {
			return records, nil
		}
		query.Set("cursor", p.Metadata.Next)
	}
	return nil, fmt.Errorf("%w at %s: its list goes on past the limit of %d pages",
		endpoint.ErrUnreachable, at.URL, maxPages)
}

// A match is an entry's launch, rewritten for the package version of one release.
type match struct {
	launch lock.Launch
	// sameVersion is set if the entry already named that version of the package.
	sameVersion bool
}

// match reports whether the entry runs one of a server.json's packages, in any version, or reaches one of its remotes.
func (t *translation) match(document []byte) (match, bool) {
	d, err := launch.Parse(document)
	if err != nil {
		return match{}, false
	}
	l := t.launch
	if l.URL == "" {
		return matchCommand(d, l)
	}
	for _, r := range d.Remotes {
		// A URL that the catalog publishes is not a secret.
		if strings.TrimSuffix(t.vars.server.url(), "/") == strings.TrimSuffix(r.URL, "/") {
			l.URL = r.URL
		}
	}
	return match{launch: l}, d.IdentifiesURL(l.URL)
}

func matchCommand(d launch.Document, l lock.Launch) (match, bool) {
	c, ok := launch.ParseCommand(l.Command)
	if !ok {
		return match{}, false
	}
	p, sameVersion, ok := d.Match(c)
	if !ok {
		return match{}, false
	}
	// Without a guard, a server finds these in the editor's environment, unless it runs in a container.
	if p.Registry != launch.OCI {
		l.Env = slices.Clone(l.Env)
		for _, variable := range p.OpenVariables() {
			l.Env = append(l.Env, variable.Name)
		}
	}
	l.Env = slices.Compact(slices.Sorted(slices.Values(l.Env)))
	start, err := p.Start(l.Env)
	if err == nil && c.IsPlain() && all(l.Env, c.Passes) {
		l.Command = slices.Concat(start, c.Arguments)
		return match{l, sameVersion}, true
	}
	// The entry keeps its own options. Pinning reports any that the document does not declare.
	c.Spec, err = p.Spec()
	l.Command = c.Words()
	return match{l, sameVersion}, err == nil
}

// launchTexts returns every text of a launch that may hold a placeholder.
func launchTexts(l lock.Launch) []string {
	all := append(slices.Clone(l.Command), l.URL, l.Dir)
	byName := func(a, b lock.Header) int { return strings.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) }
	for _, h := range slices.SortedFunc(slices.Values(l.Headers), byName) {
		all = append(all, strings.ToLower(h.Name), h.Value)
	}
	return all
}

// adopt switches to a pin's launch if it differs from l only in the names of its placeholders and in the variables
// that it passes on. This lets entries in different editors share one pin.
func (t *translation) adopt(l, pinned lock.Launch) bool {
	ours, theirs, placeholder := launchTexts(l), launchTexts(pinned), bracedReference()
	if !slices.EqualFunc(ours, theirs, func(a, b string) bool {
		return placeholder.ReplaceAllString(a, "\x00") == placeholder.ReplaceAllString(b, "\x00")
	}) {
		return false
	}
	values := map[string]string{}
	from := placeholder.FindAllString(strings.Join(ours, "\x00"), -1)
	for i, to := range placeholder.FindAllString(strings.Join(theirs, "\x00"), -1) {
		name := strings.Trim(to, "${}")
		value, ok := t.vars.env[strings.Trim(from[i], "${}")]
		if !ok && to == from[i] {
			continue
		}
		// The lockfile chooses the name, so the name must not be a reserved one.
		old, twice := values[name]
		if !t.vars.canSet(name, value) || twice && old != value || to != from[i] && isReservedVariable(name) {
			return false
		}
		values[name] = value
	}
	for name, value := range values {
		t.vars.add(name, value)
	}
	t.launch = pinned
	t.launch.Env = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.Env, pinned.Env))))
	t.findOptional()
	return true
}

// matchPublished is like [translation.match], but first restores the values that the server.json publishes, such as a
// fixed argument.
func (t *translation) matchPublished(document []byte) (match, bool) {
	text, revealed := string(document), *t
	revealed.launch = t.vars.reveal(t.launch, func(value string) bool {
		quoted, err := json.Marshal(value)
		return err == nil && strings.Contains(text, string(quoted)) ||
			strings.Contains(text, "/"+value+"/") || strings.Contains(text, "/"+value+`"`)
	})
	return revealed.match(document)
}

// adoptPinned is [translation.adopt] for a pin that may spell out values which the translation hides.
func (t *translation) adoptPinned(l, pinned lock.Launch) bool {
	return t.adopt(l, pinned) || t.adopt(t.vars.revealPinned(l, pinned), pinned)
}
