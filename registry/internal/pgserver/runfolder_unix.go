//go:build unix

package pgserver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
)

const runPrefix = "assay-pg-"

// plainPath matches a folder that needs no quoting in a setting, URL or service file, and is
// short enough: a socket's path has at most 103 bytes on macOS, of which Assay adds up to 39.
var plainPath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^/[A-Za-z0-9/._-]{1,63}$`) })

// A runFolder is a temporary folder for what needs a short path that Postgres can reach, such as its socket.
type runFolder struct {
	path   string
	locked *os.File // the lock tells removeAbandoned and systemd-tmpfiles that the folder is in use
}

func newRunFolder() (*runFolder, error) {
	err := errors.New("none is open to all users")
	for _, base := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		if !plainPath().MatchString(base) || os.Geteuid() == 0 && !reachable(base) {
			continue
		}
		removeAbandoned(base)
		var run *runFolder
		if run, err = makeRunFolder(base); err == nil {
			return run, nil
		}
	}
	return nil, fmt.Errorf("no temporary folder for the Postgres socket: %w; set TMPDIR to a short path", err)
}

func makeRunFolder(base string) (*runFolder, error) {
	// The random suffix stops another user from taking the name first.
	path, err := os.MkdirTemp(base, runPrefix)
	if err != nil {
		return nil, err
	}
	run := &runFolder{path: path}
	if run.locked, err = lockFolder(path); err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	// The lock comes first, because removeAbandoned removes an unlocked folder that has a socket folder.
	if err := os.Mkdir(run.socketDir(), 0o700); err != nil {
		return nil, errors.Join(err, run.remove())
	}
	return run, nil
}

func (r *runFolder) socketDir() string { return filepath.Join(r.path, "sock") }

func (r *runFolder) remove() error { return errors.Join(os.RemoveAll(r.path), r.locked.Close()) }

// removeAbandoned removes the run folders of owners that were killed. It keeps one whose Postgres
// still listens, because stopOrphan recognises that Postgres by its socket.
func removeAbandoned(base string) {
	for _, path := range withPrefix(base, runPrefix) {
		if info, err := os.Lstat(path); err != nil || !info.IsDir() || ownerOf(info) != os.Geteuid() {
			continue
		}
		stale := &runFolder{path: path}
		if _, err := os.Lstat(stale.socketDir()); err != nil {
			continue
		}
		if !hasDeathSignal && socketAnswers("unix", filepath.Join(stale.socketDir(), socketName(socketPort))) {
			continue
		}
		var err error
		if stale.locked, err = lockFolder(path); err == nil {
			_ = stale.remove() // a leftover folder must not prevent the start
		}
	}
}

// reachable reports whether any user may pass through dir and every folder above it.
func reachable(dir string) bool {
	target, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return false
	}
	for _, path := range []string{filepath.Clean(dir), target} {
		for ; path != "/"; path = filepath.Dir(path) {
			if info, err := os.Stat(path); err != nil || info.Mode()&0o001 == 0 {
				return false
			}
		}
	}
	return true
}
