//go:build unix

package pgserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// vacateTimeout bounds the wait for the processes of an earlier Postgres to exit.
const vacateTimeout = time.Minute

var errHeld = errors.New("folder is locked")

// holdFolder opens a folder and locks it. Every Postgres process inherits the data folder
// so held, and the kernel keeps the lock until the last of them is gone. That makes it a
// better witness than postmaster.pid: it knows no zombies, reused pids or copies.
func holdFolder(name string) (*os.File, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return dir, nil
	}
	_ = dir.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errHeld
	}
	return nil, &os.PathError{Op: "flock", Path: name, Err: err}
}

// takeOver holds the data folder once no earlier Postgres is left in it, and clears what that left.
func (h *host) takeOver(ctx context.Context) (*os.File, error) {
	held, err := h.awaitVacancy(ctx)
	if err != nil {
		return nil, err
	}
	// A Postgres that someone started by hand holds no such lock.
	if pm := readPostmaster(h.dir); pm.data != inheritedData && pm.serves(h.dir) {
		_ = held.Close()
		return nil, fmt.Errorf("another Postgres (pid %d) is running on %s; stop it first", pm.pid, h.dir.data())
	}
	// Postgres would refuse to start while the pid in either file names any process at all.
	socketLock := filepath.Join(h.endpoint.host, socketName(socketPort)+".lock")
	if err := errors.Join(removeFile(h.dir.pidFile()), removeFile(socketLock)); err != nil {
		_ = held.Close()
		return nil, err
	}
	return held, nil
}

func (h *host) awaitVacancy(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, vacateTimeout)
	defer cancel()
	for first := true; ; first = false {
		held, err := holdFolder(h.dir.data())
		if !errors.Is(err, errHeld) {
			return held, err
		}
		if first && !hasDeathSignal {
			h.stopOrphan()
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return nil, fmt.Errorf("processes of an earlier Postgres still use %s (%w); end them and try again", h.dir.data(), err)
		}
	}
}

// stopOrphan stops a postmaster that has outlived its owner, whose lock file we now hold.
func (h *host) stopOrphan() {
	pm := readPostmaster(h.dir)
	if !pm.serves(h.dir) {
		return
	}
	if p, err := os.FindProcess(pm.pid); err == nil {
		h.signal(p, fast)
		_ = p.Release()
	}
}
