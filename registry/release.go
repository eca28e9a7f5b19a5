package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// PageSize is the most that one call lists.
const PageSize = 200

// A Release is one row of the index.
type Release struct {
	ledger.Release
	Publisher ledger.PublisherID `json:"publisher"`
	// Curated means that the publisher vouches for a third party's server.
	Curated bool         `json:"curated"`
	State   ledger.State `json:"state"`
	// Flagged means that a rescan has queued this approved release for another look.
	Flagged bool `json:"flagged,omitzero"`
	// Reason says why the release is held, or gives the reason for the last decision on it.
	Reason      string    `json:"reason,omitempty"`
	SubmittedAt time.Time `json:"submittedAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
	// Entry is the index of its submission in the ledger.
	Entry int64 `json:"entry"`

	// These are 0 where there is no such entry.
	approvalEntry, setbackEntry int64
}

// apply is the one rule by which the ledger becomes the index, for a write, the mirror and an audit.
func (row *Release) apply(e ledger.Entry) {
	switch e.Action {
	case ledger.ReleaseSubmit:
		*row = Release{Release: *e.Release, Publisher: e.Submission.Publisher, Curated: e.Submission.Curated, State: ledger.Pending, SubmittedAt: e.Time.UTC(), Entry: e.Index}
	case ledger.ReleaseApprove:
		row.State, row.approvalEntry = ledger.Approved, e.Index
	case ledger.ReleaseReject:
		row.State, row.setbackEntry = ledger.Rejected, e.Index
	case ledger.ReleaseQuarantine:
		row.State, row.setbackEntry = ledger.Quarantined, e.Index
	case ledger.ReleaseRevoke:
		row.State, row.setbackEntry = ledger.Revoked, e.Index
	case ledger.ReleaseReinstate:
		if row.State = row.stateUnlessWithdrawn(); row.Flagged {
			e.Reason = "a rescan has flagged it; reinstated: " + e.Reason
		}
	case ledger.ReleaseFlag, ledger.ReleaseClear:
		row.Flagged = e.Action == ledger.ReleaseFlag
	default:
		return
	}
	row.Reason, row.UpdatedAt = e.Reason, e.Time.UTC()
}

// A release that was quarantined before its review goes back to the queue, not past it.
func (row *Release) stateUnlessWithdrawn() ledger.State {
	if row.approvalEntry == 0 {
		return ledger.Pending
	}
	return ledger.Approved
}

// record logs a decision on a release, and indexes it.
func (row *Release) record(ctx context.Context, w *journal.Write, e ledger.Entry) error {
	release := row.Release
	e.Release = &release
	e, err := w.Append(ctx, e)
	if err != nil {
		return err
	}
	row.apply(e)
	return row.index(ctx, w)
}

func (row *Release) index(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `
		INSERT INTO releases (`+releaseColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
		ON CONFLICT (digest) DO UPDATE SET (state, reason, updated_at, approval_entry, setback_entry, flagged) = ($5, $6, $8, $10, $11, $13)`,
		row.Digest.String(), row.Name, row.Version, row.Publisher, row.State, row.Reason,
		row.SubmittedAt, row.UpdatedAt, row.Entry, row.approvalEntry, row.setbackEntry, row.Curated, row.Flagged)
	return err
}

const releaseColumns = `digest, name, version, publisher, state, reason, submitted_at, updated_at, submit_entry, approval_entry, setback_entry, curated, flagged`

// scanRelease leaves the digest zero if it is malformed, which then matches nothing in the ledger.
func scanRelease(from pgx.CollectableRow) (row Release, err error) {
	var digest string
	err = from.Scan(&digest, &row.Name, &row.Version, &row.Publisher, &row.State, &row.Reason,
		&row.SubmittedAt, &row.UpdatedAt, &row.Entry, &row.approvalEntry, &row.setbackEntry, &row.Curated, &row.Flagged)
	row.Digest, _ = manifest.ParseDigest(digest)
	row.SubmittedAt, row.UpdatedAt = row.SubmittedAt.UTC(), row.UpdatedAt.UTC()
	return row, err
}

// selectReleases takes each state from the signed list of withdrawals before it takes the row's word.
func selectReleases(ctx context.Context, v *journal.View, query string, args ...any) ([]Release, error) {
	withdrawn, err := v.Withdrawn(ctx)
	if err != nil {
		return nil, err
	}
	rows, _ := v.Query(ctx, `SELECT `+releaseColumns+` FROM releases `+query, args...)
	return pgx.CollectRows(rows, func(from pgx.CollectableRow) (Release, error) {
		row, err := scanRelease(from)
		if w, ok := withdrawn[row.Digest]; ok {
			row.State, row.Reason = w.State, w.Reason
		} else if row.State != ledger.Rejected || row.approvalEntry != 0 {
			row.State = row.stateUnlessWithdrawn()
		}
		return row, err
	})
}

// submission returns the proven entry that the row claims to index.
func (row *Release) submission(ctx context.Context, v *journal.View) (ledger.Submission, error) {
	e, err := v.Entry(ctx, row.Entry)
	if err != nil {
		return ledger.Submission{}, err
	}
	if e.Action != ledger.ReleaseSubmit || *e.Release != row.Release || e.Submission.Publisher != row.Publisher {
		return ledger.Submission{}, fmt.Errorf("%w: the row of %q is not what entry %d says", journal.ErrCorrupt, row.Ref, row.Entry)
	}
	return *e.Submission, nil
}

// newest returns the approved release with the highest semantic version or, if none has one,
// that which was approved last. It returns nil if none is approved.
func newest(rows []Release) *Release {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row Release) bool { return row.State != ledger.Approved })
	if len(rows) == 0 {
		return nil
	}
	best := slices.MaxFunc(rows, byRank)
	return &best
}

func byRank(a, b Release) int {
	return cmp.Or(a.Version.Rank(b.Version), cmp.Compare(a.approvalEntry, b.approvalEntry))
}
