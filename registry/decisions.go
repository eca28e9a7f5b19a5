package registry

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/internal/auth"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// Approve records one person's approval of a pending release, and countersigns the release once enough
// different people have approved. For an approved release, it waives what a rescan has flagged.
func (r *Reviews) Approve(ctx context.Context, by model.Actor, req model.ApprovalRequest) (model.Tally, error) {
	if err := cmp.Or(review.CheckOptionalReason(req.Waive), review.CheckOptionalReason(req.Reason)); err != nil {
		return model.Tally{}, err
	}
	if req.Shown.IsZero() {
		var err error
		if req.Shown, err = r.shownReview(ctx, by, req.Ref); err != nil {
			return model.Tally{}, err
		}
	}
	// A large release takes seconds to scan, so the caches are filled before other approvals have to wait.
	// The write meets any error again.
	_, _ = slowRead(ctx, r.ledger, func(v *journal.View) (candidate, error) {
		return r.examineForApproval(ctx, v, req)
	})
	return slowWrite(ctx, r.ledger, func(w *journal.Write) (model.Tally, error) {
		c, err := r.examineForApproval(ctx, w.View, req)
		if err != nil {
			return model.Tally{}, err
		}
		t, votes, err := r.tally(ctx, w.View, &c)
		if err != nil {
			return t, err
		}
		if !c.row.IsQueued() {
			if req.Waive+req.Reason != "" && !t.HasApproved(by) {
				t.Notes = []string{c.row.Ref.String() + " was already approved, so your reason was not recorded"}
			}
			return t, nil
		}
		if err := checkMayEnable(ctx, r.ledger, w.View, by, c.row.Name, c.Submission); err != nil {
			return t, err
		}
		if len(c.Needed) > 0 && req.Waive == "" {
			return t, model.Errorf(model.NeedsWaiver, "%s has flagged findings or a lookalike name (%d), "+
				"which need a waiver with a reason", c.row.Ref, len(c.Needed))
		}
		if err := review.CheckNamed(by); err != nil && t.Required > 1 {
			return t, err
		}
		return r.recordApproval(ctx, w, &c, by, req, t, votes)
	})
}

// recordApproval records a vote or, if it is the last one that is needed, completes the approval.
func (r *Reviews) recordApproval(
	ctx context.Context, w *journal.Write, c *candidate, by model.Actor, req model.ApprovalRequest,
	t model.Tally, votes []review.Vote,
) (_ model.Tally, err error) {
	own := model.Attribution{Actor: by, Reason: req.Waive, Time: w.Now, Entry: w.Next()}
	if req.Reason != "" {
		own.Reason = strings.TrimSuffix(req.Reason+"; waives: "+req.Waive, "; waives: ")
	}
	t.Approvers = review.Approvers(append(votes, review.Vote{Attribution: own}))
	// A person's vote with a second token is recorded too, so that it outlasts the first token. So is a new reason.
	repeated := slices.ContainsFunc(votes, func(v review.Vote) bool {
		return v.Actor == by && v.TokenID == req.TokenID && (own.Reason == "" || v.Reason == own.Reason)
	})
	switch {
	case len(t.Approvers) >= t.Required:
		if req.Waive != "" && len(c.Needed) == 0 {
			t.Notes = []string{"nothing needed a waiver, so the reason for one was not recorded"}
		}
		err = r.completeApproval(ctx, w, c, by, req, t.Approvers)
	case !repeated:
		e := ledger.Entry{Action: ledger.ReleaseVote, Actor: string(by), Reason: own.Reason, TokenID: req.TokenID}
		t.Votes = append(t.Votes, own)
		err = recordRelease(ctx, w, &c.row, e)
	}
	t.Release = c.explained()
	return t, err
}

