package curate

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/outbound"
)

// A confirmation is all that decides how a server is captured. It names secrets and holds none.
type confirmation struct {
	Upstream string `json:"upstream,omitempty"`
	// Launch has an absolute Dir if it is a typed command.
	Launch lock.Launch `json:"launch"`
	// Typed is set if the curator gave the command or the URL, and the document did not.
	Typed    bool           `json:"typed,omitzero"`
	Listing  Listing        `json:"listing,omitzero"`
	Document jsontext.Value `json:"document"`
}

// A Listing has the options that change what a server lists. They are kept with the launch,
// since a schedule with other settings would report changes that are none.
type Listing struct {
	Protocol     string          `json:"protocol,omitempty"`
	Capabilities []string        `json:"capabilities,omitempty"`
	Dynamic      []manifest.Kind `json:"dynamic,omitempty"`
}

// ref returns the document's own name and version. The document was checked when it came in.
func (c confirmation) ref() manifest.Ref {
	d, _ := parseDocument(c.Document)
	return d.Ref
}

// foreignURL reports whether an upstream chose the address.
func (c confirmation) foreignURL() bool { return c.Upstream != "" && !c.Typed && c.Launch.URL != "" }

// upstreamRules keep an upstream from aiming the curator at the curator's own network.
var upstreamRules = outbound.Rules{ProxyMode: outbound.ProxyByName}

// checkUpstreamRemote refuses, when the plan is made, what the text of a URL already shows.
// [upstreamRules] check the address when it is dialled.
func checkUpstreamRemote(text string) error {
	const hint = "if you mean to contact it, import it alone with --url"
	u, err := url.Parse(text)
	if err != nil || u.User != nil {
		return errors.New("its remote is not a URL without credentials")
	}
	// A name without a dot is looked up on the local network.
	host, _ := outbound.NormalHost(u.Hostname())
	if !strings.ContainsAny(host, ".:") || outbound.IsPrivateHost(host) {
		return fmt.Errorf("its remote %.200q is not on a public address; %s", text, hint)
	}
	if _, err := upstreamRules.CheckURL(text); err != nil {
		return fmt.Errorf("its remote %w; %s", err, hint)
	}
	return nil
}

func (c confirmation) check() error {
	if c.foreignURL() {
		if err := checkUpstreamRemote(c.Launch.URL); err != nil {
			return err
		}
	}
	if err := c.Launch.Check(); err != nil {
		return err
	}
	if c.Launch.RefuseSecrets() != nil {
		return errors.New("the launch seems to spell out a secret, which would be written down; give -- COMMAND or --url URL with '${VARIABLE}' in its place, in single quotes")
	}
	return nil
}

func (c confirmation) equal(other confirmation) bool {
	a, b := c.Listing, other.Listing
	return c.Upstream == other.Upstream && c.Typed == other.Typed && c.Launch.Equal(other.Launch) && sameJSON(c.Document, other.Document) &&
		a.Protocol == b.Protocol && slices.Equal(a.Capabilities, b.Capabilities) && slices.Equal(a.Dynamic, b.Dynamic)
}
