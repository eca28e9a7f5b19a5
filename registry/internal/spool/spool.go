// Package spool keeps derived data in a temporary file, so that it is in the kernel's page cache and not in the heap.
//
// A [File] has no name, so nothing else can open it, and it is removed when the process ends.
package spool

import (
	"errors"
	"os"
	"slices"
	"sync"
)

var errNotKept = errors.New("the spool does not have these bytes")

// A Span is where bytes are in a [File]. The zero value has none.
type Span struct{ offset, size int64 }

// Join returns the span of both, if next starts where s ends.
func (s Span) Join(next Span) (both Span, ok bool) {
	return Span{s.offset, s.size + next.size}, s.size > 0 && next.size > 0 && s.offset+s.size == next.offset
}

// A File only grows. It is made in Dir at the first write, and is safe for concurrent use.
type File struct {
	Dir string

	// mu guards the fields below. It is not held during a read.
	mu     sync.RWMutex
	file   *os.File
	size   int64
	closed bool
}

// Put appends data. It returns the zero Span with any error.
func (f *File) Put(data []byte) (_ Span, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return Span{}, os.ErrClosed
	}
	if f.file == nil {
		if f.file, err = os.CreateTemp(f.Dir, ".spool-"); err != nil {
			return Span{}, err
		}
		// Windows refuses this while the file is open, so Close tries again.
		_ = os.Remove(f.file.Name())
	}
	if _, err := f.file.WriteAt(data, f.size); err != nil {
		return Span{}, err
	}
	s := Span{f.size, int64(len(data))}
	f.size += s.size
	return s, nil
}

// Append reads a span onto the end of dst. With any error, it returns dst as it was.
func (f *File) Append(dst []byte, s Span) ([]byte, error) {
	f.mu.RLock()
	file := f.file
	f.mu.RUnlock()
	if s.size == 0 || file == nil {
		return dst, errNotKept
	}
	longer := slices.Grow(dst, int(s.size))[:len(dst)+int(s.size)]
	if _, err := file.ReadAt(longer[len(dst):], s.offset); err != nil {
		return dst, err
	}
	return longer, nil
}

// Close frees the disk space. Every later call fails.
func (f *File) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil {
		_ = f.file.Close()
		_ = os.Remove(f.file.Name())
	}
	f.file, f.closed = nil, true
}

// entryBytes is the smallest size that a value is counted with, which also bounds the number of keys.
const entryBytes = 4 << 10

// A Cache keeps values by key, in a [File] in Dir. It is emptied when they exceed Limit bytes.
// A value that cannot be written or read is a miss.
type Cache struct {
	Dir   string
	Limit int

	// mu guards the fields below.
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

// Close frees the disk space.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file != nil {
		c.file.Close()
	}
}
