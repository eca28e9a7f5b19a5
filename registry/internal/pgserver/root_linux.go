package pgserver

import (
	"context"
	"errors"
	"fmt"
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

// leaveRoot finds a way to run Postgres, which refuses root. An unprivileged account
// comes first. In a user namespace Postgres has no capabilities but still owns root's files.
func (h *host) leaveRoot(ctx context.Context, log *slog.Logger) error {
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
		log.Warn("postgres runs in a user namespace, with access to root's files", "account", name, "cause", asAccount)
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("cannot run Postgres as root, as %s (%w) or in a user namespace (%w); "+
		"run assay as an ordinary user, or install Postgres where all users can run it", name, asAccount, inNamespace)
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
	return "", 0, 0, errors.New("cannot run Postgres as root, and there is no account named assay, postgres or nobody; create one, or run assay as an ordinary user")
}

func (h *host) useAccount(ctx context.Context, uid, gid int) error {
	inst := h.inst
	// Postgres resolves its own path, so an inherited folder does not serve for the binaries.
	if inst.downloaded && !reachable(inst.bin) {
		staged := filepath.Join(h.run.path, "pg")
		if err := stage(filepath.Dir(inst.bin), staged); err != nil {
			return err
		}
		inst.bin = filepath.Join(staged, "bin")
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

// use settles on id if it works. Only trying tells: containers withhold the rights one by one.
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
