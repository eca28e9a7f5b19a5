package registry

import (
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A releaseCache keeps a value for each release, and is emptied when it is full.
type releaseCache[T any] struct {
	// mu guards values. It is not held while a value is computed.
	mu     sync.Mutex
	values map[manifest.Digest]T
}

func (c *releaseCache[T]) get(release manifest.Digest) (T, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, ok := c.values[release]
	return value, ok
}

func (c *releaseCache[T]) put(release manifest.Digest, value T, limit int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil || len(c.values) >= limit {
		c.values = map[manifest.Digest]T{}
	}
	c.values[release] = value
}
