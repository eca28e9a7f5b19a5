package registry

import (
	"context"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// Review reads a release from storage, and scans and compares it anew.
func (r *Registry) Review(ctx context.Context, ref manifest.Ref) (model.Review, error) {
	return read(ctx, r, func(v *journal.View) (model.Review, error) {
		row, err := r.oneRelease(ctx, v, ref)
		if err != nil {
			return model.Review{}, err
		}
		c, a, err := r.examine(ctx, v, row)
		if err != nil {
			return model.Review{}, err
		}
		review := model.Review{Matches: a.matches, Identity: c.submission.Identity, Changes: diff.Manifests(a.previous, c.manifest), Findings: c.findings, Waived: a.carried}
		if review.NewFindings = c.findings; a.previous != nil {
			review.NewFindings = scan.New(r.scan(a.previous), c.findings)
			review.Previous = &ledger.Release{Ref: a.previous.Ref(), Digest: a.previous.Digest()}
		}
		t, err := r.tally(ctx, v, row, c)
		if err == nil {
			review.Tally = t.Tally
			review.Tools, err = r.toolMatches(ctx, v, c)
		}
		return review, err
	})
}
