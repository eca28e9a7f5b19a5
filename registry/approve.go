package registry

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

func (r *Registry) tally(ctx context.Context, v *journal.View, row *model.Release, c candidate) (t voteTally, err error) {
	t.Tally = model.Tally{Release: *row, Required: r.options.Approvers}
	if c.approval != nil && !row.Flagged {
		t.Approvers = c.approval.Reviewers
		return t, nil
	}
	if err := r.consult(ctx, v, func(m *mirror) { t.votes = slices.Clone(m.votes[row.Digest]) }); err != nil {
		return t, err
	}
	t.votes, err = validVotes(ctx, v, t.votes, c.by.maintainers)
	t.Approvers = approvers(t.votes)
	return t, err
}

// Approve records one person's approval of a pending release, and countersigns it once enough
// distinct people have approved. For an approved release, it waives what a rescan has queued.
func (r *Registry) Approve(ctx context.Context, by model.Actor, verdict model.ApprovalRequest) (model.Tally, error) {
	if verdict.Waive != "" {
		if err := checkReason(verdict.Waive); err != nil {
			return model.Tally{}, err
		}
	}
	// A large release takes seconds to scan, which must not pass under the lock. The write finds any fault again.
	_, _ = read(ctx, r, func(v *journal.View) (c candidate, err error) {
		row, err := r.oneRelease(ctx, v, verdict.Ref)
		if err == nil {
			c, _, err = r.examine(ctx, v, row)
		}
		return c, err
	})
	t, err := write(ctx, r, func(w *journal.Write) (t voteTally, err error) {
		row, err := r.oneRelease(ctx, w.View, verdict.Ref)
		switch {
		case err != nil:
			return t, err
		case verdict.Digest != nil && *verdict.Digest != row.Digest:
			return t, model.Errorf(model.Conflict, "%s has the digest %s, not %s", row.Ref, row.Digest, verdict.Digest)
		case row.State != ledger.Pending && row.State != ledger.Approved:
			return t, model.Errorf(model.Conflict, "%s is %s, and only a pending release can be approved", row.Ref, row.State)
		}
		c, a, err := r.examine(ctx, w.View, row)
		if err != nil {
			return t, err
		}
		if t, err = r.tally(ctx, w.View, row, c); err != nil || row.State == ledger.Approved && !row.Flagged {
			return t, err
		}
		if err := r.checkStanding(ctx, w.View, by, row.Name, c.submission); err != nil {
			return t, err
		}
		if len(a.needed) > 0 && verdict.Waive == "" {
			return t, model.Errorf(model.NeedsWaiver, "%s has flagged findings or a lookalike name (%d), which need a waiver with a reason", row.Ref, len(a.needed))
		}
		err = r.approve(ctx, w, &t, c, a, by, verdict)
		return t, err
	})
	return t.Tally, err
}

// checkStanding refuses to put a release in use if the allowlist no longer admits it, or if a maintainer asks.
func (r *Registry) checkStanding(ctx context.Context, v *journal.View, by model.Actor, name manifest.Name, s ledger.Submission) error {
	admitted, err := r.admitName(ctx, v, s.Identity.Fingerprint(), name, deciding)
	if err != nil {
		return err
	}
	return refuseMaintainer(by, admitted.Publisher, admitted.maintainers)
}

func (r *Registry) approve(
	ctx context.Context, w *journal.Write, t *voteTally, c candidate, a assessment, by model.Actor, verdict model.ApprovalRequest,
) error {
	row, waive := &t.Release, verdict.Waive
	if err := refuseUnnamed(by); err != nil && t.Required > 1 {
		return err
	}
	// A person's vote with a second token is recorded too, so that it outlasts the first token.
	again := slices.ContainsFunc(t.votes, func(v vote) bool { return v.actor == by && v.tokenID == verdict.TokenID })
	t.Approvers = approvers(append(t.votes, vote{actor: by}))
	if len(t.Approvers) < t.Required {
		if again {
			return nil
		}
		e := ledger.Entry{Action: ledger.ReleaseVote, Actor: string(by), Reason: waive, TokenID: verdict.TokenID}
		return recordRelease(ctx, row, w, e)
	}
	for _, waiver := range a.needed {
		if err := recordRelease(ctx, row, w, ledger.Entry{Action: ledger.ReleaseWaive, Actor: string(by), Reason: waive, Waiver: &waiver}); err != nil {
			return err
		}
	}
	if row.State == ledger.Approved {
		return recordRelease(ctx, row, w, ledger.Entry{Action: ledger.ReleaseClear, Actor: string(by)})
	}
	return r.countersign(ctx, w, row, c, by, ledger.Approval{Policy: ledger.PolicyReview, Reviewers: t.Approvers, Waivers: slices.Concat(a.carried, a.needed)})
}

type scanReport struct {
	MediaType string          `json:"mediaType"`
	Scanner   string          `json:"scanner"`
	Rules     manifest.Digest `json:"rules,omitzero"`
	Release   manifest.Digest `json:"release"`
	Findings  []scan.Finding  `json:"findings"`
}

// countersign completes the approval, signs it and logs it. If the transaction then fails, the signed
// blob remains, but no client accepts it: the entry that it names does not record it.
func (r *Registry) countersign(ctx context.Context, w *journal.Write, row *model.Release, c candidate, by model.Actor, approval ledger.Approval) error {
	report, err := json.Marshal(scanReport{"application/vnd.assay.scan-report.v1+json", scan.Version, r.options.Scan.Rules.Digest(), row.Digest, c.findings})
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
		return model.Errorf(model.Conflict, "%s needs more waivers than an approval of %d bytes can hold", row.Ref, signing.MaxBundleBytes)
	}
	digest, err := r.blobs.Put(signed)
	if err != nil {
		return err
	}
	if err := recordRelease(ctx, row, w, ledger.Entry{Action: ledger.ReleaseApprove, Actor: string(by), Approval: digest}); err != nil {
		return err
	}
	if err := r.reattach(ctx, w, row); err != nil {
		return err
	}
	return indexTools(ctx, w, row, c.manifest)
}

type voteTally struct {
	model.Tally
	votes []vote
}
