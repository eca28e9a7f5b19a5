package spool

import "sync"

// entryBytes is the least that a value counts for, which bounds the keys in memory too.
const entryBytes = 4 << 10

// A Cache keeps values by key, in a [File] in Dir. It starts afresh when they pass Limit bytes.
// A value that cannot be written or read is a miss.
type Cache struct {
	Dir   string
	Limit int

	mu    sync.Mutex
	file  *File
	spans map[string]Span
	size  int
}

// Append puts the key's value on the end of dst.
func (c *Cache) Append(dst []byte, key string) (_ []byte, found bool) {
	c.mu.Lock()
	file, span := c.file, c.spans[key]
	c.mu.Unlock()
	if file == nil {
		return dst, false
	}
	dst, err := file.Append(dst, span)
	return dst, err == nil
}

// Put records a key's value.
func (c *Cache) Put(key string, value []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cost := max(len(value), entryBytes)
	if cost > c.Limit {
		return
	}
	if c.file == nil || c.size+cost > c.Limit {
		if c.file != nil {
			c.file.Close()
		}
		c.file, c.spans, c.size = &File{Dir: c.Dir}, map[string]Span{}, 0
	}
	if span, err := c.file.Put(value); err == nil {
		c.spans[key], c.size = span, c.size+cost
	}
}

// Close gives the space back.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file != nil {
		c.file.Close()
	}
}
