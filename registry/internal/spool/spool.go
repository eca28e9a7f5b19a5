// Package spool keeps what a process has derived in a file without a name, so that it lies in the
// kernel's page cache and not in the heap. Nothing else can open the file, and it ends with the process.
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

// Close gives the space back. Every later call fails.
func (f *File) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil {
		_ = f.file.Close()
		_ = os.Remove(f.file.Name())
	}
	f.file, f.closed = nil, true
}
