// Package curate imports other people's servers into a registry, and keeps them up to date.
//
// [Book.Plan] derives a launch from each server.json, and starts and contacts nothing. After the curator has confirmed
// the launches, [Curator.Import] captures, signs and submits the servers, and records them in the [Book].
// [Curator.Refresh] runs only launches from the book. [Curator.Resign] signs releases again after a key has leaked.
//
// A package runs confined. A command that the curator has typed has all the rights of that account, unless it is
// given permissions.
package curate

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	// MaxDocumentBytes bounds one server.json.
	MaxDocumentBytes = 1 << 20
	// maxDocumentDepth leaves room for the book around a document.
	maxDocumentDepth = 48
	// noVersion is used for a manifest that is built only to be checked or compared.
	noVersion manifest.Version = "0.0.0"
)

// An Entry is one server.json that was offered for import.
type Entry struct {
	// Label names the entry in a report until its document has given it a name. It is untrusted text.
	Label    string
	Document []byte
	// Upstream is the registry that supplied the document; empty for the curator's own file.
	Upstream string
	// Status is what the upstream reports: active, deprecated or deleted.
	Status string
	// ByName says that the document was written for a package's name, and Examples are the user's arguments for it.
	ByName   bool
	Examples []string
	// Err says why there is no document.
	Err error
}

const (
	statusDeleted    = "deleted"
	statusDeprecated = "deprecated"
)

// A document is the part of a server.json that a plan reads.
type document struct {
	// Ref has no version if the document has none.
	manifest.Ref
	launch.Document
}

// A documentHead has the name and the version of a server.json, before they are checked.
type documentHead struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// parseDocument checks a server.json. If the name could be read, it is returned even with an error.
func parseDocument(data []byte) (d document, err error) {
	if len(data) > MaxDocumentBytes {
		return d, fmt.Errorf("the document is larger than the limit of %d bytes", MaxDocumentBytes)
	}
	if err := strictjson.Check(data, maxDocumentDepth); err != nil {
		return d, err
	}
	var head documentHead
	if json.Unmarshal(data, &head) != nil || head.Name == "" {
		return d, errors.New(`not a server.json: want an object with a "name", ` +
			`in which "name" and "version" are strings`)
	}
	if d.Name, err = manifest.ParseName(head.Name); err != nil {
		return d, err
	}
	if head.Version != "" && !strings.EqualFold(head.Version, "latest") {
		if d.Version, err = manifest.ParseVersion(head.Version); err != nil {
			return d, err
		}
		if err := d.Version.CheckFilled(); err != nil {
			return d, err
		}
	}
	// Find anything that would keep the manifest from being signed before a server is started.
	m, err := build(manifest.Contents{Server: data}, noVersion, manifest.Limits{})
	if err != nil {
		return d, err
	}
	if d.Document, err = launch.Parse(data); err != nil {
		return d, err
	}
	return d, lock.Launch{}.RefuseSecretsIn(m, lock.Environment{})
}

// requestedInputs returns the variables that the document asks for, or the headers if the launch is a URL.
func (d document) requestedInputs(l lock.Launch) (inputs []launch.Input) {
	if l.URL != "" {
		remote, _ := d.FindRemote(l.URL)
		return remote.OpenHeaders()
	}
	for _, p := range d.Packages {
		inputs = append(inputs, p.OpenVariables()...)
	}
	return inputs
}

// declares reports whether the launch is one of the document's remotes, or the command of one of its packages.
func (d document) declares(l lock.Launch) bool {
	if l.URL != "" {
		_, ok := d.FindRemote(l.URL)
		return ok
	}
	_, err := d.Runs(l.Command)
	return err == nil
}

func build(c manifest.Contents, version manifest.Version, limits manifest.Limits) (m *manifest.Manifest, err error) {
	if c.Server, err = manifest.ServerJSON(c.Server, manifest.Ref{Version: version}); err != nil {
		return nil, err
	}
	return manifest.Build(c, limits)
}

// sameJSON ignores spacing and the order of members, which an upstream is free to change.
func sameJSON(a, b jsontext.Value) bool {
	a, b = a.Clone(), b.Clone()
	return a.Canonicalize() == nil && b.Canonicalize() == nil && bytes.Equal(a, b)
}

