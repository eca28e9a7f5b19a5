//go:build unix

package pgserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const (
	socketPort = "5432" // only names the socket

	// inheritedData is the data folder as seen by a child that got it as its first extra file.
	// The kernel follows this link without checking the folders above its target.
	inheritedData = "/proc/self/fd/3"
)

// A host runs the programs of one installation on this operating system.
type host struct {
	dir      folder
	inst     installation
	as       identity
	run      *runFolder
	endpoint endpoint
}

func newHost(ctx context.Context, dir folder, inst installation, log *slog.Logger) (*host, error) {
	run, err := newRunFolder()
	if err != nil {
		return nil, err
	}
	h := &host{
		dir: dir, inst: inst, run: run,
		as:       identity{uid: os.Geteuid(), gid: os.Getegid()},
		endpoint: endpoint{host: run.socketDir(), port: socketPort},
	}
	if os.Geteuid() == 0 {
		if err := h.dropRoot(ctx, log); err != nil {
			return nil, errors.Join(err, h.close())
		}
	}
	return h, nil
}

func (h *host) close() error { return h.run.remove() }

func (h *host) startInitdb(data string, log *os.File, args ...string) (*process, error) {
	locked, err := lockFolder(data)
	if err != nil {
		return nil, err
	}
	defer func() { _ = locked.Close() }()
	return h.startOn(locked, log, syscall.SIGKILL, "initdb", append(args, "--auth-local=trust", "--auth-host=reject"))
}

func (h *host) startPostmaster(ctx context.Context, log *logFile, args ...string) (*process, error) {
	locked, err := h.takeOver(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = locked.Close() }()
	args = append(args, "-h", "", "-p", socketPort, "-k", h.endpoint.host, "-c", "unix_socket_permissions=0700")
	// Unlike SIGKILL, SIGQUIT makes the postmaster stop its backends too.
	return h.startOn(locked, log.file, syscall.SIGQUIT, "postgres", args)
}

func (h *host) startOn(data, log *os.File, onOwnerDeath syscall.Signal, name string, args []string) (*process, error) {
	if err := h.as.fixOwnership(data.Name()); errors.Is(err, fs.ErrPermission) {
		return nil, h.dir.explainOwner(err)
	} else if err != nil {
		return nil, err
	}
	path := h.as.dataPath
	if path == "" {
		path = data.Name()
	}
	cmd := exec.Command(h.inst.program(name), append([]string{"-D", path}, args...)...)
	h.as.apply(cmd)
	dieWithOwner(cmd.SysProcAttr, onOwnerDeath)
	cmd.ExtraFiles = []*os.File{data}
	cmd.Stdout, cmd.Stderr = log, log
	p, err := spawn(cmd)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	return p, nil
}

func (h *host) signal(p *os.Process, mode stopMode) {
	sig := syscall.SIGINT
	if mode == immediate {
		sig = syscall.SIGQUIT
	}
	_ = p.Signal(sig) // callers watch for the exit, not for the delivery
}

// syncFolder makes the folder's entries durable. It skips a folder that it may not read, which Assay did not create.
func syncFolder(name string) error {
	dir, err := os.Open(name)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	// Some file systems cannot sync a folder; Postgres ignores that too.
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

// An identity is the user that Postgres runs as.
type identity struct {
	uid, gid int // who owns the cluster's files
	attr     syscall.SysProcAttr
	dataPath string // how Postgres names its data folder; empty means by the real path
}

func (id identity) apply(cmd *exec.Cmd) {
	attr := id.attr
	// In a session of its own, Postgres gets no Ctrl-C or hang-up while its owner shuts down.
	attr.Setsid = true
	cmd.SysProcAttr = &attr
	cmd.Env = environment()
	cmd.Dir = "/" // the owner's working folder may not be accessible to this user
}

// fixOwnership gives a cluster the owner and modes that Postgres requires, and that a copy loses.
// It uses an os.Root, so that a symbolic link in the cluster cannot make root change files outside it.
func (id identity) fixOwnership(data string) error {
	root, err := os.OpenRoot(data)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		if ownerOf(info) != id.uid {
			if err := root.Lchown(name, id.uid, id.gid); err != nil {
				return err
			}
		}
		switch mode := info.Mode().Perm(); {
		case entry.IsDir() && mode != 0o700:
			return root.Chmod(name, 0o700)
		case entry.Type().IsRegular() && mode != 0o600:
			return root.Chmod(name, 0o600)
		}
		return nil
	})
}

func ownerOf(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return -1
}

// lockTimeout bounds the wait for the processes of an earlier Postgres to exit.
const lockTimeout = time.Minute

var errLocked = errors.New("folder is locked")

// lockFolder opens a folder and locks it. Every Postgres process inherits the locked data folder,
// and the kernel keeps the lock until the last of them has exited. The lock is more reliable than
// postmaster.pid, which can name a zombie, a reused pid or the server of another copy.
func lockFolder(name string) (*os.File, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return dir, nil
	}
	_ = dir.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errLocked
	}
	return nil, &os.PathError{Op: "flock", Path: name, Err: err}
}

// takeOver locks the data folder once no earlier Postgres uses it, and removes the pid files that one has left.
func (h *host) takeOver(ctx context.Context) (*os.File, error) {
	locked, err := h.waitForLock(ctx)
	if err != nil {
		return nil, err
	}
	// A Postgres that someone started by hand holds no such lock.
	if pm := readPostmaster(h.dir); pm.data != inheritedData && pm.serves(h.dir) {
		_ = locked.Close()
		return nil, fmt.Errorf("another Postgres (pid %d) is running on %s; stop it first", pm.pid, h.dir.data())
	}
	// Postgres would refuse to start while the pid in either file names any process at all.
	socketLock := filepath.Join(h.endpoint.host, socketName(socketPort)+".lock")
	if err := errors.Join(removeFile(h.dir.pidFile()), removeFile(socketLock)); err != nil {
		_ = locked.Close()
		return nil, err
	}
	return locked, nil
}

func (h *host) waitForLock(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for first := true; ; first = false {
		locked, err := lockFolder(h.dir.data())
		if !errors.Is(err, errLocked) {
			return locked, err
		}
		if first && !hasDeathSignal {
			h.stopOrphan()
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return nil, fmt.Errorf("processes of an earlier Postgres still use %s (%w); end them and try again",
				h.dir.data(), err)
		}
	}
}

// stopOrphan stops a postmaster that has outlived its owner. This process now holds that owner's lock file.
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
