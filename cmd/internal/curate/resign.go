package curate

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// ResignOptions say what to sign again.
type ResignOptions struct {
	// Before marks every release submitted before this time as the curator's own, in addition to those in the book.
	Before time.Time
	DryRun bool
}

// Resign submits again the newest release of each server that was in use until a key was marked as leaked. It signs
// with the curator's new key, under a dated version. It does not start or contact any server.
//
// A signature by the leaked key proves nothing, and a thief may have got an approval too. So a release counts as the
// curator's only if the book has it, or if it was submitted before [ResignOptions.Before].
func (c *Curator) Resign(ctx context.Context, h *History, o ResignOptions) (results []Result, err error) {
	id, err := h.signerOf(c.Key.Identity())
	if err == nil {
		err = c.checkOrigin(ctx)
	}
	if err != nil {
		return nil, err
	}
	own := func(l *timeline) bool { return c.Book.signed(l.Release) || l.submitted.Before(o.Before) }
	for _, l := range h.leakDamages(id) {
		source, left := l.choose(own)
		if source != nil {
			results = append(results, c.resign(ctx, h, source, l.since(source), o.DryRun))
		}
		results = append(results, left...)
		if c.Book.forceNextRelease(l.lost) && !o.DryRun {
			err = cmp.Or(err, c.save())
		}
	}
	return results, err
}

// choose returns the release to sign again, if there is one, and a result for each newer release that it leaves out.
func (l leakDamage) choose(own func(*timeline) bool) (source *timeline, left []Result) {
	i := slices.IndexFunc(l.lost, func(r *timeline) bool { return r.approval != 0 && own(r) })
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
			r.Reason = `it was still waiting for review; ` +
				`"assay refresh" captures the server again, or publish it under a new version`
		default:
			r.Reason = fmt.Sprintf("your record does not have it, so it may be the thief's (submitted %s)",
				release.submitted.UTC().Format(time.RFC3339))
			if source == nil && release.approval != 0 &&
				!slices.ContainsFunc(l.since(release), (*timeline).isPendingOrApproved) {
				r.Outcome = Failed
				r.Reason += "; if so, have it revoked, and if the key was still safe then, give --before"
			}
		}
		left = append(left, r)
	}
	return source, left
}

// since returns the releases that were submitted after old, with keys that have not leaked.
func (l leakDamage) since(old *timeline) []*timeline {
	return slices.DeleteFunc(slices.Clone(l.unaffected), func(r *timeline) bool { return r.entry < old.entry })
}

func (l *timeline) isPendingOrApproved() bool {
	return l.state == ledger.Pending || l.state == ledger.Approved
}

