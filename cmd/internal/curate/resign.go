package curate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// ResignOptions say what to sign again.
type ResignOptions struct {
	// Before vouches for all that was submitted until then, beside what the book has.
	Before time.Time
	DryRun bool
}

// Resign submits again, under the curator's new key and a dated version, the newest release of
// each name that was in use until a key was marked as leaked. It starts and contacts no server.
//
// A signature by that key shows nothing, and neither does an approval, which a thief can have got
// too. So a release counts as the curator's only by the book, or by the time of its submission.
func (c *Curator) Resign(ctx context.Context, h *History, o ResignOptions) (results []Result, err error) {
	id, err := h.signerOf(c.Key.Identity())
	if err == nil {
		err = c.checkOrigin(ctx)
	}
	if err != nil {
		return nil, err
	}
	own := func(l *life) bool { return c.Book.signed(l.Release) || l.submitted.Before(o.Before) }
	for _, l := range h.losses(id) {
		source, left := l.choose(own)
		if source != nil {
			results = append(results, c.resign(ctx, h, source, l.since(source), o.DryRun))
		}
		results = append(results, left...)
		if c.Book.reopen(l.lost) && !o.DryRun {
			err = cmp.Or(err, c.save())
		}
	}
	return results, err
}

// choose returns the release to sign again, if any, and a word on each newer one that it leaves.
func (l loss) choose(own func(*life) bool) (source *life, left []Result) {
	i := slices.IndexFunc(l.lost, func(r *life) bool { return r.approval != 0 && own(r) })
	newer := l.lost
	if i >= 0 {
		source, newer = l.lost[i], l.lost[:i]
	}
	for _, release := range newer {
		r := Result{Name: string(release.Name), Version: release.Version, Digest: release.Digest, Outcome: Skipped}
		switch {
		case own(release) && len(l.since(release)) > 0:
			continue
		case own(release):
			r.Reason = `it was still waiting for review; "assay refresh" captures the server again, or publish it under a new version`
		default:
			r.Reason = fmt.Sprintf("your record does not have it, so it may be the thief's (submitted %s)", release.submitted.UTC().Format(time.RFC3339))
			if source == nil && release.approval != 0 && !slices.ContainsFunc(l.since(release), (*life).stands) {
				r.Outcome = Failed
				r.Reason += "; if so, have it revoked, and if the key was still safe then, give --before"
			}
		}
		left = append(left, r)
	}
	return source, left
}

// since returns what sound keys have submitted after a release.
func (l loss) since(old *life) []*life {
	return slices.DeleteFunc(slices.Clone(l.sound), func(r *life) bool { return r.entry < old.entry })
}

func (l *life) stands() bool { return l.state == ledger.Pending || l.state == ledger.Approved }

func (c *Curator) resign(ctx context.Context, h *History, source *life, later []*life, dryRun bool) Result {
	r := Result{Name: string(source.Name), Version: source.Version, Digest: source.Digest, Outcome: Planned}
	if i := slices.IndexFunc(later, (*life).stands); i >= 0 {
		r.Version, r.Digest, r.Outcome, r.Reason = later[i].Version, later[i].Digest, Unchanged, "it is "+string(later[i].state)+" under a sound key"
		return r
	}
	if err := cmp.Or(context.Cause(ctx), c.halted); err != nil {
		return r.failed(fmt.Errorf("not tried: %w", err))
	}
	old, err := fetchManifest(ctx, c.Registry, source.Release, c.Capture.Limits, c.Notice)
	if err != nil {
		return r.failed(err)
	}
	// What a reviewer has turned down under the new key is not offered again.
	if i := slices.IndexFunc(later, func(l *life) bool { return isTwin(old, l.Release, c.Capture.Limits) }); i >= 0 {
		r.Outcome, r.Reason = Skipped, fmt.Sprintf("it was signed again as %s, which is %s", later[i].Version, later[i].state)
	}
	// A leak quarantines every release at once, so a reviewer's later withdrawal of one does not reach the others
	// that run the same package version.
	if packages := packagesOf(old); len(packages) > 0 && r.Outcome != Skipped {
		withdrawn, err := c.findWithdrawn(ctx, h, candidate{Ref: source.Ref, packages: packages})
		if err != nil {
			return r.failed(err)
		}
		if withdrawn != nil {
			r.Outcome, r.Reason = Skipped, "it runs the same package, and "+withdrawn.describeWithdrawal()
		}
	}
	if dryRun || r.Outcome == Skipped {
		return r
	}
	m, err := build(old.Contents(), h.freeVersion(source.Release, time.Now()), c.Capture.Limits)
	if err != nil {
		return r.failed(err)
	}
	// Write before pushing, so that a second leak finds this release in the book too. After a
	// crash, the next run sees in the ledger whether it arrived.
	next := ledger.Release{Ref: m.Ref(), Digest: m.Digest()}
	c.Book.remember(next)
	if err := c.save(); err != nil {
		return r.failed(err)
	}
	receipt, err := c.push(ctx, m)
	if err != nil {
		return r.failed(err)
	}
	r.Version, r.Digest, r.Outcome, r.State, r.Reason = next.Version, next.Digest, Submitted, receipt.State, "signed again from "+string(source.Version)
	if last, ok := c.Book.Servers[next.Name.Lower()]; ok {
		if last.Release != source.Release {
			last.Content = manifest.Digest{}
		}
		last.Release = next
		c.Book.Servers[next.Name.Lower()] = last
		if err := c.save(); err != nil {
			return r.failed(err)
		}
	}
	return r
}
