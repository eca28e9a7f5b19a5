package registry

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	defaultCatalogPage = 30
	maxCatalogPage     = 100
	// Clients expect all versions of a server in one answer.
	maxVersionsPage = 5000
	// A page ends with the record that takes it past this size.
	maxPageBytes = 8 << 20
)

type catalogHit struct {
	*listing
	place catalogPlace
}

// Servers lists releases by server, each in the order of first approval.
func (c *Catalog) Servers(ctx context.Context, q CatalogQuery) (CatalogPage, error) {
	cursor, err := q.start()
	if err == nil {
		err = c.catchUp(ctx)
	}
	if err != nil {
		return CatalogPage{}, err
	}
	limit := int(min(cmp.Or(max(q.Limit, 0), defaultCatalogPage), maxCatalogPage))
	return c.page(c.index.search(cursor, limit+1), limit, cursor.Filter)
}

func (x *catalogIndex) search(cursor catalogCursor, limit int) []catalogHit {
	x.mu.RLock()
	defer x.mu.RUnlock()
	hits := make([]catalogHit, 0, limit)
	for number := range x.names.Find(strings.ToLower(cursor.Filter.Search), int(cursor.From.Server)) {
		s, first := &x.servers[number], 0
		// A server has one latest release, and a page must not lose it when an earlier one takes over.
		if number == int(cursor.From.Server) && cursor.Filter.Version != latestVersion {
			first = int(cursor.From.Listing)
		}
		for i := first; i < len(s.listings); i++ {
			if !cursor.Filter.keeps(s, i) {
				continue
			}
			if hits = append(hits, catalogHit{s.listings[i], catalogPlace{uint32(number), uint32(i)}}); len(hits) == limit {
				return hits
			}
		}
	}
	return hits
}

// Versions lists one server's releases, the last approved first.
func (c *Catalog) Versions(ctx context.Context, name manifest.Name, q CatalogQuery) (CatalogPage, error) {
	cursor, err := q.start()
	if err != nil {
		return CatalogPage{}, err
	}
	hits, err := c.versions(ctx, name, cursor.Filter)
	if err != nil {
		return CatalogPage{}, err
	}
	if q.Cursor != "" {
		hits = slices.DeleteFunc(hits, func(h catalogHit) bool { return h.place.Listing > cursor.From.Listing })
	}
	return c.page(hits, int(min(cmp.Or(max(q.Limit, 0), maxVersionsPage), maxVersionsPage)), cursor.Filter)
}

// Record returns the first of the records that [Catalog.Versions] lists.
func (c *Catalog) Record(ctx context.Context, name manifest.Name, f CatalogFilter) ([]byte, error) {
	hits, err := c.versions(ctx, name, f)
	if err != nil {
		return nil, err
	}
	record, err := c.record(hits[0].listing)
	return record, public(err)
}

func (c *Catalog) versions(ctx context.Context, name manifest.Name, f CatalogFilter) (hits []catalogHit, err error) {
	if err := c.catchUp(ctx); err != nil {
		return nil, err
	}
	c.index.mu.RLock()
	defer c.index.mu.RUnlock()
	if s := c.index.server(name); s != nil {
		for i, l := range slices.Backward(s.listings) {
			if f.keeps(s, i) {
				hits = append(hits, catalogHit{l, catalogPlace{Listing: uint32(i)}})
			}
		}
	}
	if len(hits) == 0 {
		return nil, refuse(NotFound, "%.300s is not approved in this registry", manifest.Ref{Name: name, Version: manifest.Version(f.Version)})
	}
	return hits, nil
}

func (c *Catalog) page(hits []catalogHit, limit int, f CatalogFilter) (CatalogPage, error) {
	page, size := CatalogPage{Records: make([][]byte, 0, min(limit, len(hits)))}, 0
	for i, hit := range hits {
		if i == limit || size > maxPageBytes {
			next, err := catalogCursor{hit.place, f}.encode()
			return CatalogPage{page.Records, next}, err
		}
		switch record, err := c.record(hit.listing); {
		case errors.Is(err, oci.ErrCorrupt):
			// One damaged blob must not take every other server from the editors.
			c.registry.log.Error("a release is left out of the catalog", "release", hit.Ref, "error", err)
		case err != nil:
			return CatalogPage{}, err
		default:
			page.Records, size = append(page.Records, record), size+len(record)
		}
	}
	return page, nil
}