func (c *Curator) resign(ctx context.Context, h *History, source *timeline, later []*timeline, dryRun bool) Result {
	r := Result{Name: string(source.Name), Version: source.Version, Digest: source.Digest, Outcome: Planned}
	if i := slices.IndexFunc(later, (*timeline).isPendingOrApproved); i >= 0 {
		r.Version, r.Digest, r.Outcome = later[i].Version, later[i].Digest, Unchanged
		r.Reason = "it is " + string(later[i].state) + " under a key that has not leaked"
		return r
	}
	if err := cmp.Or(context.Cause(ctx), c.halted); err != nil {
		return r.failed(fmt.Errorf("not tried: %w", err))
	}
	old, err := c.fetchManifest(ctx, source.Release)
	if err != nil {
		return r.failed(err)
	}
	if reason, err := c.whyNotResign(ctx, h, old, later); err != nil {
		return r.failed(err)
	} else if reason != "" {
		r.Outcome, r.Reason = Skipped, reason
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
	c.Book.recordSigned(next)
	if err := c.save(); err != nil {
		return r.failed(err)
	}
	receipt, err := c.push(ctx, m)
	if err != nil {
		return r.failed(err)
	}
	r.Version, r.Digest, r.Outcome, r.State = next.Version, next.Digest, Submitted, receipt.State
	r.Reason = "signed again from " + string(source.Version)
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

// whyNotResign says which decision of a reviewer keeps a release from being signed again, or returns "".
func (c *Curator) whyNotResign(
	ctx context.Context, h *History, old *manifest.Manifest, later []*timeline,
) (string, error) {
	for _, refused := range later {
		if isTwin(old, refused.Release, c.Capture.Limits) {
			return fmt.Sprintf("it was signed again as %s, which is %s", refused.Version, refused.state), nil
		}
	}
	// A leak quarantines every release at once, so a reviewer's later withdrawal of one does not reach the others
	// that run the same package version.
	packages := packagesOf(old)
	if len(packages) == 0 {
		return "", nil
	}
	withdrawn, err := c.findWithdrawn(ctx, h, candidate{Ref: old.Ref(), packages: packages})
	if err != nil || withdrawn == nil {
		return "", err
	}
	return "it runs the same package, and " + withdrawn.describeWithdrawal(), nil
}

// A Twin is a pending release that differs only in its version from one that a leak has withdrawn.
type Twin struct {
	ledger.Release
	// Of is the version of the withdrawn release. Submitted and Approver describe that release too.
	Of        manifest.Version `json:"of"`
	Submitted time.Time        `json:"submitted"`
	Approver  string           `json:"approver"`
}

// Twins returns a publisher's twins. It does not trust the publisher: it rebuilds each release from the approved
// bytes, and compares the result with the pending release's digest.
func (c *Curator) Twins(ctx context.Context, h *History, id ledger.PublisherID) (twins []Twin, err error) {
	if _, known := h.publishers[id]; !known {
		return nil, fmt.Errorf("there is no publisher %s", id)
	}
	for _, l := range h.leakDamages(id) {
		for _, pending := range l.unaffected {
			if pending.state != ledger.Pending {
				continue
			}
			old, err := c.original(ctx, l, pending)
			if err != nil {
				return nil, err
			}
			if old != nil {
				twins = append(twins, Twin{pending.Release, old.Version, old.submitted, old.approver})
			}
		}
	}
	return twins, nil
}

// original returns the lost release that pending repeats, or nil. If there are several in a row, it returns the
// oldest, because a person reviewed that one and a thief may have made the others.
func (c *Curator) original(ctx context.Context, d leakDamage, pending *timeline) (*timeline, error) {
	var found *timeline
	for _, old := range d.lost {
		if old.approval == 0 || pending.entry < old.entry {
			continue
		}
		m, err := c.fetchManifest(ctx, old.Release)
		if err != nil {
			return nil, err
		}
		if isTwin(m, pending.Release, c.Capture.Limits) {
			found = old
		} else if found != nil {
			break
		}
	}
	return found, nil
}

func isTwin(old *manifest.Manifest, r ledger.Release, limits manifest.Limits) bool {
	m, err := build(old.Contents(), r.Version, limits)
	return err == nil && m.Digest() == r.Digest
}

// fetchManifest returns the manifest of a release that was once approved, checked against the ledger's digest.
func (c *Curator) fetchManifest(ctx context.Context, r ledger.Release) (*manifest.Manifest, error) {
	query := url.Values{"name": {string(r.Name)}, "version": {string(r.Version)}}
	e, err := getFromRegistry[ledger.Evidence](ctx, c, "/evidence", query)
	if err != nil {
		return nil, err
	}
	if manifest.Sum(e.Manifest) != r.Digest {
		return nil, fmt.Errorf("the registry's copy of %s is not the one in its ledger", r.Ref)
	}
	return manifest.Parse(e.Manifest, c.Capture.Limits)
}

func getFromRegistry[T any](ctx context.Context, c *Curator, path string, query url.Values) (T, error) {
	get := func() (T, error) { return endpoint.Get[T](ctx, c.Registry.Endpoint, path, query) }
	return retryRateLimited(ctx, c.Notice, "the registry", get)
}
