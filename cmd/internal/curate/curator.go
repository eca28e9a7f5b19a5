package curate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/source"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Curator captures servers on this machine, and submits them under one key.
type Curator struct {
	// Book comes from [OpenBook].
	Book     *Book
	Registry client.Client
	Key      *signing.Key
	// Capture has the limits of a capture. The options of each server's listing come from the book.
	Capture capture.Options
	Locker  Locker
	// Relock chooses a package's dependencies again although its own version has not changed.
	Relock bool
	// NoSandbox captures every server unconfined. Private has the paths that no confined server may read.
	NoSandbox bool
	Private   []string
	// Notice receives messages about progress and waiting.
	Notice func(string)
	// AllowWithdrawn captures a server although a reviewer has rejected, quarantined or revoked its release.
	AllowWithdrawn bool

	// history has the ledger's entries that this run has read.
	history *History
	// halted is a failure that would affect every later server too. Once it is set, no more servers are started.
	halted error
	// unansweredPushes counts the consecutive pushes that got no answer.
	unansweredPushes int
}

// Import imports the servers whose results are [Planned], which the curator has confirmed. It returns the other
// results unchanged. If it returns an error, nothing was started.
func (c *Curator) Import(ctx context.Context, plan []Result) ([]Result, error) {
	return c.run(ctx, plan, func(r *Result) error {
		name := manifest.Name(r.Name)
		if err := c.resumeSubmission(ctx, name, r); err != nil || c.Book.isImported(name, *r.confirmation) {
			return err
		}
		return c.captureAndSubmit(ctx, *r.confirmation, r)
	})
}

// Refresh captures servers of [Book.Select] again, and submits those that changed.
func (c *Curator) Refresh(ctx context.Context, names []manifest.Name) ([]Result, error) {
	var plan []Result
	for _, name := range names {
		plan = append(plan, Result{Name: string(name), Outcome: Planned})
	}
	return c.run(ctx, plan, func(r *Result) error { return c.refresh(ctx, manifest.Name(r.Name), r) })
}

func (c *Curator) refresh(ctx context.Context, name manifest.Name, r *Result) error {
	if err := c.resumeSubmission(ctx, name, r); err != nil {
		return err
	}
	confirmed := c.Book.Servers[name.Lower()].Confirmed
	var followErr error
	if confirmed.ByName {
		// A package registry removes malware, so nothing is started unless it answers.
		var err error
		if confirmed, err = c.Locker.newest(ctx, confirmed); err != nil {
			return err
		}
	}
	if confirmed.Upstream != "" {
		// An upstream deletes malware, so a server is not started unless the upstream says that it still has it.
		upstream := Upstream{URL: confirmed.Upstream, Timeout: c.Capture.Timeout, Notice: c.Notice}
		latest := upstream.Latest(ctx, name)
		if latest.Err != nil {
			return latest.Err
		}
		// If the new launch cannot be followed, the confirmed one is captured, because clients still use it.
		var next confirmation
		next, followErr = confirmed.follow(latest.Document)
		if !sameJSON(confirmed.Document, latest.Document) {
			if err := c.refuseDeleted(ctx, upstream, confirmed, next, r); err != nil && followErr != nil {
				return fmt.Errorf("%w; also, %w", err, followErr)
			} else if err != nil {
				return err
			}
		}
		confirmed = next
	}
	err := c.captureAndSubmit(ctx, confirmed, r)
	if err != nil && followErr != nil {
		return fmt.Errorf("%w; and the confirmed launch failed: %w", followErr, err)
	}
	return cmp.Or(err, followErr)
}

