package pgserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// createNoWindow gives a child a console of its own, which the owner's Ctrl-C does not reach.
const createNoWindow = 0x08000000

// A host runs the programs of one installation on this operating system. Here Postgres
// listens on loopback, which every local user can reach, and so asks for a password.
type host struct {
	dir      folder
	inst     installation
	endpoint endpoint
}

func (f folder) passwordFile() string { return f.join("password") }

func newHost(ctx context.Context, dir folder, inst installation, _ *slog.Logger) (*host, error) {
	if major, err := dir.clusterVersion(); err == nil && major == noCluster {
		if err := writePassword(dir.passwordFile()); err != nil {
			return nil, err
		}
	}
	password, err := os.ReadFile(dir.passwordFile())
	if err != nil {
		return nil, fmt.Errorf("reading the Postgres password: %w; restore it with the data", err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	if err := errors.Join(err, listener.Close()); err != nil {
		return nil, err
	}
	return &host{dir: dir, inst: inst, endpoint: endpoint{host: loopback, port: port, password: string(password)}}, nil
}

func writePassword(name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = file.WriteString(rand.Text())
	return errors.Join(err, file.Sync(), file.Close())
}

func (h *host) close() error { return nil }

func (h *host) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, h.inst.program(name), args...)
	cmd.Env = environment()
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: createNoWindow}
	return cmd
}

func (h *host) startInitdb(data string, log *os.File, args ...string) (*process, error) {
	args = append(args, "-D", data, "--auth=scram-sha-256", "--pwfile="+h.dir.passwordFile())
	cmd := h.command(context.Background(), "initdb", args...)
	cmd.Stdout, cmd.Stderr = log, log
	return spawn(cmd)
}

// startPostmaster goes through pg_ctl, which drops the administrator's rights that postgres refuses.
func (h *host) startPostmaster(ctx context.Context, log *logFile, args ...string) (*process, error) {
	// This process holds the lock file, so a postmaster on this folder has outlived its owner.
	if readPostmaster(h.dir).serves(h.dir) {
		if out, err := h.pgCtl(ctx, "stop", "-m", string(fast)).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("an earlier Postgres still uses %s (%.200q); end it and try again",
				h.dir.data(), out)
		}
	}
	if err := removeFile(h.dir.pidFile()); err != nil {
		return nil, err
	}
	args = append(args, "-h", loopback, "-p", h.endpoint.port, "-c", "unix_socket_directories=")
	cmd := h.pgCtl(ctx, "start", "-t", "3600", "-o", strings.Join(args, " "))
	cmd.Stdout, cmd.Stderr = log.file, log.file
	if err := cmd.Run(); err != nil {
		h.signal(nil, immediate)
		return nil, log.explain("Postgres did not start", errors.Join(context.Cause(ctx), err))
	}
	postmaster, err := os.FindProcess(readPostmaster(h.dir).pid)
	if err != nil {
		return nil, log.explain("Postgres did not start", err)
	}
	p := &process{Process: postmaster, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		var state *os.ProcessState
		if state, p.err = postmaster.Wait(); p.err == nil && !state.Success() {
			p.err = &exec.ExitError{ProcessState: state}
		}
	}()
	return p, nil
}

func (h *host) pgCtl(ctx context.Context, verb string, args ...string) *exec.Cmd {
	return h.command(ctx, "pg_ctl", append([]string{verb, "-s", "-D", h.dir.data()}, args...)...)
}

func (h *host) signal(_ *os.Process, mode stopMode) {
	// Callers watch for the exit, not for the delivery.
	_ = h.pgCtl(context.Background(), "stop", "-W", "-m", string(mode)).Run()
}

// syncFolder does nothing: Windows cannot sync a folder, and NTFS journals a rename.
func syncFolder(string) error { return nil }