// examineForApproval refuses a release that cannot be approved, or that is no longer as the reviewer was shown it.
func (r *Reviews) examineForApproval(
	ctx context.Context, v *journal.View, req model.ApprovalRequest,
) (none candidate, _ error) {
	row, err := r.releases.findOne(ctx, v, req.Ref)
	switch {
	case err != nil:
		return none, err
	case req.Digest != nil && *req.Digest != row.Digest:
		return none, model.Errorf(model.Conflict, "%s has the digest %s, not %s", row.Ref, row.Digest, req.Digest)
	case row.State != ledger.Pending && row.State != ledger.Approved:
		return none, model.Errorf(model.Conflict,
			"%s is %s, and only a pending release can be approved", row.Ref, row.State)
	}
	c, err := r.examine(ctx, v, *row)
	if err != nil || req.Shown.IsZero() || !row.IsQueued() {
		return c, err
	}
	refusals, err := r.refusals(ctx, v, &c)
	if err == nil && req.Shown != review.Shown(c.row, c.Candidate, c.Assessment, refusals) {
		err = model.Errorf(model.Conflict, "the review of %s has changed since it was shown, so your approval is "+
			"stale and was not recorded; read the review again", row.Ref)
	}
	return c, err
}

// tally returns who has approved a release, and the votes that count. One person may have cast several.
func (r *Reviews) tally(ctx context.Context, v *journal.View, c *candidate) (model.Tally, []review.Vote, error) {
	settings, err := r.reviewSettings(ctx, v)
	if err != nil {
		return model.Tally{}, nil, err
	}
	t := model.Tally{Release: c.explained(), Required: settings.Approvers}
	if c.Approval != nil && !c.row.Flagged {
		past, err := r.pastVotes(ctx, v, c)
		t.Approvers, t.Votes = c.Approval.Reviewers, past
		return t, nil, err
	}
	votes, err := fromState(ctx, r.ledger, v, func(s *state.State) []review.Vote {
		return slices.Clone(s.Votes[c.row.Digest])
	})
	if err != nil {
		return t, nil, err
	}
	var names []string
	for _, vote := range votes {
		if name, byToken := vote.TokenName(); byToken {
			names = append(names, name)
		}
	}
	tokens, err := auth.Named(ctx, v, names)
	votes = review.ValidVotes(votes, tokens, c.by.publisher.Maintainers, time.Now())
	if c.row.State == ledger.Pending {
		votes = review.VotesSinceWithdrawal(votes, c.siblings)
	}
	t.Approvers = review.Approvers(votes)
	for _, vote := range votes {
		t.Votes = append(t.Votes, vote.Attribution)
	}
	return t, votes, err
}

// completeApproval records the missing waivers, and then countersigns the release or clears its flag.
func (r *Reviews) completeApproval(
	ctx context.Context, w *journal.Write, c *candidate, by model.Actor, req model.ApprovalRequest, approvers []string,
) error {
	forgetReview(w, c.row.Ref)
	for _, waiver := range c.Needed {
		e := ledger.Entry{Action: ledger.ReleaseWaive, Actor: string(by), Reason: req.Waive, Waiver: &waiver}
		if err := recordRelease(ctx, w, &c.row, e); err != nil {
			return err
		}
	}
	if c.row.State == ledger.Approved {
		e := ledger.Entry{Action: ledger.ReleaseClear, Actor: string(by), Reason: req.Reason}
		return recordRelease(ctx, w, &c.row, e)
	}
	a := ledger.Approval{Policy: ledger.PolicyReview, Reviewers: approvers, Waivers: slices.Concat(c.Carried, c.Needed)}
	return r.countersign(ctx, w, c, by, req.Reason, a)
}

const scanReportType = "application/vnd.assay.scan-report.v1+json"

type scanReport struct {
	MediaType string          `json:"mediaType"`
	Scanner   string          `json:"scanner"`
	Rules     manifest.Digest `json:"rules,omitzero"`
	Release   manifest.Digest `json:"release"`
	Findings  []scan.Finding  `json:"findings"`
}

