package registry

import (
	"context"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

// A Review is all that a reviewer needs to decide on a release.
type Review struct {
	Tally
	Identity signing.Identity `json:"identity"`
	// Previous is the newest approved release beside this one, from which Changes lead.
	// Without one, everything is added.
	Previous *ledger.Release `json:"previous,omitempty"`
	Changes  []diff.Change   `json:"changes"`
	Findings []scan.Finding  `json:"findings"`
	// NewFindings has those that Previous does not have.
	NewFindings []scan.Finding `json:"newFindings"`
	// Waived has the waivers that carry over.
	Waived []ledger.Waiver `json:"waived"`
	// Matches has what the name resembles, and Tools what the tools' names do.
	Matches []lookalike.Match `json:"matches"`
	Tools   []ToolMatch       `json:"tools"`
}

// Review reads a release from storage, and scans and compares it anew.
func (r *Registry) Review(ctx context.Context, ref manifest.Ref) (Review, error) {
	return read(ctx, r, func(v *journal.View) (Review, error) {
		row, err := r.oneRelease(ctx, v, ref)
		if err != nil {
			return Review{}, err
		}
		c, a, err := r.examine(ctx, v, row)
		if err != nil {
			return Review{}, err
		}
		review := Review{Matches: a.matches, Identity: c.submission.Identity, Changes: diff.Manifests(a.previous, c.manifest), Findings: c.findings, Waived: a.carried}
		if review.NewFindings = c.findings; a.previous != nil {
			review.NewFindings = scan.New(r.scan(a.previous), c.findings)
			review.Previous = &ledger.Release{Ref: a.previous.Ref(), Digest: a.previous.Digest()}
		}
		if review.Tally, err = r.tally(ctx, v, row, c); err == nil {
			review.Tools, err = r.toolMatches(ctx, v, c)
		}
		return review, err
	})
}
