package pgserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

const hasDeathSignal = true

func dieWithOwner(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }

// dropRoot finds a way to run Postgres, which refuses to run as root. It prefers an unprivileged account.
// Otherwise it uses a user namespace, where Postgres has no capabilities but can still use root's files.
func (h *host) dropRoot(ctx context.Context, log *slog.Logger) error {
	name, uid, gid, err := findAccount()
	if err != nil {
		return err
	}
	asAccount := h.useAccount(ctx, uid, gid)
	if asAccount == nil {
		return nil
	}
	inNamespace := h.useNamespace(ctx, uid, gid)
	if inNamespace == nil {
		log.Warn("postgres runs in a user namespace, with access to root's files",
			"account", name, "cause", asAccount)
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("cannot run Postgres as root, as %s (%w) or in a user namespace (%w); "+
		"run assay as an ordinary user, or install Postgres where all users can run it",
		name, asAccount, inNamespace)
}

// findAccount needs a real account, because initdb looks its own uid up.
func findAccount() (name string, uid, gid int, err error) {
	for _, name := range []string{"assay", "postgres", "nobody"} {
		u, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseInt(u.Uid, 10, 32)
		gid, gidErr := strconv.ParseInt(u.Gid, 10, 32)
		if uidErr == nil && gidErr == nil && uid > 0 && gid > 0 {
			return name, int(uid), int(gid), nil
		}
	}
	return "", 0, 0, errors.New("cannot run Postgres as root, and there is no account named assay, postgres or " +
		"nobody; create one, or run assay as an ordinary user")
}

func (h *host) useAccount(ctx context.Context, uid, gid int) error {
	inst := h.inst
	// Postgres resolves its own path, so the binaries cannot be passed as an inherited folder.
	if inst.downloaded && !reachable(inst.bin) {
		copied := filepath.Join(h.run.path, "pg")
		if err := copyTree(filepath.Dir(inst.bin), copied); err != nil {
			return err
		}
		inst.bin = filepath.Join(copied, "bin")
	}
	if err := os.Chmod(h.run.path, 0o711); err != nil {
		return err
	}
	credential := &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return h.use(ctx, inst, identity{uid: uid, gid: gid, attr: syscall.SysProcAttr{Credential: credential}})
}

func (h *host) useNamespace(ctx context.Context, uid, gid int) error {
	return h.use(ctx, h.inst, identity{uid: 0, gid: os.Getegid(), attr: syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: 0, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: os.Getegid(), Size: 1}},
	}})
}

// use runs Postgres as id from now on, if a trial run works. Containers can withhold each of the needed rights.
func (h *host) use(ctx context.Context, inst installation, id identity) error {
	if _, err := os.Stat(filepath.Dir(inheritedData)); err != nil {
		return err
	}
	probe := exec.CommandContext(ctx, inst.program("postgres"), "--version")
	id.apply(probe)
	if err := probe.Run(); err != nil {
		return err
	}
	if err := os.Chown(h.run.socketDir(), id.uid, id.gid); err != nil {
		return err
	}
	id.dataPath = inheritedData
	h.inst, h.as = inst, id
	return nil
}

// copyTree copies src to dst, readable by all and writable by root, whatever the umask.
func copyTree(src, dst string) error {
	return fs.WalkDir(os.DirFS(src), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		from, to := filepath.Join(src, name), filepath.Join(dst, name)
		if entry.IsDir() {
			return errors.Join(os.Mkdir(to, 0o755), os.Chmod(to, 0o755))
		}
		if entry.Type() == fs.ModeSymlink {
			target, err := os.Readlink(from)
			if err != nil {
				return err
			}
			return os.Symlink(target, to)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		if info.Mode() == mode && os.Link(from, to) == nil {
			return nil
		}
		return copyFile(from, to, mode)
	})
}

func copyFile(from, to string, mode fs.FileMode) error {
	// A child forked now would inherit the open file, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Chmod(mode), dst.Close())
}