// refuseDeleted asks the upstream about the confirmed version when that is not its latest one. After an upstream
// deletes its latest version it reports the previous one as the latest, so only this request shows the deletion.
func (c *Curator) refuseDeleted(ctx context.Context, u Upstream, confirmed, next confirmation, r *Result) error {
	old, now := confirmed.candidate(), next.candidate()
	if old.Version == "" {
		return nil
	}
	unmoved := sameJSON(confirmed.Document, next.Document)
	switch err := u.version(ctx, old.Ref).Err; {
	case errors.Is(err, errDeleted) && (unmoved || now.runsAnyOf(old.packages)):
		return fmt.Errorf("not started, because the upstream has deleted %s", old.Ref)
	case errors.Is(err, errDeleted):
		note := fmt.Sprintf("the upstream has deleted %s; its release stays until a reviewer withdraws it", old.Ref)
		r.Notes = append(r.Notes, note)
		c.Notice(note)
	case errors.Is(err, errAbsent) && unmoved:
		return fmt.Errorf("not started, because the upstream has deleted %s, or does not list it", old.Ref)
	case err != nil && !errors.Is(err, errAbsent):
		return fmt.Errorf("not started, because the upstream could not say whether it has deleted %s: %w", old.Ref, err)
	}
	return nil
}

func (c *Curator) run(ctx context.Context, plan []Result, step func(*Result) error) ([]Result, error) {
	if err := c.checkOrigin(ctx); err != nil {
		return nil, err
	}
	var results []Result
	done, total := 0, Count(plan, Planned)
	for _, r := range plan {
		if r.Outcome == Planned {
			done++
			r = c.attempt(ctx, r, fmt.Sprintf("[%d/%d] %s", done, total, r.Name), step)
		}
		results = append(results, r)
	}
	return results, nil
}

func (c *Curator) attempt(ctx context.Context, r Result, place string, step func(*Result) error) Result {
	if err := cmp.Or(context.Cause(ctx), c.halted); err != nil {
		return r.failed(fmt.Errorf("not tried: %w", err))
	}
	c.Notice(place)
	r.Outcome = Unchanged
	err := step(&r)
	if last, ok := c.Book.Servers[manifest.Name(r.Name).Lower()]; ok && (err == nil || r.State != "") {
		r.describe(last)
	}
	if err == nil && r.Outcome == Submitted && r.State != ledger.Pending && r.State != ledger.Approved {
		err = fmt.Errorf("the registry already has this release as %s: %s", r.State, r.Reason)
	}
	if err != nil {
		r = r.failed(err)
	}
	c.Notice(place + ": " + string(r.Outcome))
	return r
}