// countersign fills in the approval, signs it and records it. If the transaction then fails, the signed
// blob remains, but no client accepts it, because the ledger entry that it names does not record it.
func (r *Reviews) countersign(
	ctx context.Context, w *journal.Write, c *candidate, by model.Actor, reason string, approval ledger.Approval,
) error {
	rules, blobs := r.options.Scan.Rules.Digest(), r.releases.blobs
	report, err := json.Marshal(scanReport{scanReportType, scan.Version, rules, c.row.Digest, c.Findings})
	if err != nil {
		return err
	}
	if approval.ScanReport, err = blobs.Put(report); err != nil {
		return err
	}
	approval.Origin, approval.Entry, approval.Time = r.ledger.journal.Anchor.Origin, w.Next(), w.Now
	approval.Release, approval.Submission = c.row.Release, c.Submission
	signed, err := approval.Sign(r.ledger.journal.Key)
	if err != nil {
		return err
	}
	if len(signed) > signing.MaxBundleBytes {
		return model.Errorf(model.Conflict,
			"%s needs more waivers than an approval of %d bytes can hold", c.row.Ref, signing.MaxBundleBytes)
	}
	e := ledger.Entry{Action: ledger.ReleaseApprove, Actor: string(by), Reason: reason}
	if e.Approval, err = blobs.Put(signed); err != nil {
		return err
	}
	if err := recordRelease(ctx, w, &c.row, e); err != nil {
		return err
	}
	r.releases.queueAttachment(w, &c.row)
	indexTools(&w.Rows, c.row.ApprovalEntry, c.Manifest)
	return nil
}

// Decide rejects, quarantines, reinstates or revokes, in one transaction. Withdrawing a release also quarantines
// the others of its name that run the same package version. Repeating a decision changes nothing.
func (r *Reviews) Decide(
	ctx context.Context, by model.Actor, action ledger.Action, d model.Decision,
) (model.DecisionResult, error) {
	if err := review.CheckDecision(action, d); err != nil {
		return model.DecisionResult{}, err
	}
	if action == ledger.ReleaseReinstate && d.Quarantine == 0 {
		var err error
		if d.Quarantine, err = r.shownQuarantine(ctx, by, d.Ref); err != nil {
			return model.DecisionResult{}, err
		}
	}
	// The write must not use the blobs, so a first plan brings the summaries that it needs into the cache.
	// The write meets any error again.
	early := r.code.readSummaries(ctx)
	rows, _ := r.named(ctx, d.Name)
	_, _ = review.PlanDecision(action, d, rows, early.packages)

	decide := func(w *journal.Write) (result model.DecisionResult, _ error) {
		rows, err := r.releases.named(ctx, w.View, d.Name)
		if err != nil {
			return result, err
		}
		plan, err := review.PlanDecision(action, d, rows, r.code.summaries.reader(ctx, w, nil).packages)
		if err != nil {
			return result, err
		}
		for _, step := range plan.Steps {
			row := &rows[step.Index]
			if step.Action != "" {
				e := ledger.Entry{Action: step.Action, Actor: string(by), Reason: step.Reason}
				if err := r.releases.changeState(ctx, w, row, e); err != nil {
					return result, err
				}
				forgetShown(ctx, w, by, quarantineOf(row.Ref))
				result.Changed = append(result.Changed, row.Version)
			}
			result.Releases = append(result.Releases, *row)
		}
		result.Followed, result.Notes = model.Followed(rows), plan.Notes
		return result, nil
	}
	mode := writeMode{dryRun: d.DryRun, withdraws: action != ledger.ReleaseReinstate}
	result, err := writeAs(ctx, r.ledger, mode, decide)
	result.Code = early.labels(slices.Concat(result.Releases, result.Followed))
	return result, err
}

// SamePackage returns the other releases of a name that run a package version of this one, or cannot be read.
// It leaves out rejected releases.
func (r *Reviews) SamePackage(ctx context.Context, release ledger.Release) ([]model.Release, error) {
	rows, err := r.named(ctx, release.Name)
	states := []ledger.State{ledger.Pending, ledger.Approved, ledger.Quarantined, ledger.Revoked}
	return review.PackageSource(r.code.readSummaries(ctx).packages).Sharing(release.Digest, rows, states...), err
}

func (r *Reviews) named(ctx context.Context, name manifest.Name) ([]model.Release, error) {
	return read(ctx, r.ledger, func(v *journal.View) ([]model.Release, error) { return r.releases.named(ctx, v, name) })
}
