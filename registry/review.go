package registry

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// A Review is all that a reviewer needs to decide on a release.
type Review struct {
	Release
	Identity signing.Identity `json:"identity"`
	// Previous is the newest approved release beside this one, from which Changes lead.
	// Without one, everything is added.
	Previous *ledger.Release `json:"previous,omitempty"`
	Changes  []diff.Change   `json:"changes"`
	Findings []scan.Finding  `json:"findings"`
	// Waived has the waivers that carry over from Previous.
	Waived []ledger.Waiver `json:"waived"`
}

// Review reads a release from storage, and scans and compares it anew.
func (r *Registry) Review(ctx context.Context, ref manifest.Ref) (Review, error) {
	return read(ctx, r, func(v *journal.View) (Review, error) {
		row, err := oneRelease(ctx, v, ref)
		if err != nil {
			return Review{}, err
		}
		c, a, err := r.examine(ctx, v, row)
		if err != nil {
			return Review{}, err
		}
		review := Review{Release: *row, Identity: c.submission.Identity, Changes: diff.Manifests(a.previous, c.manifest), Findings: c.findings, Waived: a.carried}
		if a.previous != nil {
			review.Previous = &ledger.Release{Ref: a.previous.Ref(), Digest: a.previous.Digest()}
		}
		return review, nil
	})
}

// examine rebuilds a candidate from the ledger and the blobs. The signature was checked before
// the submission was logged, and the digests bind the bytes to that entry.
func (r *Registry) examine(ctx context.Context, v *journal.View, row *Release) (c candidate, a assessment, err error) {
	if c.submission, err = row.submission(ctx, v); err != nil {
		return c, a, err
	}
	e, err := r.stored(row.Digest, c.submission, manifest.Digest{})
	if err != nil {
		return c, a, err
	}
	if c.manifest, err = manifest.Parse(e.Manifest, storedLimits); err != nil {
		return c, a, err
	}
	c.findings = scan.Definitions(c.manifest.Parts(), scan.Options{})
	siblings, err := releasesOf(ctx, v, manifest.Ref{Name: row.Name})
	if err != nil {
		return c, a, err
	}
	a, err = r.assess(ctx, v, c, siblings)
	return c, a, err
}

// A Verdict approves one release.
type Verdict struct {
	manifest.Ref
	// Digest, if set, must be the release's: it ties the approval to what the reviewer read.
	Digest *manifest.Digest `json:"digest,omitempty"`
	// Waive is the reason for accepting all of the release's flagged findings.
	Waive string `json:"waive,omitempty"`
}

// Approve countersigns a pending release. One that is approved already stays as it is.
func (r *Registry) Approve(ctx context.Context, by Actor, verdict Verdict) (*Release, error) {
	if verdict.Waive != "" {
		if err := checkReason(verdict.Waive); err != nil {
			return nil, err
		}
	}
	return write(ctx, r, func(w *journal.Write) (*Release, error) {
		row, err := oneRelease(ctx, w.View, verdict.Ref)
		switch {
		case err != nil:
			return nil, err
		case verdict.Digest != nil && *verdict.Digest != row.Digest:
			return nil, refuse(Conflict, "%s has the digest %s, not %s", row.Ref, row.Digest, verdict.Digest)
		case row.State == ledger.Approved:
			_, err := r.evidence(ctx, w.View, row)
			return row, err
		case row.State != ledger.Pending:
			return nil, refuse(Conflict, "%s is %s, and only a pending release can be approved", row.Ref, row.State)
		}
		c, a, err := r.examine(ctx, w.View, row)
		if err != nil {
			return nil, err
		}
		if _, err := admitName(ctx, w.View, c.submission.Identity.Fingerprint(), row.Name); err != nil {
			return nil, err
		}
		if len(a.needed) > 0 && verdict.Waive == "" {
			return nil, refuse(NeedsWaiver, "%s has flagged findings (%d), which need a waiver with a reason", row.Ref, len(a.needed))
		}
		for _, waiver := range a.needed {
			if _, err := w.Append(ctx, ledger.Entry{Action: ledger.ReleaseWaive, Actor: string(by), Reason: verdict.Waive, Release: &row.Release, Waiver: &waiver}); err != nil {
				return nil, err
			}
		}
		return row, r.countersign(ctx, w, row, c, by, ledger.Approval{Policy: ledger.PolicyReview, Reviewers: []string{string(by)}, Waivers: slices.Concat(a.carried, a.needed)})
	})
}

type scanReport struct {
	MediaType string          `json:"mediaType"`
	Scanner   string          `json:"scanner"`
	Release   manifest.Digest `json:"release"`
	Findings  []scan.Finding  `json:"findings"`
}

// countersign completes the approval, signs it and logs it. If the transaction then fails, the signed
// blob remains, but no client accepts it: the entry that it names does not record it.
func (r *Registry) countersign(ctx context.Context, w *journal.Write, row *Release, c candidate, by Actor, approval ledger.Approval) error {
	report, err := json.Marshal(scanReport{"application/vnd.assay.scan-report.v1+json", scan.Version, row.Digest, c.findings})
	if err != nil {
		return err
	}
	if approval.ScanReport, err = r.blobs.Put(report); err != nil {
		return err
	}
	approval.Origin, approval.Entry, approval.Time = r.Anchor().Origin, w.Next(), w.Now
	approval.Release, approval.Submission = row.Release, c.submission
	signed, err := approval.Sign(r.journal.Key)
	if err != nil {
		return err
	}
	if len(signed) > signing.MaxBundleBytes {
		return refuse(Conflict, "%s needs more waivers than an approval of %d bytes can hold", row.Ref, signing.MaxBundleBytes)
	}
	digest, err := r.blobs.Put(signed)
	if err != nil {
		return err
	}
	return row.record(ctx, w, ledger.Entry{Action: ledger.ReleaseApprove, Actor: string(by), Approval: digest})
}
