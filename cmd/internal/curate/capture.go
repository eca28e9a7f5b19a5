package curate

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

// observe is the one place where a server is started or contacted.
func (c *Curator) observe(ctx context.Context, confirmed confirmation) (manifest.Contents, error) {
	contents := manifest.Contents{Server: []byte(confirmed.Document), Dynamic: confirmed.Listing.Dynamic}
	if err := confirmed.check(); err != nil {
		return contents, err
	}
	if err := c.refuseWithdrawn(ctx, confirmed); err != nil {
		return contents, err
	}
	target, err := confirmed.Launch.Target("")
	if err != nil {
		return contents, err
	}
	if target, err = verify.WithFixedValues(confirmed.Document, confirmed.Launch, target); err != nil {
		return contents, err
	}
	if target.Dir == "" {
		// npx and uvx read settings and packages from their folder, so it is not left to chance.
		target.Dir = c.Book.path + ".work"
		if err := os.MkdirAll(target.Dir, 0o700); err != nil {
			return contents, err
		}
	}
	o := c.Capture
	if confirmed.foreignURL() {
		o.Transport = upstreamRules
	}
	o.Protocol, o.Capabilities, o.Dynamic = confirmed.Listing.Protocol, confirmed.Listing.Capabilities, contents.Dynamic
	contents.Listing, err = verify.Observe(ctx, target, o)
	return contents, err
}

// contentDigest covers all of a capture but serverInfo, which changes with every build.
// The version is the document's own, and never a dated one.
func contentDigest(c manifest.Contents, version manifest.Version, limits manifest.Limits) (manifest.Digest, error) {
	greetings := c.Greetings
	c.Greetings = nil
	for _, g := range greetings {
		g.ServerInfo = nil
		c.Greetings = append(c.Greetings, g)
	}
	m, err := build(c, cmp.Or(version, noVersion), limits)
	if err != nil {
		return manifest.Digest{}, err
	}
	text := fmt.Appendln(nil, m.Contents().Dynamic)
	for _, part := range m.Parts() {
		text = fmt.Appendln(text, part.Kind, part.Digest)
	}
	return manifest.Sum(text), nil
}
