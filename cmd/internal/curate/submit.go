package curate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
)

// maxUnansweredPushes is how many consecutive pushes may go unanswered before a run gives up.
const maxUnansweredPushes = 3

// generalRefusals are refusals that are not about one release, so the next release would get them too.
var generalRefusals = []model.Code{
	model.Unauthenticated, model.UnknownPublisher, model.UnreviewedPublisher, model.BlockedPublisher,
	model.RetiredKey, model.QueueFull,
}

// captureAndSubmit captures a server, and submits it if it differs from its last release.
func (c *Curator) captureAndSubmit(ctx context.Context, confirmed confirmation, r *Result) error {
	d, err := parseDocument(confirmed.Document)
	if err != nil {
		return err
	}
	contents, err := c.captureServer(ctx, confirmed)
	if err != nil {
		return err
	}
	next := record{Confirmed: confirmed}
	if next.Content, err = contentDigest(contents, d.Version, c.Capture.Limits); err != nil {
		return err
	}
	last, known := c.Book.Servers[d.Name.Lower()]
	if known && last.Content == next.Content {
		if last.Confirmed.equal(confirmed) {
			return nil
		}
		next.Release = last.Release
		c.Book.Servers[d.Name.Lower()] = next
		return c.save()
	}
	version := d.Version
	if version == "" || known && version == last.Confirmed.candidate().Version {
		version = datedVersion(d.Version, last.Release.Version, time.Now())
	}
	return c.submit(ctx, next, contents, version, r)
}

func (c *Curator) submit(ctx context.Context, next record, doc manifest.Contents, v manifest.Version, r *Result) error {
	m, err := build(doc, v, c.Capture.Limits)
	if err != nil {
		return err
	}
	if err := next.Confirmed.Launch.RefuseSecretsIn(m, lock.Environment{}); err != nil {
		return err
	}
	// Write before pushing. After a crash or a lost answer, the next run pushes the same bytes, which does no harm if
	// they had arrived. A new capture might differ, and become a second release.
	next.Release = ledger.Release{Ref: m.Ref(), Digest: m.Digest()}
	c.Book.recordSigned(next.Release)
	c.Book.Unanswered[m.Ref().Name.Lower()] = unanswered{next, m.Bytes()}
	if err := c.save(); err != nil {
		return err
	}
	return c.deliver(ctx, next, m, r)
}

// resumeSubmission finishes a submission that an earlier run began.
func (c *Curator) resumeSubmission(ctx context.Context, name manifest.Name, r *Result) error {
	u, open := c.Book.Unanswered[name.Lower()]
	if !open {
		return nil
	}
	m, err := manifest.Parse(u.Manifest, c.Capture.Limits)
	if err != nil {
		return err
	}
	return c.deliver(ctx, u.Record, m, r)
}

// deliver pushes an unanswered release, and records the answer if it gets one.
func (c *Curator) deliver(ctx context.Context, next record, m *manifest.Manifest, r *Result) error {
	key, own := m.Ref().Name.Lower(), next.Confirmed.candidate().Version
	receipt, err := c.push(ctx, m)
	code := model.Code(codeOf(err))
	switch {
	case err == nil:
		c.Book.Servers[key] = next
		r.Outcome, r.State, r.Reason = Submitted, receipt.State, receipt.Reason
	case slices.Contains(generalRefusals, code):
		c.halted = err
		return err
	case code == "" || code == model.Corrupt || errors.Is(err, endpoint.ErrUnreachable):
		return err
	case code == model.Conflict && m.Ref().Version == own:
		return c.submit(ctx, next, m.Contents(), datedVersion(own, c.Book.Servers[key].Release.Version, time.Now()), r)
	}
	delete(c.Book.Unanswered, key)
	return cmp.Or(c.save(), err)
}

