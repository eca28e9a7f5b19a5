package curate

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/outbound"
)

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
