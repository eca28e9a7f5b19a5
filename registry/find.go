package registry

import (
	"context"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// named returns the releases of a name, oldest first. A write takes them from the ledger itself.
// A read takes the index, and proves what it goes on to hand out.
func (r *Registry) named(ctx context.Context, v *journal.View, name manifest.Name) (rows []model.Release, err error) {
	if !v.Locked {
		return selectReleases(ctx, v, `WHERE lower(name COLLATE "C") = $1 ORDER BY submit_entry`, name.Lower())
	}
	err = r.consult(ctx, v, func(m *mirror) { rows = m.releases.named(name) })
	return rows, err
}

// inUse returns the pending and approved releases that match, oldest first, from the ledger itself.
func (r *Registry) inUse(ctx context.Context, w *journal.Write, match func(model.Release) bool) (rows []model.Release, err error) {
	// The list has what this transaction has withdrawn already, which the mirror has not.
	withdrawn, err := w.Withdrawn(ctx)
	if err != nil {
		return nil, err
	}
	err = r.consult(ctx, w.View, func(m *mirror) {
		for _, l := range m.releases.submitted {
			if _, gone := withdrawn[l.digest]; !gone && l.state() != ledger.Rejected && match(l.row()) {
				rows = append(rows, l.row())
			}
		}
	})
	return rows, err
}

// releasesOf returns the release that ref names or, without a version, all of that name.
func (r *Registry) releasesOf(ctx context.Context, v *journal.View, ref manifest.Ref) ([]model.Release, error) {
	rows, err := r.named(ctx, v, ref.Name)
	rows = slices.DeleteFunc(rows, func(row model.Release) bool { return ref.Version != "" && row.Version != ref.Version })
	if err == nil && len(rows) == 0 {
		err = model.Errorf(model.NotFound, "%s is not in this registry", ref)
	}
	return rows, err
}

func (r *Registry) oneRelease(ctx context.Context, v *journal.View, ref manifest.Ref) (*model.Release, error) {
	if ref.Version == "" {
		return nil, model.Errorf(model.Invalid, "name one release, as %s@VERSION", ref.Name)
	}
	rows, err := r.releasesOf(ctx, v, ref)
	if err != nil {
		return nil, err
	}
	return &rows[0], nil
}