func (c *Curator) push(ctx context.Context, m *manifest.Manifest) (model.Receipt, error) {
	bundle, err := c.Key.Sign(m.Bytes())
	if err != nil {
		return model.Receipt{}, err
	}
	receipt, err := retryRateLimited(ctx, c.Notice, "the registry", func() (model.Receipt, error) {
		return c.Registry.Publish(ctx, model.Push{Manifest: m.Bytes(), Bundle: bundle})
	})
	c.unansweredPushes++
	if !errors.Is(err, endpoint.ErrUnreachable) {
		c.unansweredPushes = 0
	} else if c.unansweredPushes == maxUnansweredPushes {
		c.halted = err
	}
	return receipt, err
}

// save halts the run if it fails, since the book in memory is then ahead of its file.
func (c *Curator) save() error {
	err := c.Book.save()
	c.halted = cmp.Or(c.halted, err)
	return err
}

// captureServer captures a server. It is the only place in this package where one is started or contacted.
func (c *Curator) captureServer(ctx context.Context, confirmed confirmation) (manifest.Contents, error) {
	contents := manifest.Contents{Server: []byte(confirmed.Document), Dynamic: confirmed.Listing.Dynamic}
	if err := confirmed.check(); err != nil {
		return contents, err
	}
	if err := c.refuseWithdrawn(ctx, confirmed); err != nil {
		return contents, err
	}
	target, err := confirmed.Launch.TargetIn(lock.Environment{}, "")
	if err != nil {
		return contents, err
	}
	if target, err = verify.WithFixedValues(confirmed.Document, confirmed.Launch, target); err != nil {
		return contents, err
	}
	if target.Dir == "" {
		// npx and uvx read settings and packages from their working folder, so they get a folder of their own.
		target.Dir = c.Book.path + ".work"
		if err := os.MkdirAll(target.Dir, 0o700); err != nil {
			return contents, err
		}
	}
	o := c.Capture
	if confirmed.hasUpstreamURL() {
		o.Transport = upstreamRules
	}
	o.Protocol, o.Capabilities, o.Dynamic = confirmed.Listing.Protocol, confirmed.Listing.Capabilities, contents.Dynamic
	contents.Listing, err = verify.Observe(ctx, target, o)
	return contents, err
}

// contentDigest covers everything in a capture except serverInfo, which changes with every build. version is the one
// in the document, never a dated one.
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

var datedForm = regexp.MustCompile(`^(.*[-.])(\d{14})$`)

// datedVersion returns a semantic version above base, the version in the document, and below the author's next
// version: 1.4.1-20260302091500 for 1.4.0. If last was dated from the same base, the result is above that too,
// whatever the clock says.
func datedVersion(base, last manifest.Version, now time.Time) manifest.Version {
	stamp, _ := strconv.ParseInt(now.UTC().Format("20060102150405"), 10, 64)
	prefix, ordered := prefixAbove(base)
	match := datedForm.FindStringSubmatch(string(last))
	if match != nil && canonical(last) != "" && (!ordered || match[1] == prefix) {
		earlier, _ := strconv.ParseInt(match[2], 10, 64)
		prefix, stamp = match[1], max(stamp, earlier+1)
	} else if !ordered {
		prefix, _ = prefixAbove(last)
	}
	return manifest.Version(prefix + strconv.FormatInt(stamp, 10))
}

// prefixAbove returns the part of a dated version before the date. It returns false if v is not a semantic version.
func prefixAbove(v manifest.Version) (string, bool) {
	text := canonical(v)
	switch {
	case text == "":
		return "0.0.0-", false
	case strings.Contains(text, "-"):
		return text + ".", true
	}
	dot := strings.LastIndex(text, ".")
	patch, _ := new(big.Int).SetString(text[dot+1:], 10)
	return fmt.Sprintf("%s.%s-", text[:dot], patch.Add(patch, big.NewInt(1))), true
}

func canonical(v manifest.Version) string {
	return strings.TrimPrefix(semver.Canonical("v"+strings.TrimPrefix(string(v), "v")), "v")
}
