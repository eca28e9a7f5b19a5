package curate

import (
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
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

func (c confirmation) check() error {
	if c.foreignURL() {
		if err := checkPublicURL(c.Launch.URL); err != nil {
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
