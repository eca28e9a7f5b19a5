package registry

import (
	"context"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Releases returns up to [PageSize] releases, oldest first, from the ledger itself.
func (r *Registry) Releases(ctx context.Context, f model.Filter) ([]model.Release, error) {
	if !slices.Contains([]ledger.State{"", ledger.Pending, ledger.Approved, ledger.Rejected, ledger.Quarantined, ledger.Revoked}, f.State) {
		return nil, model.Errorf(model.Invalid, "%.80q is not a state: want pending, approved, rejected, quarantined or revoked", f.State)
	}
	return read(ctx, r, func(v *journal.View) (rows []model.Release, err error) {
		err = r.consult(ctx, v, func(m *mirror) { rows = m.releases.list(f) })
		return rows, err
	})
}

func keeps(f model.Filter, p phase) bool {
	return (f.State == "" || f.State == p.state()) && (!f.Queued || p.queued())
}

func (x *releaseIndex) list(f model.Filter) (rows []model.Release) {
	if f.Name != "" {
		rows = slices.DeleteFunc(x.named(f.Name), func(row model.Release) bool { return row.Entry <= f.After || !keeps(f, phaseOf(row)) })
		return rows[:min(len(rows), model.PageSize)]
	}
	for i := x.submittedAfter(f.After); i < len(x.phases) && len(rows) < model.PageSize; i++ {
		if keeps(f, x.phases[i]) {
			rows = append(rows, x.submitted[i].row())
		}
	}
	return rows
}

// Lookup returns where one release stands, which the ledger tells anyone too. An approval is proven first.
func (r *Registry) Lookup(ctx context.Context, ref manifest.Ref) (*model.Release, error) {
	return read(ctx, r, func(v *journal.View) (*model.Release, error) {
		row, err := r.oneRelease(ctx, v, ref)
		if err == nil && row.State == ledger.Approved {
			_, err = r.evidence(ctx, v, row)
		}
		return row, err
	})
}
