package registry

import (
	"context"
	"errors"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/signing/manifest"
)

// readAhead is how many manifests are read at once, while those before them are rendered.
const readAhead = 4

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
	due := c.index.takeDue()
	var ahead []reading
	for len(due) > 0 || len(ahead) > 0 {
		for ; len(due) > 0 && len(ahead) < readAhead; due = due[1:] {
			if due[0].rendered.Load() == nil {
				ahead = append(ahead, c.read(due[0]))
			}
		}
		if len(ahead) == 0 {
			return
		}
		select {
		case <-ctx.Done():
			return
		case from := <-ahead[0].done:
			if _, err := c.rendering(ahead[0].listing, from); err != nil && !errors.Is(err, oci.ErrCorrupt) || c.unspooled.Load() {
				return
			}
		}
		ahead = ahead[1:]
	}
}

// A reading is a listing whose manifest is on its way from storage.
type reading struct {
	listing *listing
	done    chan source
}

func (c *Catalog) read(l *listing) reading {
	done := make(chan source, 1)
	go func() {
		data, err := c.registry.blobs.Get(l.digest)
		done <- func(manifest.Digest) ([]byte, error) { return data, err }
	}()
	return reading{l, done}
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
