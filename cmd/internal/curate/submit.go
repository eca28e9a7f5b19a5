package curate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/lock"
)

// maxSilences is how many pushes in a row may go unanswered before a run gives up.
const maxSilences = 3

// standingRefusals say nothing of the release, and the next one would meet them too.
var standingRefusals = []model.Code{
	model.Unauthenticated, model.UnknownPublisher, model.UnreviewedPublisher, model.BlockedPublisher,
	model.RetiredKey, model.QueueFull,
}

// take captures a server, and submits it if it differs from its last release.
func (c *Curator) take(ctx context.Context, confirmed confirmation, r *Result) error {
	d, err := parseDocument(confirmed.Document)
	if err != nil {
		return err
	}
	contents, err := c.observe(ctx, confirmed)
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
	if version == "" || known && version == last.Confirmed.ref().Version {
		version = datedVersion(d.Version, last.Release.Version, time.Now())
	}
	return c.submit(ctx, next, contents, version, r)
}

func (c *Curator) submit(ctx context.Context, next record, contents manifest.Contents, version manifest.Version, r *Result) error {
	m, err := build(contents, version, c.Capture.Limits)
	if err != nil {
		return err
	}
	if err := next.Confirmed.Launch.RefuseSecretsIn(m, lock.Environment{}); err != nil {
		return err
	}
	// Write before pushing. After a crash or a lost answer the next run pushes these same bytes,
	// which changes nothing if they had arrived; a new capture might differ, and be a second release.
	next.Release = ledger.Release{Ref: m.Ref(), Digest: m.Digest()}
	c.Book.remember(next.Release)
	c.Book.Unanswered[m.Ref().Name.Lower()] = unanswered{next, m.Bytes()}
	if err := c.save(); err != nil {
		return err
	}
	return c.deliver(ctx, next, m, r)
}

// mend finishes a submission that an earlier run began.
func (c *Curator) mend(ctx context.Context, name manifest.Name, r *Result) error {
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
	key, own := m.Ref().Name.Lower(), next.Confirmed.ref().Version
	receipt, err := c.push(ctx, m)
	code := model.Code(codeOf(err))
	switch {
	case err == nil:
		c.Book.Servers[key] = next
		r.Outcome, r.State, r.Reason = Submitted, receipt.State, receipt.Reason
	case slices.Contains(standingRefusals, code):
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
	receipt, err := patiently(ctx, c.Notice, "the registry", func() (model.Receipt, error) {
		return c.Registry.Publish(ctx, model.Push{Manifest: m.Bytes(), Bundle: bundle})
	})
	if !errors.Is(err, endpoint.ErrUnreachable) {
		c.silences = 0
	} else if c.silences++; c.silences == maxSilences {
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
