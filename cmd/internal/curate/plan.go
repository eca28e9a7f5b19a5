package curate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// maxNamedInputs bounds the note about what a server asks for.
const maxNamedInputs = 10

// A Choice is what the curator typed.
type Choice struct {
	// Launch has variables and headers and, for one server, perhaps a command or a URL.
	Launch  lock.Launch
	Listing Listing
	// Bulk gives each variable and header only to the servers whose documents ask for it.
	Bulk bool
}

// Plan says what an import would do with each entry.
func (b *Book) Plan(entries []Entry, choice Choice) []Result {
	results := make([]Result, len(entries))
	seen := map[string]bool{}
	for i, e := range entries {
		r := b.plan(e, choice)
		if key := strings.ToLower(r.Name); r.confirmation != nil {
			if seen[key] {
				r = Result{Name: r.Name}.failed(errors.New("an earlier entry has the same name"))
			}
			seen[key] = true
		}
		results[i] = r
	}
	return results
}

func (b *Book) plan(e Entry, choice Choice) Result {
	r := Result{Name: e.Label}
	if e.Err != nil {
		return r.failed(e.Err)
	}
	if e.Status == statusDeleted {
		r.Outcome, r.Reason = Skipped, errDeleted.Error()
		return r
	}
	d, err := parseDocument(e.Document)
	if d.Name != "" {
		r.Name, r.Version = string(d.Name), d.Version
	}
	if err != nil {
		return r.failed(err)
	}
	c := confirmation{Upstream: e.Upstream, Document: e.Document, Typed: !choice.Launch.IsZero(), Listing: choice.Listing}
	if c.Launch, err = choice.launch(d); err == nil {
		err = c.check()
	}
	if err != nil {
		return r.failed(err)
	}
	r.Outcome, r.Launch, r.Notes, r.confirmation = Planned, c.Launch, notes(d, c), &c
	if e.Status == statusDeprecated {
		r.Notes = append(r.Notes, "the upstream marks it as deprecated")
	}
	switch old, known := b.Servers[d.Name.Lower()]; {
	case b.holds(d.Name, c):
		r.Outcome, r.Version, r.Digest, r.Notes = Unchanged, old.Release.Version, old.Release.Digest, nil
	case known && !old.Confirmed.Launch.Equal(c.Launch):
		r.Notes = append(r.Notes, "this replaces the launch "+old.Confirmed.Launch.String())
	}
	return r
}

func (choice Choice) launch(d document) (lock.Launch, error) {
	given := choice.Launch
	if !given.IsZero() {
		return given, nil
	}
	if choice.Bulk {
		bare, err := verify.DeriveLaunch(d.Document, nil, nil)
		if err != nil {
			return bare, err
		}
		wanted := d.wants(bare)
		given.Env = slices.DeleteFunc(slices.Clone(given.Env), func(name string) bool {
			return bare.URL != "" || !slices.ContainsFunc(wanted, func(in launch.Input) bool { return in.Name == name })
		})
		given.Headers = slices.DeleteFunc(slices.Clone(given.Headers), func(h lock.Header) bool {
			return bare.URL == "" || !slices.ContainsFunc(wanted, func(in launch.Input) bool { return strings.EqualFold(in.Name, h.Name) })
		})
	}
	return verify.DeriveLaunch(d.Document, given.Env, given.Headers)
}

func notes(d document, c confirmation) (notes []string) {
	var missing []string
	for _, in := range d.wants(c.Launch) {
		given := slices.Contains(c.Launch.Env, in.Name) ||
			slices.ContainsFunc(c.Launch.Headers, func(h lock.Header) bool { return strings.EqualFold(h.Name, in.Name) })
		if name := fmt.Sprintf("%.80s", in.Name); in.IsRequired() && !given && len(missing) < maxNamedInputs && !slices.Contains(missing, name) {
			missing = append(missing, name)
		}
	}
	if flag := "--env"; len(missing) > 0 {
		if c.Launch.URL != "" {
			flag = "--header"
		}
		notes = append(notes, fmt.Sprintf("it asks for %s, and gets only what %s names", strings.Join(missing, ", "), flag))
	}
	if !d.declares(c.Launch) && !d.Document.IsZero() {
		notes = append(notes, "the launch is none of the document's packages or remotes, so clients may reach another server than the one captured")
	}
	if p, ok := d.Find(c.Launch.Command); ok && p.Registry != launch.OCI {
		if fixed := p.Environ(nil, nil); len(fixed) > 0 {
			notes = append(notes, fmt.Sprintf("its document sets the variables %.200q", fixed[:min(len(fixed), maxNamedInputs)]))
		}
	}
	if d.Version == "" {
		notes = append(notes, "it has no version, and gets a dated one")
	}
	return notes
}

// follow returns the confirmation for an upstream's present document. It fails unless the launch
// is the confirmed one, moved to the new version of its package.
func (c confirmation) follow(server []byte) (confirmation, error) {
	if sameJSON(c.Document, server) {
		return c, nil
	}
	now, err := parseDocument(server)
	if err != nil {
		return c, fmt.Errorf("the upstream's new document cannot be taken: %w", err)
	}
	if order, _ := now.Version.Compare(c.ref().Version); order < 0 {
		return c, needsImport(now.Ref, "is older than the version that you have")
	}
	moved, ok := c.move(now.Document)
	if !c.Typed {
		derived, err := verify.DeriveLaunch(now.Document, c.Launch.Env, c.Launch.Headers)
		if err == nil && (!ok || !derived.Equal(moved)) {
			return c, needsImport(now.Ref, "has a launch that you have not confirmed: "+derived.String())
		}
		ok = ok && err == nil
	}
	if !ok {
		return c, needsImport(now.Ref, "does not have the launch that you confirmed")
	}
	c.Document, c.Launch = server, moved
	return c, nil
}

// move returns the confirmed launch for a later document: the same URL, or the same command at the new version of
// its package. It returns false if the later document fixes anything else, since the curator has not seen that.
func (c confirmation) move(later launch.Document) (lock.Launch, bool) {
	l := c.Launch
	earlier, err := launch.Parse(c.Document)
	if err != nil {
		return l, false
	}
	if l.URL != "" {
		_, was := earlier.FindRemote(l.URL)
		_, is := later.FindRemote(l.URL)
		return l, was && is
	}
	_, was := earlier.Find(l.Command)
	move, err := launch.MoveCommand(earlier, later, l.Command)
	l.Command = move.Command
	return l, was && err == nil && !move.Adds && !move.Drops
}

func needsImport(ref manifest.Ref, why string) error {
	return fmt.Errorf(`the upstream's %s %s; "assay import" it again to follow`, ref, why)
}