// checkOrigin refuses a book that was written for another registry.
func (c *Curator) checkOrigin(ctx context.Context) error {
	anchor, err := retryRateLimited(ctx, c.Notice, "the registry",
		func() (ledger.Anchor, error) { return c.Registry.Anchor(ctx) })
	if err != nil {
		return err
	}
	if b := c.Book; b.Origin != anchor.Origin && len(b.Servers)+len(b.Unanswered) > 0 {
		return fmt.Errorf("%s lists what was submitted to the registry %.200q, and this one is %.200q; "+
			"give each a file of its own with --curated", b.path, b.Origin, anchor.Origin)
	}
	c.Book.Origin = anchor.Origin
	return nil
}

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
	next := record{Confirmed: confirmed, Code: contents.Code}
	var unsorted manifest.Digest
	if next.Content, unsorted, err = contentDigest(contents, d.Version, c.Capture.Limits); err != nil {
		return err
	}
	last, known := c.Book.Servers[d.Name.Lower()]
	if known && (last.Content == next.Content || last.Content == unsorted) {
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
	code := client.CodeOf(err)
	switch {
	case err == nil:
		c.Book.Servers[key] = next
		r.Outcome, r.State, r.Reason = Submitted, receipt.State, receipt.Reason
	case slices.Contains(generalRefusals, code):
		c.halted = err
		return err
	case errors.Is(err, errNotSubmitted):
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
	push := model.Push{Manifest: m.Bytes(), Bundle: bundle}
	if err := c.attachArchive(ctx, &push, m); err != nil {
		return model.Receipt{}, err
	}
	receipt, err := retryRateLimited(ctx, c.Notice, "the registry", func() (model.Receipt, error) {
		return c.Registry.Publish(ctx, push)
	})
	c.unansweredPushes++
	if !errors.Is(err, endpoint.ErrUnreachable) {
		c.unansweredPushes = 0
	} else if c.unansweredPushes == maxUnansweredPushes {
		c.halted = err
	}
	return receipt, err
}

// errNotSubmitted means that the registry certainly does not have a release.
var errNotSubmitted = errors.New("not submitted")

// attachArchive adds a locked package's archive and provenance to a push. They are not needed if an earlier run's
// push has arrived, so a package that has since been removed from the mirror does not keep that run from finishing.
func (c *Curator) attachArchive(ctx context.Context, push *model.Push, m *manifest.Manifest) error {
	failure := source.Attach(ctx, c.Locker.Store, push, m.Contents().Code, c.Notice)
	if failure == nil {
		return nil
	}
	switch _, err := c.Registry.Lookup(ctx, m.Ref()); {
	case client.CodeOf(err) == model.NotFound:
		return fmt.Errorf("%w: %w", errNotSubmitted, failure)
	case err != nil:
		return failure
	}
	return nil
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
	if contents.Code, err = c.lockCode(ctx, confirmed); err != nil {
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
	contents.Permissions, _ = confirmed.Sandbox.Signed(confirmed.Launch)
	if !c.NoSandbox && confirmed.Sandbox.Confines(confirmed.Launch, confirmed.isPackage()) {
		target = confirmed.confine(target, append(slices.Clone(c.Private), c.Book.path))
	}
	o := c.Capture
	if confirmed.hasUpstreamURL() {
		o.Transport = upstreamRules
	}
	o.Protocol, o.Capabilities, o.Dynamic = confirmed.Listing.Protocol, confirmed.Listing.Capabilities, contents.Dynamic
	contents.Listing, err = c.Locker.Observe(ctx, contents.Code, target, o)
	return contents, err
}

// lockCode returns the lock for a confirmation, or nil if its code is not to be locked.
func (c *Curator) lockCode(ctx context.Context, confirmed confirmation) (*manifest.Code, error) {
	d, err := parseDocument(confirmed.Document)
	if err != nil || confirmed.Lock == nil {
		return nil, err
	}
	last := c.Book.Servers[d.Name.Lower()]
	if c.Relock || last.Confirmed.Lock == nil || !last.Confirmed.Lock.Equal(*confirmed.Lock) {
		last.Code = nil
	}
	return c.Locker.Lock(ctx, d.Document, confirmed.Launch, *confirmed.Lock, last.Code)
}

// contentDigest covers everything in a capture except serverInfo, which changes with every build. version is the one
// in the document, never a dated one. sorted ignores the order of a schema's sets. A book may hold either digest.
func contentDigest(
	c manifest.Contents, version manifest.Version, limits manifest.Limits,
) (sorted, unsorted manifest.Digest, err error) {
	greetings := c.Greetings
	c.Greetings = nil
	for _, g := range greetings {
		g.ServerInfo = nil
		c.Greetings = append(c.Greetings, g)
	}
	m, err := build(c, cmp.Or(version, noVersion), limits)
	if err != nil {
		return sorted, unsorted, err
	}
	text := fmt.Appendln(nil, m.Contents().Dynamic)
	var lines []string
	for _, part := range m.Parts() {
		text = fmt.Appendln(text, part.Kind, part.Digest)
		lines = append(lines, fmt.Sprint(part.Kind, part.SortedDigest()))
	}
	if c.Code != nil {
		text, lines = fmt.Appendln(text, c.Code.Digest()), append(lines, c.Code.Digest().String())
	}
	slices.Sort(lines)
	return manifest.Sum(fmt.Append(nil, m.Contents().Dynamic, lines)), manifest.Sum(text), nil
}
