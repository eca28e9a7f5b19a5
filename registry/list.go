package registry

import (
	"context"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A Filter narrows a list of releases. Its zero value lists all.
type Filter struct {
	Name  manifest.Name
	State ledger.State
	// Queued keeps what waits for a person: pending releases, and approved ones that a rescan has flagged.
	Queued bool
	// After is the Entry of the last release of the page before.
	After int64
}

// Releases returns up to [PageSize] releases, oldest first, from the ledger itself.
func (r *Registry) Releases(ctx context.Context, f Filter) ([]Release, error) {
	if !slices.Contains([]ledger.State{"", ledger.Pending, ledger.Approved, ledger.Rejected, ledger.Quarantined, ledger.Revoked}, f.State) {
		return nil, refuse(Invalid, "%.80q is not a state: want pending, approved, rejected, quarantined or revoked", f.State)
	}
	return read(ctx, r, func(v *journal.View) (rows []Release, err error) {
		err = r.consult(ctx, v, func(m *mirror) { rows = m.releases.list(f) })
		return rows, err
	})
}

func (f Filter) keeps(p phase) bool {
	return (f.State == "" || f.State == p.state()) && (!f.Queued || p.queued())
}

func (x *releaseIndex) list(f Filter) (rows []Release) {
	if f.Name != "" {
		rows = slices.DeleteFunc(x.named(f.Name), func(row Release) bool { return row.Entry <= f.After || !f.keeps(phaseOf(row)) })
		return rows[:min(len(rows), PageSize)]
	}
	for i := x.submittedAfter(f.After); i < len(x.phases) && len(rows) < PageSize; i++ {
		if f.keeps(x.phases[i]) {
			rows = append(rows, x.submitted[i].row())
		}
	}
	return rows
}

// Lookup returns where one release stands, which the ledger tells anyone too. An approval is proven first.
func (r *Registry) Lookup(ctx context.Context, ref manifest.Ref) (*Release, error) {
	return read(ctx, r, func(v *journal.View) (*Release, error) {
		row, err := r.oneRelease(ctx, v, ref)
		if err == nil && row.State == ledger.Approved {
			_, err = r.evidence(ctx, v, row)
		}
		return row, err
	})
}
