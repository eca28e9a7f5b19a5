package registry

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// maxCachedScans is enough for a page of the queue, and for the approvals that can be in progress at once.
const maxCachedScans = 2 * model.PageSize

// Reviews takes releases from publishers, and records what reviewers decide about them.
// It gathers proven facts, and leaves the rules to package review.
type Reviews struct {
	ledger   *Ledger
	releases *Releases
	org      *Org
	code     *Code
	shown    lastShown
	options  Options
	// scans keeps an approval from scanning while other approvals wait for it.
	scans   releaseCache[[]scan.Finding]
	tools   toolNames
	refused refusedTexts
}

// A candidate is a release under review, with the allowlist's answer for it and its assessment.
type candidate struct {
	review.Candidate
	review.Assessment
	// by is zero if the allowlist would now refuse the release.
	by admission
	// notAdmitted says why it would.
	notAdmitted error
	// siblings has the releases of the name.
	siblings []model.Release
	// row is the release as it is, or as it would be after a push.
	row model.Release
	// baseline is the release that it was compared with, or nil.
	baseline *review.Baseline
	// upload is set only during a push.
	upload upload
}

func (c *candidate) receipt() model.Receipt {
	return model.Receipt{Release: c.row, Findings: c.Findings, Matches: c.Matches}
}

// Submit takes a release. The signature authenticates the publisher, and nothing is stored
// for a publisher that the allowlist refuses. Pushing the same bytes again changes nothing.
func (r *Reviews) Submit(ctx context.Context, push model.Push) (model.Receipt, error) {
	return r.SubmitStream(ctx, push, bytes.NewReader(push.Archive))
}

// SubmitStream is [Reviews.Submit] with the archive in a stream, which is read only if the signature is valid.
func (r *Reviews) SubmitStream(ctx context.Context, push model.Push, archive io.Reader) (model.Receipt, error) {
	c, err := r.receive(ctx, push)
	if err == nil {
		err = c.receiveCode(archive, push.Provenance)
	}
	if err != nil {
		return model.Receipt{}, err
	}
	known, err := slowRead(ctx, r.ledger, func(v *journal.View) (bool, error) { return r.checkPush(ctx, v, &c) })
	if err != nil || push.DryRun {
		return c.receipt(), err
	}
	// Store before indexing. A crash here leaves blobs that nothing names, which is harmless;
	// the other order would list a release that nobody can fetch.
	if err := r.code.store(c.upload); err != nil {
		return model.Receipt{}, asRefusal(err)
	}
	if c.Submission.Artifact, err = r.releases.blobs.PutArtifact(c.Manifest); err != nil || known {
		return c.receipt(), asRefusal(err)
	}
	if c.Submission.Bundle, err = r.releases.blobs.Put(push.Bundle); err != nil {
		return model.Receipt{}, asRefusal(err)
	}
	return slowWrite(ctx, r.ledger, func(w *journal.Write) (model.Receipt, error) {
		err := r.recordPush(ctx, w, &c)
		return c.receipt(), err
	})
}

// recordPush records a release whose files are stored, and approves it unless it needs a review.
func (r *Reviews) recordPush(ctx context.Context, w *journal.Write, c *candidate) error {
	// The check is repeated, because names and rules may have changed since the first one.
	if known, err := r.checkPush(ctx, w.View, c); err != nil || known {
		return err
	}
	actor := "publisher:" + string(c.Submission.Publisher)
	e := ledger.Entry{Action: ledger.ReleaseSubmit, Actor: actor, Reason: c.row.Reason, Submission: &c.Submission}
	if err := recordRelease(ctx, w, &c.row, e); err != nil {
		return err
	}
	indexPackages(&w.Rows, c.row.Entry, c.Manifest)
	if err := r.code.summaries.store(&w.Rows, c.Manifest); err != nil {
		return err
	}
	if len(c.Holds) > 0 {
		r.releases.queueWebhook(w)
		return nil
	}
	return r.countersign(ctx, w, c, "registry", "", ledger.Approval{Policy: c.Policy, Waivers: c.Carried})
}

// receive checks a push's signature first, so that a stranger cannot make the registry parse or scan a manifest.
func (r *Reviews) receive(ctx context.Context, push model.Push) (c candidate, _ error) {
	bundle, err := signing.ParseBundle(push.Bundle)
	if err != nil {
		return c, model.Errorf(model.BadSignature, "%v", err)
	}
	c.Submission.Identity, err = read(ctx, r.ledger, func(v *journal.View) (signing.Identity, error) {
		return admitBundle(ctx, v, bundle)
	})
	if err != nil {
		return c, err
	}
	sigstore := r.releases.sigstore
	if err := bundle.Verify(c.Submission.Identity, manifest.Sum(push.Manifest), sigstore.roots()); err != nil {
		invalid := model.Errorf(model.BadSignature, "the publisher's signature is not valid: %v", err)
		return c, cmp.Or(sigstore.missingRoot(err), invalid)
	}
	if c.Manifest, err = manifest.Parse(push.Manifest, r.options.Limits); err != nil {
		return c, model.Errorf(model.BadManifest, "%v", err)
	}
	c.Findings = scan.Definitions(c.Manifest.Parts(), r.options.Scan)
	return c, nil
}

