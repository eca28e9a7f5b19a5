package registry

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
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
func (c *Catalog) Servers(ctx context.Context, q CatalogQuery) (*Answer, error) {
	if err := c.catchUp(ctx); err != nil {
		return nil, err
	}
	changes := c.index.changes.Load()
	if a := c.recent.get(q, changes); a != nil {
		return a, nil
	}
	cursor, err := q.start()
	if err != nil {
		return nil, err
	}
	limit := int(min(cmp.Or(max(q.Limit, 0), defaultCatalogPage), maxCatalogPage))
	a, err := c.page(c.index.search(cursor, limit+1), limit, cursor.Filter)
	if err == nil && !a.damaged && cursor.Filter.Search == "" {
		c.recent.put(q, changes, a)
	}
	return a, err
}

func (x *releaseIndex) search(cursor catalogCursor, limit int) []catalogHit {
	x.mu.RLock()
	defer x.mu.RUnlock()
	hits := make([]catalogHit, 0, limit)
	for number := range x.names.Find(strings.ToLower(cursor.Filter.Search), int(cursor.From.Server)) {
		// A server has one latest release, and a page must not lose it when an earlier one takes over.
		listings, first := x.current[number:number+1], 0
		if cursor.Filter.Version != latestVersion {
			if listings = x.servers[number].listings[:x.servers[number].listed]; number == int(cursor.From.Server) {
				first = int(cursor.From.Listing)
			}
		}
		for i := first; i < len(listings); i++ {
			if !cursor.Filter.keeps(listings[i]) {
				continue
			}
			if hits = append(hits, catalogHit{listings[i], catalogPlace{uint32(number), uint32(i)}}); len(hits) == limit {
				return hits
			}
		}
	}
	return hits
}

// Versions lists one server's releases, the last approved first.
func (c *Catalog) Versions(ctx context.Context, name manifest.Name, q CatalogQuery) (*Answer, error) {
	cursor, err := q.start()
	if err != nil {
		return nil, err
	}
	hits, err := c.versions(ctx, name, cursor.Filter)
	if err != nil {
		return nil, err
	}
	if q.Cursor != "" {
		hits = slices.DeleteFunc(hits, func(h catalogHit) bool { return h.place.Listing > cursor.From.Listing })
	}
	return c.page(hits, int(min(cmp.Or(max(q.Limit, 0), maxVersionsPage), maxVersionsPage)), cursor.Filter)
}

// Record returns the first of the records that [Catalog.Versions] lists.
func (c *Catalog) Record(ctx context.Context, name manifest.Name, f CatalogFilter) (*Answer, error) {
	hits, err := c.versions(ctx, name, f)
	if err != nil {
		return nil, err
	}
	a := &Answer{catalog: c}
	if err := a.add(hits[0].listing); err != nil {
		return nil, public(err)
	}
	return a.sealed(), nil
}

func (c *Catalog) versions(ctx context.Context, name manifest.Name, f CatalogFilter) (hits []catalogHit, err error) {
	if err := c.catchUp(ctx); err != nil {
		return nil, err
	}
	c.index.mu.RLock()
	defer c.index.mu.RUnlock()
	if s := c.index.byName[name.Lower()]; s != nil {
		for i, l := range slices.Backward(s.listings[:s.listed]) {
			if f.keeps(l) && (f.Version != latestVersion || i == s.current()) {
				hits = append(hits, catalogHit{l, catalogPlace{Listing: uint32(i)}})
			}
		}
	}
	if len(hits) == 0 {
		return nil, model.Errorf(model.NotFound, "%.300s is not approved in this registry", manifest.Ref{Name: name, Version: manifest.Version(f.Version)})
	}
	return hits, nil
}

func (c *Catalog) page(hits []catalogHit, limit int, f CatalogFilter) (*Answer, error) {
	a, next := &Answer{catalog: c, head: `{"servers":[`, parts: make([]part, 0, min(limit, len(hits)))}, ""
	for i, hit := range hits {
		if i == limit || a.size > maxPageBytes {
			cursor, err := catalogCursor{hit.place, f}.encode()
			if err != nil {
				return nil, err
			}
			next = `,"nextCursor":"` + cursor + `"`
			break
		}
		if err := a.add(hit.listing); errors.Is(err, oci.ErrCorrupt) {
			// One damaged blob must not take every other server from the editors.
			a.damaged = true
			c.registry.log.Error("a release is left out of the catalog", "release", hit.ref, "error", err)
		} else if err != nil {
			return nil, err
		}
	}
	a.tail = `],"metadata":{"count":` + strconv.Itoa(len(a.parts)) + next + "}}\n"
	return a.sealed(), nil
}
