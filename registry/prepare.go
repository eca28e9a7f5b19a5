package registry

import (
	"context"
	"errors"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
)

// prepare does in the background what a request would otherwise have to do first. A request never
// counts on it, and reports whatever fails here when it meets the same.
func (r *Registry) prepare(ctx context.Context) {
	r.catalog.renderDue(ctx)
	_ = r.journal.Read(ctx, func(v *journal.View) error { return r.tools.catchUp(ctx, v) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.catalog.index.changed:
			r.catalog.renderDue(ctx)
		}
	}
}

// renderDue takes the releases that stand for their servers first. A page of those then lies in one piece.
func (c *Catalog) renderDue(ctx context.Context) {
	for _, l := range c.index.takeDue() {
		if ctx.Err() != nil {
			return
		}
		if _, err := c.rendering(l); err != nil && !errors.Is(err, oci.ErrCorrupt) || c.unspooled.Load() {
			return
		}
	}
}

func (x *releaseIndex) takeDue() (current []*listing) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var others []*listing
	for _, s := range x.due {
		s.due, current = false, append(current, s.listings[s.current()])
		for i, l := range s.listings[:s.listed] {
			if i != s.current() {
				others = append(others, l)
			}
		}
	}
	x.due = nil
	return append(current, others...)
}