// checkPush checks that the signer may use the candidate's name and version, and fills in its row and assessment.
// It reports whether the same release was pushed before.
func (r *Reviews) checkPush(ctx context.Context, v *journal.View, c *candidate) (known bool, err error) {
	ref := c.Manifest.Ref()
	var siblings []model.Release
	key := c.Submission.Identity.Fingerprint()
	if c.by, siblings, err = r.releases.checkNewRelease(ctx, v, &key, ref.Name); err != nil {
		return false, err
	}
	publisher := c.by.publisher.ID
	c.Submission.Publisher, c.Submission.Curated, c.Assessment = publisher, c.by.curated, review.Assessment{}
	if i := slices.IndexFunc(siblings, func(row model.Release) bool { return row.Version == ref.Version }); i >= 0 {
		c.row = siblings[i]
		if c.row.Digest != c.Manifest.Digest() {
			return true, model.Errorf(model.Conflict, "%s exists with other content (%s), and a release is "+
				"immutable; publish under a new version", ref, c.row.Digest)
		}
		_, err = proveSubmission(ctx, v, &c.row)
		return true, err
	}
	release := ledger.Release{Ref: ref, Digest: c.Manifest.Digest()}
	c.row = model.Release{Release: release, Publisher: publisher, Curated: c.by.curated, State: ledger.Approved}
	if err := r.assess(ctx, v, c, siblings); err != nil || len(c.Holds) == 0 {
		return false, err
	}
	c.row.State, c.row.Reason = ledger.Pending, strings.Join(c.Holds, "; ")
	return false, r.checkQueue(ctx, v, publisher)
}

// checkQueue bounds each publisher's part of the review queue, so that one cannot crowd out the others.
func (r *Reviews) checkQueue(ctx context.Context, v *journal.View, id ledger.PublisherID) error {
	var waiting int
	row := v.QueryRow(ctx, `SELECT count(*) FROM releases WHERE publisher = $1 AND state = $2`, id, ledger.Pending)
	if err := row.Scan(&waiting); err != nil || waiting < r.options.MaxPending {
		return err
	}
	return model.Errorf(model.QueueFull, "the publisher %s has the limit of %d releases waiting for review "+
		"(max-pending); push again when some are decided", id, r.options.MaxPending)
}

// assess gathers the facts for the review rule, and sets the candidate's assessment.
func (r *Reviews) assess(ctx context.Context, v *journal.View, c *candidate, siblings []model.Release) (err error) {
	name := c.row.Name
	c.siblings = siblings
	settings, err := r.reviewSettings(ctx, v)
	if err != nil {
		return err
	}
	facts := review.Facts{
		Siblings: siblings, Packages: r.code.summaries.reader(ctx, v, r.releases.blobs).packages,
		PackageUpdates: c.by.publisher.PackageUpdates, ReviewEverything: settings.Everything,
	}
	facts.CodeAge = review.CodeAge{Waited: timeWaited(c.row), Minimum: time.Duration(settings.MinPackageAge)}
	if facts.Baseline, err = r.baseline(ctx, v, c.row.Digest, siblings); isCorrupt(err) {
		// Damage to an old release must not prevent the review of a release that replaces it.
		facts.BaselineDamaged = true
		r.options.Log.Error("cannot read the last approved release", "name", name, "error", err)
	} else if err != nil {
		return err
	}
	c.baseline = facts.Baseline
	// An approved release has no new sentences, and its baseline may be a later release.
	if c.baseline != nil && c.Approval == nil {
		c.Findings = r.scan(c.Manifest, c.baseline.Manifest)
	}
	if c.Findings, err = r.code.withFindings(c); err != nil {
		return err
	}
	if facts.Matches, err = nameMatches(ctx, r.ledger, v, string(name), c.by); err != nil {
		return err
	}
	facts.Waivers, err = fromState(ctx, r.ledger, v, func(s *state.State) []ledger.Waiver {
		return slices.Collect(maps.Keys(s.Waivers[name.Lower()]))
	})
	if err == nil {
		c.Assessment = review.Assess(c.Candidate, facts)
	}
	return err
}

// baseline returns the newest approved release among the siblings, other than own. It may be nil.
func (r *Reviews) baseline(
	ctx context.Context, v *journal.View, own manifest.Digest, siblings []model.Release,
) (*review.Baseline, error) {
	isOwn := func(s model.Release) bool { return s.Digest == own }
	row := model.Newest(slices.DeleteFunc(slices.Clone(siblings), isOwn))
	if row == nil {
		return nil, nil
	}
	e, err := r.releases.evidence(ctx, v, row)
	if err != nil {
		return nil, err
	}
	m, approval, err := r.releases.checkSignatures(e)
	if err != nil {
		return nil, err
	}
	setback := slices.ContainsFunc(siblings, func(s model.Release) bool { return s.SetbackEntry > approval.Entry })
	return &review.Baseline{Manifest: m, Approval: *approval, Setback: setback}, nil
}

