// Package files reads and writes the client's state: bounded, atomic, and under a lock.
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
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofrs/flock"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// MaxBytes bounds a file that has no tighter limit of its own.
	MaxBytes = 128 << 20
	lockWait = 30 * time.Second
	// briefWait is far longer than a running process needs to replace a small file.
	briefWait = time.Second
	lockPoll  = 10 * time.Millisecond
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

// WritePrivate replaces a file in ASSAY_HOME in one step, and makes its folder.
func WritePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return Replace(path, data, 0o600)
}

// ErrLocked means that another process has kept a lock for the whole wait. It may be suspended.
var ErrLocked = errors.New("another process holds the lock")

// Lock waits for other processes that lock path, and returns the function that lets go. It is for
// commands that a person runs: nothing that starts or ends a server may wait this long.
func Lock(path string) (unlock func(), err error) { return LockWithin(path, lockWait) }

// LockOrProceed is [Lock] for state that can bear a lost update. If the holder does not let go
// within a second, the caller goes on without the lock.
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
		return nil, fmt.Errorf("%w %s, and has not let go within %s; try again when it has ended", ErrLocked, path, wait)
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
	return prefix + "@" + strings.Map(func(r rune) rune {
		if r == '/' || r == '\\' {
			return '+'
		}
		return r
	}, server.Lower()) + ".json"
}
