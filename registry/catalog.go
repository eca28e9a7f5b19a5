package registry

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
)

const (
	// catalogLease bounds how long a catalog can miss another replica's decision, and how long it
	// answers without the database.
	catalogLease   = 250 * time.Millisecond
	catchUpTimeout = time.Minute
)

// A Catalog answers the MCP Registry API from memory.
//
// Editors enforce what it says, so it reads no index row: its state is the proven ledger, and its
// documents are blobs that match their digests. A decision of this replica shows at once.
type Catalog struct {
	registry *Registry
	follower journal.Follower
	index    catalogIndex
	cache    recordCache

	// turn is held by the one request that reads the ledger for all that wait.
	turn chan struct{}
	last atomic.Pointer[sighting]
}

// A sighting is a look at the ledger's head.
type sighting struct {
	began time.Time
	size  int64
}

// NewCatalog returns a registry's catalog, which reads the ledger at its first use.
func NewCatalog(r *Registry) *Catalog {
	c := &Catalog{registry: r, turn: make(chan struct{}, 1), cache: recordCache{limit: recordCacheBytes}}
	c.last.Store(&sighting{})
	return c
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
	look := &sighting{began: time.Now()}
	err := c.registry.journal.Read(ctx, func(v *journal.View) error {
		look.size = v.Status.Size
		return c.follower.Follow(ctx, v, c.index.apply, func() {})
	})
	if err == nil {
		c.last.Store(look)
	}
	return public(err)
}
