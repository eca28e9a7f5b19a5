// Package catalog answers the MCP Registry API from memory, and searches the servers through an index in Postgres.
//
// The registry feeds proven ledger entries to an [Index], and a [Catalog] answers from that. Editors enforce what
// the catalog says, so it trusts no database row: its state is the ledger, and its documents are blobs that match
// their digests. A decision on this replica shows at once, and one on another replica shows within 250 ms.
//
// The Go names here are not supported API.
package catalog

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"hash/maphash"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/spool"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// maxAge is how long the catalog answers without asking the database for the ledger's head.
	maxAge               = 250 * time.Millisecond
	catchUpTimeout       = time.Minute
	compressedCacheBytes = 256 << 20

	latestVersion = "latest"
	defaultPage   = 30
	maxPage       = 100
	// maxVersionsPage is large, because clients expect all versions of a server in one answer.
	maxVersionsPage = 5000
	// A page ends with the record that takes it past maxPageBytes.
	maxPageBytes = 8 << 20
	// maxCachedQueryBytes is well above the length of a real cursor and version.
	maxCachedQueryBytes = 512
)

// Options connect a catalog to its registry.
type Options struct {
	// Dir is the folder for the catalog's temporary files.
	Dir    string
	Origin ledger.Origin
	Index  *Index
	Blobs  *oci.Store
	DB     *pgxpool.Pool
	Log    *slog.Logger
	// KnownSize returns the size of the newest ledger that this replica has seen, without any I/O.
	KnownSize func() int64
	// CatchUp brings Index up to the ledger's head in the database, and returns the ledger's size.
	CatchUp func(context.Context) (int64, error)
}

// A Catalog lists and searches the releases that were approved. It is safe for concurrent use.
type Catalog struct {
	options  Options
	index    *Index
	renderer renderer
	// compressed has compressed answers by their tags.
	compressed spool.Cache
	// pages has recent pages of the server list, since every editor asks for the same ones. Searches are left out.
	pages [4096]atomic.Pointer[cachedPage]
	seed  maphash.Seed

	// catchingUp is a lock, held by the one request that reads the ledger for all that wait.
	catchingUp chan struct{}
	lastHead   atomic.Pointer[headCheck]
	// updatingTable is a lock, held by the one caller that writes the search's table.
	updatingTable chan struct{}
}

// A headCheck records when the catalog began to read the ledger's head, and the size that it found.
type headCheck struct {
	began time.Time
	size  int64
}

// A cachedPage is valid only while [Index.changes] equals its own count.
type cachedPage struct {
	query   Query
	changes int64
	answer  *Answer
}

// New returns a catalog. Run [Catalog.Prerender] in the background to make first requests fast.
func New(o Options) *Catalog {
	c := &Catalog{options: o, index: o.Index, seed: maphash.MakeSeed(), catchingUp: make(chan struct{}, 1)}
	c.renderer.origin, c.renderer.blobs, c.renderer.log = o.Origin, o.Blobs, o.Log
	c.renderer.records.Dir, c.renderer.summaries.Dir = o.Dir, o.Dir
	c.compressed.Dir, c.compressed.Limit = o.Dir, compressedCacheBytes
	c.updatingTable = make(chan struct{}, 1)
	c.lastHead.Store(&headCheck{})
	return c
}

// Close removes the catalog's temporary files.
func (c *Catalog) Close() {
	c.lastHead.Store(&headCheck{})
	c.renderer.records.Close()
	c.renderer.summaries.Close()
	c.compressed.Close()
}

// Prerender renders and indexes new and changed releases until ctx ends. Requests do not depend on it: they do what is
// missing, and report any error themselves.
func (c *Catalog) Prerender(ctx context.Context) {
	// At a start every release is due, and searches should not wait until all are rendered.
	var first sync.WaitGroup
	defer first.Wait()
	first.Go(func() { _ = c.updateTable(ctx, nil) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.index.changed:
			c.renderer.renderAll(ctx, c.index.takeDue())
			_ = c.updateTable(ctx, nil)
		}
	}
}

