package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// List is [Releases.List], with the present reasons and the votes of the releases that wait for a person.
func (r *Reviews) List(ctx context.Context, f model.Filter) ([]model.Listed, error) {
	rows, err := r.releases.List(ctx, f)
	if err != nil {
		return nil, err
	}
	listed, err := r.explain(ctx, rows)
	label := r.code.Labeler(ctx)
	for i := range listed {
		listed[i].Code = label(listed[i].Digest)
	}
	return listed, err
}

// Queue returns one page of the releases that wait for a person, oldest first, and how many wait in all.
func (r *Reviews) Queue(ctx context.Context, skip int) (page []model.Listed, total int, err error) {
	rows, err := readState(ctx, r.ledger, func(s *state.State) (rows []model.Release) {
		rows, total = s.Releases.Queue(skip, model.ConsolePage)
		return rows
	})
	if err == nil {
		page, err = r.explain(ctx, rows)
	}
	return page, total, err
}

// explain assesses each waiting release again, because what held it at its push may have changed.
func (r *Reviews) explain(ctx context.Context, rows []model.Release) ([]model.Listed, error) {
	const unreadable = "it cannot be read from the registry's storage"
	var storageDown bool
	return collect(rows, func(row model.Release) (model.Listed, error) {
		if !row.IsQueued() {
			return model.Listed{Release: row}, nil
		}
		row.Reason = unreadable
		if storageDown {
			return model.Listed{Release: row}, nil
		}
		t, err := slowRead(ctx, r.ledger, func(v *journal.View) (model.Tally, error) {
			c, err := r.examine(ctx, v, row)
			if err != nil {
				return model.Tally{}, err
			}
			t, _, err := r.tally(ctx, v, &c)
			return t, err
		})
		if err != nil {
			// A release that cannot be read must stay in the list, so that it can be rejected.
			r.options.Log.Error("cannot assess a waiting release", "release", row.Ref, "error", err)
			storageDown = model.CodeOf(err) == ""
			return model.Listed{Release: row}, ctx.Err()
		}
		return model.Listed{Release: t.Release, Approvers: t.Approvers, Required: t.Required, Votes: t.Votes}, nil
	})
}

// holds says why a stored release waits for a person. It is empty if the release does not wait.
func (c *candidate) holds() (holds []string) {
	switch {
	case !c.row.IsQueued():
		return nil
	case c.row.State == ledger.Approved && len(c.Needed) > 0:
		holds = []string{fmt.Sprintf("a rescan has flagged findings (%d)", len(c.Needed))}
	case c.row.State == ledger.Approved:
		holds = []string{"a rescan flagged it, though no finding needs a waiver now"}
	case len(c.Holds) == 0 && review.WaitsForAge(c.row):
		holds = []string{"its code has reached the minimum age, so the registry is about to approve it"}
	case len(c.Holds) == 0:
		holds = []string{"what held it at its push no longer applies, but a waiting release always needs a person"}
	default:
		holds = slices.Clone(c.Holds)
	}
	if c.notAdmitted != nil {
		holds = append(holds, "it cannot be approved now: "+c.notAdmitted.Error())
	}
	return holds
}

// explained returns the release with its present reason for waiting, if it waits.
func (c *candidate) explained() model.Release {
	row := c.row
	if row.IsQueued() {
		row.Reason = strings.Join(c.holds(), "; ")
	}
	return row
}
