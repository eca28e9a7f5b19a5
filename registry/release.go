package registry

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// record logs a decision on a release, and indexes it.
func recordRelease(ctx context.Context, row *model.Release, w *journal.Write, e ledger.Entry) error {
	release := row.Release
	e.Release = &release
	e, err := w.Append(ctx, e)
	if err != nil {
		return err
	}
	row.Apply(e)
	return indexRelease(ctx, row, w)
}

func indexRelease(ctx context.Context, row *model.Release, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `
		INSERT INTO releases (`+releaseColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
		ON CONFLICT (digest) DO UPDATE SET (state, reason, updated_at, approval_entry, setback_entry, flagged) = ($5, $6, $8, $10, $11, $13)`,
		row.Digest.String(), row.Name, row.Version, row.Publisher, row.State, row.Reason,
		row.SubmittedAt, row.UpdatedAt, row.Entry, row.ApprovalEntry, row.SetbackEntry, row.Curated, row.Flagged)
	return err
}

const releaseColumns = `digest, name, version, publisher, state, reason, submitted_at, updated_at, submit_entry, approval_entry, setback_entry, curated, flagged`

// scanRelease leaves the digest zero if it is malformed, which then matches nothing in the ledger.
func scanRelease(from pgx.CollectableRow) (row model.Release, err error) {
	var digest string
	err = from.Scan(&digest, &row.Name, &row.Version, &row.Publisher, &row.State, &row.Reason,
		&row.SubmittedAt, &row.UpdatedAt, &row.Entry, &row.ApprovalEntry, &row.SetbackEntry, &row.Curated, &row.Flagged)
	row.Digest, _ = manifest.ParseDigest(digest)
	row.SubmittedAt, row.UpdatedAt = row.SubmittedAt.UTC(), row.UpdatedAt.UTC()
	return row, err
}

// selectReleases takes each state from the signed list of withdrawals before it takes the row's word.
func selectReleases(ctx context.Context, v *journal.View, query string, args ...any) ([]model.Release, error) {
	withdrawn, err := v.Withdrawn(ctx)
	if err != nil {
		return nil, err
	}
	rows, _ := v.Query(ctx, `SELECT `+releaseColumns+` FROM releases `+query, args...)
	return pgx.CollectRows(rows, func(from pgx.CollectableRow) (model.Release, error) {
		row, err := scanRelease(from)
		if w, ok := withdrawn[row.Digest]; ok {
			row.State, row.Reason = w.State, w.Reason
		} else if row.State != ledger.Rejected || row.ApprovalEntry != 0 {
			row.State = row.StateUnlessWithdrawn()
		}
		return row, err
	})
}

// submission returns the proven entry that the row claims to index.
func submissionOf(ctx context.Context, row *model.Release, v *journal.View) (ledger.Submission, error) {
	e, err := v.Entry(ctx, row.Entry)
	if err != nil {
		return ledger.Submission{}, err
	}
	if e.Action != ledger.ReleaseSubmit || *e.Release != row.Release || e.Submission.Publisher != row.Publisher {
		return ledger.Submission{}, fmt.Errorf("%w: the row of %q is not what entry %d says", journal.ErrCorrupt, row.Ref, row.Entry)
	}
	return *e.Submission, nil
}
