package registry

import (
	"context"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// timeWaited returns how long ago a release was submitted, or 0 during its push.
func timeWaited(row model.Release) time.Duration {
	if row.SubmittedAt.IsZero() {
		return 0
	}
	// The time of a submission is rounded down to a second.
	return time.Since(row.SubmittedAt) - time.Second
}

// approveWhenOld approves the releases that wait only for their minimum age, as each reaches it, until ctx ends.
func (r *Reviews) approveWhenOld(ctx context.Context) {
	ticker := time.NewTicker(min(max(r.options.MinPackageAge/10, time.Second), time.Minute))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := r.approveOld(ctx); err != nil && ctx.Err() == nil {
			r.options.Log.Error("cannot list the releases that wait for their minimum age", "error", err)
		}
	}
}

func (r *Reviews) approveOld(ctx context.Context) error {
	for filter := (model.Filter{State: ledger.Pending}); ; {
		rows, err := r.releases.List(ctx, filter)
		if err != nil || len(rows) == 0 {
			return err
		}
		for _, row := range rows {
			filter.After = row.Entry
			if !review.WaitsForAge(row) || timeWaited(row) < r.options.MinPackageAge {
				continue
			}
			if err := r.approveUnlessHeld(ctx, row); err != nil && ctx.Err() == nil {
				r.options.Log.Error("cannot approve a release at its minimum age", "release", row.Ref, "error", err)
			}
		}
	}
}

// approveUnlessHeld applies the whole review rule again, so an advisory or a withdrawal that has come in the meantime
// leaves the release to a person.
func (r *Reviews) approveUnlessHeld(ctx context.Context, waiting model.Release) error {
	examine := func(v *journal.View) (candidate, error) {
		return r.examineForApproval(ctx, v, model.ApprovalRequest{Ref: waiting.Ref})
	}
	// The first look keeps no other approval waiting, and fills the caches.
	if c, err := slowRead(ctx, r.ledger, examine); err != nil || len(c.Holds) > 0 {
		return err
	}
	_, err := slowWrite(ctx, r.ledger, func(w *journal.Write) (candidate, error) {
		c, err := examine(w.View)
		if err != nil || len(c.Holds) > 0 || !review.WaitsForAge(c.row) {
			return c, err
		}
		return c, r.countersign(ctx, w, &c, "registry", "", ledger.Approval{Policy: c.Policy, Waivers: c.Carried})
	})
	return err
}
