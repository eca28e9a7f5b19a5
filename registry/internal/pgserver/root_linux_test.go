package pgserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

func closedFolder(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o700))
	return dir
}

func wantClosed(t *testing.T, name string) {
	t.Helper()
	info, err := os.Stat(name)
	check(t, err)
	if got := info.Mode().Perm(); got != 0o700 {
		t.Errorf("%s has mode %o, want 700", name, got)
	}
}

func postmasterUID(t *testing.T, dir string) int {
	t.Helper()
	info, err := os.Stat(fmt.Sprintf("/proc/%d", postmasterOf(t, dir).pid))
	check(t, err)
	return ownerOf(info)
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

// without returns the arguments that run an owner as a root who lacks the given capabilities.
func without(t *testing.T, capabilities string) []string {
	needRoot(t)
	if err := exec.Command("setpriv", "--bounding-set="+capabilities, "true").Run(); err != nil {
		t.Skip("needs a working setpriv:", err)
	}
	return []string{"setpriv", "--bounding-set=" + capabilities, self(t)}
}

func TestOnlyAPrivateSocket(t *testing.T) {
	skipIfShort(t)
	o := existing(t)
	t.Setenv("TMPDIR", closedFolder(t))
	s := start(t, o)
	pm := postmasterOf(t, o.Dir)
	wantClosed(t, pm.socketDir)
	query(t, s.URL(), "SHOW listen_addresses", "")

	if psql := installed(t).program("psql"); exec.Command(psql, "--version").Run() == nil {
		contains(t, run(t, "env", "-i", psql, "-XAt", "-c", "SELECT current_user", s.URL()), "assay")
		contains(t, run(t, "env", "-i", "PGSERVICEFILE="+s.dir.serviceFile(), psql, "-XAt", "-c", "SELECT current_user",
			"service=assay"), "assay")
	}
	check(t, s.Stop())
	if _, err := os.Stat(filepath.Dir(pm.socketDir)); !os.IsNotExist(err) {
		t.Errorf("Stop left the socket's folder: %v", err)
	}
}

func TestRootInAContainer(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	argv := without(t, "-dac_read_search,-sys_admin,-sys_ptrace,-setfcap")
	parent := closedFolder(t)
	o := Options{Dir: filepath.Join(parent, "pg"), Bin: relocatable(t).bin}
	owner := startOwner(t, ownerCommand(t, o, argv...))
	if postmasterUID(t, o.Dir) == 0 {
		t.Error("Postgres has root's uid")
	}
	contains(t, read(t, fmt.Sprintf("/proc/%d/status", postmasterOf(t, o.Dir).pid)), "CapPrm:\t0000000000000000")
	query(t, owner.url, commitNote+"; "+readNote, "kept")
	_, err := try(t.Context(), owner.url, "SELECT pg_read_file('../postgres.log')")
	contains(t, fmt.Sprint(err), "Permission denied")
	wantClosed(t, parent)
	wantClosed(t, o.Dir)
	owner.stop(t)
}

func TestRootWithHiddenBinaries(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	needRoot(t)
	inst := relocatable(t)
	o := Options{Dir: closedFolder(t), Bin: closedFolder(t)}
	run(t, "cp", inst.program("postgres"), inst.program("initdb"), o.Bin)

	t.Run("with no way left", func(t *testing.T) {
		// Mapping uid 0 into a namespace takes CAP_SETFCAP.
		out, err := ownerCommand(t, o, without(t, "-setfcap")...).Output()
		if err == nil {
			t.Skip("this kernel maps root without CAP_SETFCAP")
		}
		contains(t, string(out), "cannot run Postgres as root", "run assay as an ordinary user")
	})
	t.Run("in a user namespace", func(t *testing.T) {
		if err := exec.Command("unshare", "--map-root-user", "true").Run(); err != nil {
			t.Skip("needs user namespaces:", err)
		}
		query(t, start(t, o).URL(), commitNote+"; "+readNote, "kept")
		wantClosed(t, o.Bin)
	})
}

func TestOrdinaryUser(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	needRoot(t) // for anyone else, every test is this one
	_, uid, gid, err := findAccount()
	check(t, err)
	home, err := os.MkdirTemp(scratch, "home-")
	check(t, err)
	if !reachable(scratch) {
		t.Skip("the temporary folder is closed to other users")
	}
	check(t, os.Chown(home, uid, gid))
	program := filepath.Join(home, "owner")
	check(t, copyFile(self(t), program, 0o755))
	command := func(dir string) *exec.Cmd {
		cmd := ownerCommand(t, Options{Dir: dir, Bin: relocatable(t).bin}, program)
		cmd.Dir = home
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
		return cmd
	}

	dir := filepath.Join(home, `a "b", 'c' $d\`)
	owner := startOwner(t, command(dir))
	query(t, owner.url, commitNote, "")
	owner.stop(t)

	run(t, "chown", "-R", "0", filepath.Join(dir, "data"))
	out, _ := command(dir).Output()
	contains(t, string(out), "permission denied", "chown -R")
	query(t, start(t, Options{Dir: dir, Bin: installed(t).bin}).URL(), readNote, "kept")
}

func TestPostgresStartedByHandIsLeftAlone(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := existing(t)
	s := start(t, o)
	check(t, s.Stop())
	sockets, err := os.MkdirTemp("/tmp", "by-hand-")
	check(t, err)
	defer os.RemoveAll(sockets)

	// As its own user, or in the namespace that lets root run it by the real path.
	cmd := exec.Command(installed(t).program("postgres"), "-D", s.dir.data(), "-h", "", "-k", sockets)
	id := identity{uid: os.Geteuid(), gid: os.Getegid()}
	if id.uid == 0 {
		id.attr.Cloneflags = syscall.CLONE_NEWUSER
		id.attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: 1, HostID: 0, Size: 1}}
		id.attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: 1, HostID: id.gid, Size: 1}}
	}
	check(t, id.fixOwnership(s.dir.data()))
	id.apply(cmd)
	p, err := spawn(cmd)
	if err != nil {
		t.Skip("needs user namespaces:", err)
	}
	defer s.abort(p)
	eventually(func() bool { return readPostmaster(s.dir).ready || exited(p.Pid) })

	refused(t, o, fmt.Sprintf("another Postgres (pid %d) is running", p.Pid))
	if got := postmasterOf(t, o.Dir).pid; got != p.Pid {
		t.Errorf("postmaster.pid names %d, want %d", got, p.Pid)
	}
}
