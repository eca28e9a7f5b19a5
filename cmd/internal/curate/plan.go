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
	"net/url"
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
	"github.com/assay-mcp/assay/verify/outbound"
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

// follow returns the confirmation for an upstream's current document. It fails unless the document's launch is the
// confirmed one, apart from a new package version.
func (c confirmation) follow(server []byte) (confirmation, error) {
	if sameJSON(c.Document, server) {
		return c, nil
	}
	now, err := parseDocument(server)
	if err != nil {
		return c, fmt.Errorf("the upstream's new document cannot be used: %w", err)
	}
	if order, _ := now.Version.Compare(c.candidate().Version); order < 0 {
		return c, needsImport(now.Ref, "is older than the version that you have")
	}
	moved, ok := c.move(now.Document)
	if !c.Typed {
		derived, err := verify.DeriveLaunch(now.Document, c.Launch)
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

// A confirmation has everything that decides how a server is captured. It has the names of secrets, never their
// values.
type confirmation struct {
	Upstream string `json:"upstream,omitempty"`
	// Launch has an absolute Dir if it is a typed command.
	Launch lock.Launch `json:"launch"`
	// Typed is set if the command or the URL came from the curator, and not from the document.
	Typed bool `json:"typed,omitzero"`
	// ByName is set for a package that was imported by its name. A refresh then follows its registry.
	ByName bool `json:"byName,omitzero"`
	// Lock is set if the package's code is locked.
	Lock     *codelock.Choices `json:"lock,omitzero"`
	Sandbox  Confinement       `json:"sandbox,omitzero"`
	Listing  Listing           `json:"listing,omitzero"`
	Document jsontext.Value    `json:"document"`
}

// A Listing has the options that change what a server lists. They are saved with the launch, because a refresh with
// other options would report changes that did not happen.
type Listing struct {
	Protocol     string          `json:"protocol,omitempty"`
	Capabilities []string        `json:"capabilities,omitempty"`
	Dynamic      []manifest.Kind `json:"dynamic,omitempty"`
}

// describeLock says in a plan what becomes of the server's code.
func (c confirmation) describeLock() string {
	switch {
	case c.Lock == nil:
		return (*manifest.Code)(nil).Summary()
	case len(c.Lock.Scripts) > 0:
		return "will be locked; runs the install scripts of " + strings.Join(c.Lock.Scripts, ", ")
	}
	return "will be locked; runs no install script"
}

// hasUpstreamURL reports whether an upstream chose the address.
func (c confirmation) hasUpstreamURL() bool {
	return c.Upstream != "" && !c.Typed && c.Launch.URL != ""
}

// upstreamRules keep an upstream from directing requests into the curator's own network.
var upstreamRules = outbound.Rules{ProxyMode: outbound.ProxyByName}

// checkUpstreamRemote refuses a URL whose text already shows that it is not public, so that the plan can report it.
// [upstreamRules] check the real address when it is dialled.
func checkUpstreamRemote(text string) error {
	const hint = "if you mean to contact it, import it alone with --url"
	u, err := url.Parse(text)
	if err != nil || u.User != nil {
		return errors.New("its remote is not a URL without credentials")
	}
	if !outbound.IsPublicHost(u.Hostname()) {
		return fmt.Errorf("its remote %.200q is not on a public address; %s", text, hint)
	}
	if _, err := upstreamRules.CheckURL(text); err != nil {
		return fmt.Errorf("its remote %w; %s", err, hint)
	}
	return nil
}

func (c confirmation) check() error {
	if c.hasUpstreamURL() {
		if err := checkUpstreamRemote(c.Launch.URL); err != nil {
			return err
		}
	}
	if err := c.Launch.Check(); err != nil {
		return err
	}
	if c.Launch.RefuseSecrets() != nil {
		return errors.New("the launch seems to contain a secret, which would be saved; " +
			"give -- COMMAND or --url URL with '${VARIABLE}' in its place, in single quotes")
	}
	return nil
}

func (c confirmation) equal(other confirmation) bool {
	a, b := c.Listing, other.Listing
	sameLock := c.Lock == other.Lock || c.Lock != nil && other.Lock != nil && c.Lock.Equal(*other.Lock)
	return c.Upstream == other.Upstream && c.Typed == other.Typed && c.Launch.Equal(other.Launch) &&
		sameJSON(c.Document, other.Document) && c.ByName == other.ByName && sameLock &&
		c.Sandbox.equal(other.Sandbox) &&
		a.Protocol == b.Protocol && slices.Equal(a.Capabilities, b.Capabilities) && slices.Equal(a.Dynamic, b.Dynamic)
}
