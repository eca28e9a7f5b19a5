// Package reserve keeps some of a disk for the writes that must work when the rest is full.
//
// A [Reserve] is a file of random bytes, which no file system can compress. [Reserve.Release] empties it for the length
// of one write. It then takes back all that it can, so that whatever filled the disk does not get the space.
package reserve

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"
)

const (
	// size is enough for Postgres to begin two segments of its write-ahead log, and to grow its tables a little.
	size = 36 << 20
	// step is how much is written at a time. The disk counts as full if it has less than that free.
	step = 256 << 10
)

// A State says how much room a disk has.
type State int

const (
	// Roomy means that the reserve is whole, and that the disk has more room.
	Roomy State = iota
	// Full means that only the reserve, or a part of it, is left.
	Full
	// UsedUp means that nothing is left.
	UsedUp
)

// IsNoSpace reports whether an error says that a disk or a quota is full.
func IsNoSpace(err error) bool {
	// These are ERROR_HANDLE_DISK_FULL and ERROR_DISK_FULL.
	onWindows := errors.Is(err, syscall.Errno(39)) || errors.Is(err, syscall.Errno(112))
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || runtime.GOOS == "windows" && onWindows
}

// A Reserve is safe for concurrent use. A nil one keeps nothing, and is always [Roomy].
type Reserve struct {
	Path string

	// mu guards the file and the fields below.
	mu sync.Mutex
	// users counts the releases that are not over. While there are any, the file stays empty.
	users int
}

// Refill makes the reserve as large as it can be, and returns the disk's state. It finds that out by writing,
// so it also notices a quota. Any failure other than a lack of space is left to the real writes to report.
func (r *Reserve) Refill() State {
	if r == nil {
		return Roomy
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.refill()
}

func (r *Reserve) refill() State {
	if r.users > 0 {
		return Full
	}
	held, err := r.grow()
	switch {
	case !IsNoSpace(err):
		return Roomy
	case held < step:
		return UsedUp
	}
	return Full
}

// grow writes one step more than the reserve's size, and gives that step back.
func (r *Reserve) grow() (held int64, _ error) {
	file, err := os.OpenFile(r.Path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if held, err = file.Seek(0, io.SeekEnd); err != nil {
		return 0, err
	}
	for err == nil && held < size+step {
		var n int
		n, err = file.Write(filling())
		held += int64(n)
	}
	return held, errors.Join(err, file.Truncate(min(held, size)))
}

var filling = sync.OnceValue(func() []byte {
	data := make([]byte, step)
	_, _ = rand.Read(data)
	return data
})

// Release frees the reserve if the disk is full. The caller must call done when it has written.
func (r *Reserve) Release() (done func()) {
	if r == nil {
		return func() {}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refill() == Roomy {
		return func() {}
	}
	r.users++
	// If this fails, the write that follows reports the full disk.
	_ = os.Truncate(r.Path, 0)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.users--
		r.refill()
	}
}
