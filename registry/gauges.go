package registry

import (
	"context"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Gauges first has the status renewed if it is due, so that its age shows whether signing works.
func (r *Registry) Gauges(ctx context.Context) (model.Gauges, error) {
	if _, err := r.Status(ctx, 0, manifest.Digest{}); err != nil {
		return model.Gauges{}, err
	}
	return read(ctx, r, func(v *journal.View) (g model.Gauges, err error) {
		g.Entries, g.StatusAge = v.Status.Size, time.Since(v.Status.Time)
		err = v.QueryRow(ctx, `SELECT
			(SELECT count(*) FROM releases WHERE state = 'pending' OR flagged AND state = 'approved'),
			(SELECT count(*) FROM publishers WHERE state = 'unreviewed'),
			(SELECT count(*) FROM outbox)`).Scan(&g.Releases, &g.Publishers, &g.Jobs)
		return g, err
	})
}