// maxNamedInputs bounds the note about what a server asks for.
const maxNamedInputs = 10

// A Choice is what the curator gave on the command line.
type Choice struct {
	// Launch has variables and headers and, for one server, perhaps a command or a URL.
	Launch  lock.Launch
	Listing Listing
	// Lock says how to lock a package's code. If it is nil, the code is not locked.
	Lock    *codelock.Choices
	Sandbox Confinement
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
	c := confirmation{
		Upstream: e.Upstream, Document: e.Document, Typed: !choice.Launch.IsZero(), Listing: choice.Listing,
	}
	if e.ByName && choice.Launch.IsZero() {
		c.Typed = len(e.Examples) > 0
		c.Launch, err = e.Launch(choice.Launch.Env)
	} else {
		c.Launch, err = choice.launch(d)
	}
	if c.ByName = e.ByName; CanLock(d.Document, c.Launch) {
		c.Lock = choice.Lock
	}
	c.Sandbox = choice.Sandbox.For(c.Launch)
	if err == nil {
		err = c.check()
	}
	if err != nil {
		return r.failed(err)
	}
	r.Outcome, r.Launch, r.Notes, r.confirmation = Planned, c.Launch, notes(d, c), &c
	r.Code, r.Captured = c.describeLock(), c.Sandbox.describe(c.Launch, c.isPackage())
	permissions, folderNotes := c.describePermissions()
	r.Permissions, r.Advice, r.Notes = permissions, c.confineAdvice(), append(r.Notes, folderNotes...)
	if e.Status == statusDeprecated {
		r.Notes = append(r.Notes, "the upstream marks it as deprecated")
	}
	switch old, known := b.Servers[d.Name.Lower()]; {
	case b.isImported(d.Name, c):
		r.Outcome, r.Notes = Unchanged, nil
		r.describe(old)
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
		bare, err := verify.DeriveLaunch(d.Document, lock.Launch{})
		if err != nil {
			return bare, err
		}
		wanted := d.requestedInputs(bare)
		given.Env = slices.DeleteFunc(slices.Clone(given.Env), func(name string) bool {
			return bare.URL != "" || !slices.ContainsFunc(wanted, func(in launch.Input) bool { return in.Name == name })
		})
		given.Headers = slices.DeleteFunc(slices.Clone(given.Headers), func(h lock.Header) bool {
			isHeader := func(in launch.Input) bool { return strings.EqualFold(in.Name, h.Name) }
			return bare.URL == "" || !slices.ContainsFunc(wanted, isHeader)
		})
	}
	return verify.DeriveLaunch(d.Document, given)
}

func notes(d document, c confirmation) (notes []string) {
	var missing []string
	for _, in := range d.requestedInputs(c.Launch) {
		isHeader := func(h lock.Header) bool { return strings.EqualFold(h.Name, in.Name) }
		given := slices.Contains(c.Launch.Env, in.Name) || slices.ContainsFunc(c.Launch.Headers, isHeader)
		name := fmt.Sprintf("%.80s", in.Name)
		if in.IsRequired() && !given && len(missing) < maxNamedInputs && !slices.Contains(missing, name) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		flag := "--env"
		if c.Launch.URL != "" {
			flag = "--header"
		}
		notes = append(notes, fmt.Sprintf("it asks for %s, and gets only what %s names",
			strings.Join(missing, ", "), flag))
	}
	if !d.declares(c.Launch) && !d.Document.IsZero() {
		notes = append(notes, "the launch is none of the document's packages or remotes, "+
			"so clients may reach another server than the one captured")
	}
	if p, ok := d.Find(c.Launch.Command); ok && p.Registry != launch.OCI {
		if fixed := p.Environ(nil, nil); len(fixed) > 0 {
			notes = append(notes, fmt.Sprintf("its document sets the variables %.200q",
				fixed[:min(len(fixed), maxNamedInputs)]))
		}
	}
	if d.Version == "" {
		notes = append(notes, "it has no version, and gets a dated one")
	}
	return notes
}
