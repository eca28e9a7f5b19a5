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

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/await"
)

const (
	socketPort = "5432" // only names the socket

	// inheritedData is the data folder as seen by a child that got it as its first extra file.
	// The kernel follows this link without checking the folders above its target, so they can stay closed.
	// CAP_DAC_READ_SEARCH would also get Postgres past them, but would let it read the registry's key.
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
		if !await.Sleep(ctx, pollInterval) {
			return nil, fmt.Errorf("processes of an earlier Postgres still use %s (%w); end them and try again",
				h.dir.data(), context.Cause(ctx))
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

const runPrefix = "assay-pg-"

// plainPath matches a folder that needs no quoting in a setting, URL or service file, and is
// short enough: a socket's path has at most 103 bytes on macOS, of which Assay adds up to 39.
var plainPath = lazy.Regexp(`^/[A-Za-z0-9/._-]{1,63}$`)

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
