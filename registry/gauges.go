package registry

import (
	"context"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Gauges are what an operator watches.
type Gauges struct {
	Entries   int64
	StatusAge time.Duration
	// Releases and Publishers count what waits for a person; Jobs, what waits to be sent or attached.
	Releases, Publishers, Jobs int64
}

// Gauges first has the status renewed if it is due, so that its age shows whether signing works.
func (r *Registry) Gauges(ctx context.Context) (Gauges, error) {
	if _, err := r.Status(ctx, 0, manifest.Digest{}); err != nil {
		return Gauges{}, err
	}
	return read(ctx, r, func(v *journal.View) (g Gauges, err error) {
		g.Entries, g.StatusAge = v.Status.Size, time.Since(v.Status.Time)
		err = v.QueryRow(ctx, `SELECT
			(SELECT count(*) FROM releases WHERE state = 'pending' OR flagged AND state = 'approved'),
			(SELECT count(*) FROM publishers WHERE state = 'unreviewed'),
			(SELECT count(*) FROM outbox)`).Scan(&g.Releases, &g.Publishers, &g.Jobs)
		return g, err
	})
}
