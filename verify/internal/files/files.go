// Package files reads and writes the client's state. Reads have a size limit, and writes replace a file in one step.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// MaxBytes bounds a file that has no tighter limit of its own.
	MaxBytes = 128 << 20
	lockWait = 30 * time.Second
	// briefWait is far longer than a running process needs to replace a small file.
	briefWait = time.Second
	lockPoll  = 10 * time.Millisecond
	// The pauses of whileInUse double each time, and add up to two seconds.
	firstPause, maxPauses = time.Millisecond, 11
)

// Read returns a regular file of at most limit bytes. A repository can put a link to a device
// where a file is expected, and reading that would never end.
func Read(path string, limit int) (data []byte, err error) {
	err = whileInUse(runtime.GOOS, time.Sleep, func() (err error) {
		data, err = read(path, limit)
		return err
	})
	return data, err
}

func read(path string, limit int) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	if info.Size() > int64(limit) {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, limit)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(limit)))
}

// Unchanged reports whether a file is the same one as before, with the same size and time.
func Unchanged(before, now fs.FileInfo) bool {
	return os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}

// Encode returns indented JSON with a final newline.
func Encode[T any](value T) ([]byte, error) {
	data, err := json.Marshal(value, jsontext.WithIndent("  "), json.Deterministic(true))
	return append(data, '\n'), err
}

// WriteJSON is [WritePrivate] for the result of [Encode].
func WriteJSON[T any](path string, value T) error {
	data, err := Encode(value)
	if err != nil {
		return err
	}
	return WritePrivate(path, data)
}

// WritePrivate replaces a file in ASSAY_HOME in one step, and makes its folder.
func WritePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return replace(path, data, 0o600)
}

func replace(path string, data []byte, mode fs.FileMode) error {
	return whileInUse(runtime.GOOS, time.Sleep, func() error { return atomicwriter.WriteFile(path, data, mode) })
}

// WriteOrRemove replaces a file in one step, or removes it if data is nil.
func WriteOrRemove(path string, data []byte, mode fs.FileMode) error {
	if data != nil {
		return replace(path, data, mode)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// whileInUse repeats op while Windows says that the file is in use. Windows cannot replace an open file, or open one
// that is being replaced. Another guard or a virus scanner keeps a file open only for a moment.
func whileInUse(goos string, sleep func(time.Duration), op func() error) error {
	const accessDenied, sharingViolation, lockViolation syscall.Errno = 5, 32, 33
	for pauses := 0; ; pauses++ {
		err := op()
		errno, _ := errors.AsType[syscall.Errno](err)
		inUse := errno == accessDenied || errno == sharingViolation || errno == lockViolation
		if goos != "windows" || pauses == maxPauses || !inUse {
			return err
		}
		sleep(firstPause << pauses)
	}
}

// ErrLocked means that another process has kept a lock for the whole wait. It may be suspended.
var ErrLocked = errors.New("another process holds the lock")

// Lock waits for other processes that lock path, and returns the function that unlocks it. It is for commands that a
// person runs. Nothing that starts or stops a server may wait this long.
func Lock(path string) (unlock func(), err error) { return LockWithin(path, lockWait) }

// LockOrProceed is [Lock] for state where a lost update does no harm. After a second, it goes on without the lock.
func LockOrProceed(path string) (unlock func(), err error) {
	unlock, err = LockWithin(path, briefWait)
	if errors.Is(err, ErrLocked) {
		return func() {}, nil
	}
	return unlock, err
}

// LockWithin is [Lock] that fails with [ErrLocked] after the given wait.
func LockWithin(path string, wait time.Duration) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := RefuseLink(path); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, lockPoll); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w %s, and has not released it within %s; try again when it has ended",
			ErrLocked, path, wait)
	} else if err != nil {
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}

// RefuseLink fails if path is a symbolic link, through which a write would land elsewhere.
func RefuseLink(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return fmt.Errorf("%s is a symbolic link, and nothing is written through one; remove it", path)
	}
	return nil
}

// LockfileFolder returns the folder under root for the state of one lockfile. It resolves links in
// the lockfile's folder, but not the lockfile itself: a link to an allowed lockfile would run its
// relative commands in another folder.
func LockfileFolder(root, lockfile string) (string, error) {
	file, err := filepath.Abs(lockfile)
	if err != nil {
		return "", err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(file))
	if err != nil {
		return "", err
	}
	return filepath.Join(root, manifest.Sum([]byte(filepath.Join(dir, filepath.Base(file)))).Hex()), nil
}

// Name returns a file name for one part of a server's state. The prefix keeps it from being
// ".." or one of Windows' device names, and no server name holds a "+".
func Name(prefix string, server manifest.Name) string {
	return prefix + "@" + strings.NewReplacer("/", "+", `\`, "+").Replace(server.Lower()) + ".json"
}
