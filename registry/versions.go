package registry

import (
	"context"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const listedApproved, listedWithdrawn = 16, 4

// Versions returns a name's newest approved releases and its newest withdrawn ones, newest first.
// Nothing signs it: it only tells a client which evidence to ask for.
func (r *Registry) Versions(ctx context.Context, name manifest.Name) ([]model.Version, error) {
	return read(ctx, r, func(v *journal.View) (versions []model.Version, _ error) {
		rows, err := r.releasesOf(ctx, v, manifest.Ref{Name: name})
		if err == nil {
			// Nothing in the list is proven later, so it comes from the ledger itself.
			err = r.consult(ctx, v, func(m *mirror) { rows = m.releases.named(name) })
		}
		slices.SortFunc(rows, model.CompareReleases)
		room := map[bool]int{true: listedApproved, false: listedWithdrawn}
		for _, row := range slices.Backward(rows) {
			if stands := row.State == ledger.Approved; row.ApprovalEntry != 0 && room[stands] > 0 {
				room[stands]--
				versions = append(versions, model.Version{row.Release, row.ApprovalEntry})
			}
		}
		return versions, err
	})
}
