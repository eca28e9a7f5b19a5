package registry

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/spool"
)

const (
	// catalogLease bounds how long a catalog can miss another replica's decision, and how long it
	// answers without the database.
	catalogLease   = 250 * time.Millisecond
	catchUpTimeout = time.Minute
	packedBytes    = 256 << 20
)

// A Catalog answers the MCP Registry API without a query.
//
// Editors enforce what it says, so it reads no index row: its state is the proven ledger, and its
// documents are blobs that match their digests. A decision of this replica shows at once.
type Catalog struct {
	registry *Registry
	index    *releaseIndex
	// records and summaries have what was rendered of the listings, and packed compressed answers by their tags.
	records, summaries spool.File
	packed             spool.Cache
	// unspooled says that the last write to a spool failed.
	unspooled atomic.Bool
	renderers [64]sync.Mutex
	recent    recentAnswers

	// turn is held by the one request that reads the ledger for all that wait.
	turn chan struct{}
	last atomic.Pointer[sighting]
}

// A sighting is a look at the ledger's head.
type sighting struct {
	began time.Time
	size  int64
}

// Catalog returns the registry's catalog.
func (r *Registry) Catalog() *Catalog { return r.catalog }

func newCatalog(r *Registry) *Catalog {
	dir := r.options.Dir
	c := &Catalog{
		registry: r, index: r.mirror.releases, turn: make(chan struct{}, 1),
		records: spool.File{Dir: dir}, summaries: spool.File{Dir: dir}, packed: spool.Cache{Dir: dir, Limit: packedBytes},
	}
	c.recent.seed = maphash.MakeSeed()
	c.last.Store(&sighting{})
	return c
}

func (c *Catalog) close() {
	c.last.Store(&sighting{})
	c.records.Close()
	c.summaries.Close()
	c.packed.Close()
}

// catchUp brings the index to the ledger's head.
func (c *Catalog) catchUp(ctx context.Context) error {
	arrived := time.Now()
	if last := c.last.Load(); arrived.Sub(last.began) < catalogLease && c.registry.journal.Size() == last.size {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.last.Load().began.After(arrived) {
		return nil
	}
	seen := &sighting{began: time.Now()}
	size, err := c.registry.follow(ctx)
	if seen.size = size; err == nil {
		c.last.Store(seen)
	}
	return err
}

// follow brings the mirror to the ledger's head, and returns its size.
func (r *Registry) follow(ctx context.Context) (int64, error) {
	return read(ctx, r, func(v *journal.View) (int64, error) { return v.Status.Size, r.consult(ctx, v, func(*mirror) {}) })
}