// catchUp brings the index up to the ledger's head, unless that was done within maxAge.
func (c *Catalog) catchUp(ctx context.Context) error {
	arrived := time.Now()
	if last := c.lastHead.Load(); arrived.Sub(last.began) < maxAge && c.options.KnownSize() == last.size {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	select {
	case c.catchingUp <- struct{}{}:
		defer func() { <-c.catchingUp }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.lastHead.Load().began.After(arrived) {
		return nil
	}
	began := time.Now()
	size, err := c.options.CatchUp(ctx)
	if err == nil {
		c.lastHead.Store(&headCheck{began, size})
	}
	return err
}

// A Filter narrows a catalog. Its zero value keeps every approved release.
type Filter struct {
	// Search is a part of the name, in upper or lower case.
	Search string `json:"q,omitzero"`
	// Version is an exact version, or "latest".
	Version string `json:"v,omitzero"`
	// Since keeps what has changed in or after that second of Unix time. The ledger has no finer times.
	Since int64 `json:"t,omitzero"`
	// Withdrawn adds the releases that were approved and then withdrawn.
	Withdrawn bool `json:"w,omitzero"`
}

// keeps accepts any version for "latest", so the caller must then pass only a server's current release.
func (f *Filter) keeps(l *listing) bool {
	return (l.active() || f.Withdrawn) && l.changedAt >= f.Since &&
		(f.Version == "" || f.Version == latestVersion || f.Version == string(l.ref.Version))
}

// A Query asks for one page.
type Query struct {
	Filter
	// Cursor is the nextCursor of the previous page. Its filter replaces the query's.
	Cursor string
	// Limit is lowered to what the catalog allows. 0 means the default.
	Limit int64
}

// A position is where a listing is in the index.
type position struct {
	Server  uint32 `json:"s"`
	Listing uint32 `json:"l"`
}

// A cursor says where the next page starts. It includes the filter, because VS Code does not repeat that.
type cursor struct {
	From   position `json:"p"`
	Filter Filter   `json:"f"`
}

type hit struct {
	*listing
	at position
}

func (q Query) start() (from cursor, err error) {
	if q.Cursor == "" {
		return cursor{Filter: q.Filter}, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	if err != nil || json.Unmarshal(data, &from, json.RejectUnknownMembers(true)) != nil {
		return from, model.Errorf(model.Invalid, "cursor: this is not the nextCursor of an earlier page")
	}
	return from, nil
}

// Servers lists releases by server. Servers and their releases are in the order of first approval.
func (c *Catalog) Servers(ctx context.Context, q Query) (*Answer, error) {
	if err := c.catchUp(ctx); err != nil {
		return nil, err
	}
	// The count is read before the page is chosen, so a change in between makes the cached page invalid.
	changes := c.index.changes.Load()
	slot := &c.pages[maphash.Comparable(c.seed, q)%uint64(len(c.pages))]
	if cached := slot.Load(); cached != nil && cached.query == q && cached.changes == changes {
		return cached.answer, nil
	}
	from, err := q.start()
	if err != nil {
		return nil, err
	}
	limit := int(min(cmp.Or(max(q.Limit, 0), defaultPage), maxPage))
	a, err := c.page(c.index.find(from, limit+1), limit, from.Filter)
	isSearch := q.Search != "" || from.Filter.Search != ""
	if err == nil && !a.incomplete && !isSearch && len(q.Cursor)+len(q.Version) <= maxCachedQueryBytes {
		// The strings are parts of a request that may be far longer, which the cache must not keep in memory.
		q.Cursor, q.Version, q.Search = strings.Clone(q.Cursor), strings.Clone(q.Version), ""
		slot.Store(&cachedPage{q, changes, a})
	}
	return a, err
}

func (x *Index) find(from cursor, limit int) []hit {
	x.mu.RLock()
	defer x.mu.RUnlock()
	hits := make([]hit, 0, limit)
	for number := range x.names.Find(strings.ToLower(from.Filter.Search), int(from.From.Server)) {
		// For "latest" the cursor's listing is ignored, because an earlier release may have become the latest.
		listings, first := x.current[number:number+1], 0
		if from.Filter.Version != latestVersion {
			listings = x.servers[number].listings[:x.servers[number].listed]
			if number == int(from.From.Server) {
				first = int(from.From.Listing)
			}
		}
		for i := first; i < len(listings); i++ {
			if from.Filter.keeps(listings[i]) {
				hits = append(hits, hit{listings[i], position{uint32(number), uint32(i)}})
			}
			if len(hits) == limit {
				return hits
			}
		}
	}
	return hits
}

// Versions lists one server's releases, the last approved first.
func (c *Catalog) Versions(ctx context.Context, name manifest.Name, q Query) (*Answer, error) {
	from, err := q.start()
	if err != nil {
		return nil, err
	}
	hits, err := c.versions(ctx, name, from.Filter)
	if err != nil {
		return nil, err
	}
	if q.Cursor != "" {
		hits = slices.DeleteFunc(hits, func(h hit) bool { return h.at.Listing > from.From.Listing })
	}
	return c.page(hits, int(min(cmp.Or(max(q.Limit, 0), maxVersionsPage), maxVersionsPage)), from.Filter)
}

// Record returns the first of the records that [Catalog.Versions] lists.
func (c *Catalog) Record(ctx context.Context, name manifest.Name, f Filter) (*Answer, error) {
	hits, err := c.versions(ctx, name, f)
	if err != nil {
		return nil, err
	}
	a := &Answer{catalog: c}
	if err := a.add(hits[0].listing); err != nil {
		return nil, refuseIfCorrupt(err)
	}
	return a.withTag(), nil
}

func (c *Catalog) versions(ctx context.Context, name manifest.Name, f Filter) (hits []hit, err error) {
	if err := c.catchUp(ctx); err != nil {
		return nil, err
	}
	c.index.mu.RLock()
	defer c.index.mu.RUnlock()
	if s := c.index.byName[name.Lower()]; s != nil {
		for i, l := range slices.Backward(s.listings[:s.listed]) {
			if f.keeps(l) && (f.Version != latestVersion || i == s.current()) {
				hits = append(hits, hit{l, position{Listing: uint32(i)}})
			}
		}
	}
	if len(hits) == 0 {
		ref := manifest.Ref{Name: name, Version: manifest.Version(f.Version)}
		return nil, model.Errorf(model.NotFound, "%.300s is not approved in this registry", ref)
	}
	return hits, nil
}

func (c *Catalog) page(hits []hit, limit int, f Filter) (*Answer, error) {
	a := &Answer{catalog: c, head: `{"servers":[`, parts: make([]part, 0, min(limit, len(hits)))}
	var next string
	for i, h := range hits {
		if i == limit || a.size > maxPageBytes {
			data, err := json.Marshal(cursor{h.at, f})
			if err != nil {
				return nil, err
			}
			next = `,"nextCursor":"` + base64.RawURLEncoding.EncodeToString(data) + `"`
			break
		}
		if err := a.add(h.listing); errors.Is(err, oci.ErrCorrupt) {
			// One damaged blob must not hide every other server from the editors.
			a.incomplete = true
			c.options.Log.Error("a release is left out of the catalog", "release", h.ref, "error", err)
		} else if err != nil {
			return nil, err
		}
	}
	a.tail = `],"metadata":{"count":` + strconv.Itoa(len(a.parts)) + next + "}}\n"
	return a.withTag(), nil
}

func refuseIfCorrupt(err error) error {
	if errors.Is(err, oci.ErrCorrupt) {
		return model.Errorf(model.Corrupt, "%v", err)
	}
	return err
}
