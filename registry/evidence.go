package registry

import (
	"context"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

// Evidence returns the signed files of a release that was approved, also if it has been withdrawn
// since: the status says that, under a signature. A ref without a version means the newest.
func (r *Registry) Evidence(ctx context.Context, ref manifest.Ref) (ledger.Evidence, error) {
	return read(ctx, r, func(v *journal.View) (ledger.Evidence, error) {
		rows, err := r.releasesOf(ctx, v, ref)
		if err != nil {
			return ledger.Evidence{}, err
		}
		row := model.Newest(rows)
		for _, candidate := range slices.Backward(rows) {
			if row == nil && candidate.ApprovalEntry != 0 {
				row = &candidate
			}
		}
		if row == nil {
			last := rows[len(rows)-1]
			return ledger.Evidence{}, model.Errorf(model.NotFound, "%s has not been approved: it is %s", last.Ref, last.State)
		}
		return r.evidence(ctx, v, row)
	})
}

// evidence goes from the row to the ledger, and from there by digest to the blobs.
func (r *Registry) evidence(ctx context.Context, v *journal.View, row *model.Release) (ledger.Evidence, error) {
	submission, err := submissionOf(ctx, row, v)
	if err != nil {
		return ledger.Evidence{}, err
	}
	approved, err := v.Entry(ctx, row.ApprovalEntry)
	if err != nil {
		return ledger.Evidence{}, err
	}
	if approved.Action != ledger.ReleaseApprove || *approved.Release != row.Release {
		return ledger.Evidence{}, fmt.Errorf("%w: entry %d is not the approval of %s", journal.ErrCorrupt, row.ApprovalEntry, row.Ref)
	}
	return r.stored(row.Digest, submission, approved.Approval)
}

// stored reads a release's blobs. The approval's digest is zero if there is none.
func (r *Registry) stored(release manifest.Digest, s ledger.Submission, approval manifest.Digest) (e ledger.Evidence, err error) {
	if e.Manifest, err = r.blobs.GetArtifact(s.Artifact, release); err != nil {
		return e, err
	}
	if e.Bundle, err = r.blobs.Get(s.Bundle); err != nil || approval.IsZero() {
		return e, err
	}
	e.Approval, err = r.blobs.Get(approval)
	return e, err
}

// storedLimits apply to what is stored already, which a lowered limit must not make unreadable.
var storedLimits = manifest.Limits{Bytes: 1 << 30, Definitions: 1 << 30, Depth: 10000}

// signatures applies the client's own check to stored evidence.
func (r *Registry) signatures(e ledger.Evidence) (*manifest.Manifest, ledger.Approval, error) {
	m, approval, err := verify.Signatures(r.Anchor(), r.roots(), e, storedLimits)
	if cause := r.unchecked(err); cause != nil {
		return nil, ledger.Approval{}, cause
	}
	if err != nil {
		err = fmt.Errorf("%w: %w", journal.ErrCorrupt, err)
	}
	return m, approval, err
}