// examine reads a stored release, and scans and assesses it.
func (r *Reviews) examine(ctx context.Context, v *journal.View, row model.Release) (c candidate, err error) {
	c.row = row
	if c.Candidate, _, err = r.releases.load(ctx, v, &row); err != nil {
		return c, err
	}
	c.Findings = r.scan(c.Manifest, nil)
	// A release can be read even if the allowlist would now refuse it.
	c.by, err = admitName(ctx, r.ledger, v, c.Submission.Identity.Fingerprint(), row.Name, forDecision)
	if err != nil && model.CodeOf(err) == "" {
		return c, err
	}
	c.notAdmitted = err
	siblings, err := r.releases.find(ctx, v, manifest.Ref{Name: row.Name})
	if err == nil {
		err = r.assess(ctx, v, &c, siblings)
	}
	return c, err
}

// Review reads a release from storage, scans it again, and compares it with the newest approved one.
func (r *Reviews) Review(ctx context.Context, ref manifest.Ref) (model.Review, error) {
	return slowRead(ctx, r.ledger, func(v *journal.View) (out model.Review, _ error) {
		row, err := r.releases.findOne(ctx, v, ref)
		if err != nil {
			return out, err
		}
		c, err := r.examine(ctx, v, *row)
		if err != nil {
			return out, err
		}
		out = model.Review{
			Identity: c.Submission.Identity, Changes: review.Differences(c.Previous, c.Manifest),
			Findings: c.Findings, NewFindings: c.Findings, Matches: c.Matches,
			Holds: c.holds(), Risks: review.Risks(c.Previous, c.Manifest),
		}
		if c.Previous != nil {
			out.NewFindings = scan.New(r.scan(c.Previous, nil), c.Findings)
			out.Previous = &ledger.Release{Ref: c.Previous.Ref(), Digest: c.Previous.Digest()}
		}
		if out.Code, err = r.code.review(ctx, &c); err != nil {
			return out, err
		}
		if err := r.addHistory(ctx, v, &c, &out); err != nil {
			return out, err
		}
		out.Tools, err = r.tools.matches(ctx, v, c.Candidate)
		return out, err
	})
}

// Rescan scans up to [model.PageSize] approved releases that were submitted after the given entry,
// and queues those that the scanner flags for review. It withdraws nothing.
func (r *Reviews) Rescan(ctx context.Context, by model.Actor, after int64) (result model.Rescan, _ error) {
	// Without the advisories, every locked release would be flagged.
	if _, err := r.code.loadAdvisories(); err != nil {
		return result, err
	}
	rows, err := r.releases.List(ctx, model.Filter{State: ledger.Approved, After: after})
	if err != nil {
		return result, err
	}
	if len(rows) == model.PageSize {
		result.Next = rows[model.PageSize-1].Entry
	}
	for _, row := range rows {
		// The scan runs without the ledger's lock, which is taken only to flag a release.
		c, err := slowRead(ctx, r.ledger, func(v *journal.View) (candidate, error) { return r.examine(ctx, v, row) })
		if err == nil && len(c.Needed) > 0 && !row.Flagged {
			c.row, err = r.flag(ctx, by, row, c.Needed)
		}
		if model.CodeOf(err) == model.Corrupt {
			result.Failed = append(result.Failed, fmt.Sprintf("%s: %v", row.Ref, err))
			continue
		}
		if err != nil {
			return result, err
		}
		result.Scanned++
		if len(c.Needed) > 0 {
			result.Flagged = append(result.Flagged, c.row)
		}
	}
	result.Code = r.code.labelsOf(ctx, result.Flagged)
	return result, nil
}

// flag queues a release for review, unless it has changed since it was scanned.
func (r *Reviews) flag(
	ctx context.Context, by model.Actor, scanned model.Release, needed []ledger.Waiver,
) (model.Release, error) {
	return write(ctx, r.ledger, func(w *journal.Write) (model.Release, error) {
		row, err := r.releases.findOne(ctx, w.View, scanned.Ref)
		if err != nil || *row != scanned {
			return *cmp.Or(row, &scanned), err
		}
		reason := fmt.Sprintf("a rescan by scanner version %s has flagged findings (%d)", scan.Version, len(needed))
		if review.HasAdvisory(needed) {
			reason += "; " + review.AdvisoryReason
		}
		e := ledger.Entry{Action: ledger.ReleaseFlag, Actor: string(by), Reason: reason}
		if err := recordRelease(ctx, w, row, e); err != nil {
			return scanned, err
		}
		r.releases.queueWebhook(w)
		return *row, nil
	})
}

// scan returns a manifest's findings, which the caller must not change. If approved is not nil, the sentences that are
// new since that release are judged more strictly.
func (r *Reviews) scan(m, approved *manifest.Manifest) []scan.Finding {
	key, options := m.Digest(), r.options.Scan
	if approved != nil {
		key, options.Approved = manifest.Sum([]byte(key.Hex()+approved.Digest().Hex())), approved.Parts()
	}
	findings, ok := r.scans.get(key)
	if !ok {
		findings = scan.Definitions(m.Parts(), options)
		r.scans.put(key, findings, maxCachedScans)
	}
	return findings
}
