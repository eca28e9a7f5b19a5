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
	"syscall"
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
		if err := h.leaveRoot(ctx, log); err != nil {
			return nil, errors.Join(err, h.close())
		}
	}
	return h, nil
}

func (h *host) close() error { return h.run.remove() }

func (h *host) startInitdb(data string, log *os.File, args ...string) (*process, error) {
	held, err := holdFolder(data)
	if err != nil {
		return nil, err
	}
	defer func() { _ = held.Close() }()
	return h.startOn(held, log, syscall.SIGKILL, "initdb", append(args, "--auth-local=trust", "--auth-host=reject"))
}

func (h *host) startPostmaster(ctx context.Context, log *logFile, args ...string) (*process, error) {
	held, err := h.takeOver(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = held.Close() }()
	args = append(args, "-h", "", "-p", socketPort, "-k", h.endpoint.host, "-c", "unix_socket_permissions=0700")
	// Unlike SIGKILL, SIGQUIT has the postmaster take its backends along.
	return h.startOn(held, log.file, syscall.SIGQUIT, "postgres", args)
}

func (h *host) startOn(data, log *os.File, onOwnerDeath syscall.Signal, name string, args []string) (*process, error) {
	if err := h.as.adopt(data.Name()); errors.Is(err, fs.ErrPermission) {
		return nil, h.dir.notOurs(err)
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

// syncFolder makes the folder's entries durable. One that we may not read is not one that we made.
func syncFolder(name string) error {
	dir, err := os.Open(name)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	// Some file systems cannot sync a folder; Postgres carries on there too.
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}
