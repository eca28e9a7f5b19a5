package pgserver

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

func postmasterOf(t *testing.T, dir string) postmaster {
	t.Helper()
	pm := readPostmaster(folder(dir))
	if pm.pid == 0 { // as a target for kill, zero would be our own process group
		t.Fatal("no postmaster.pid")
	}
	return pm
}

func exited(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err != nil || bytes.Contains(status, []byte("State:\tZ"))
}

func TestKilledOwnerLeavesNoOrphan(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := existing(t)
	owner := startOwner(t, ownerCommand(t, o))
	query(t, owner.url, commitNote, "")
	pm := postmasterOf(t, o.Dir)
	check(t, owner.cmd.Process.Kill())
	_ = owner.cmd.Wait()
	eventually(func() bool { return exited(pm.pid) })

	query(t, start(t, o).URL(), readNote, "kept")
	// Another test's Start may be the one that sweeps.
	eventually(func() bool { _, err := os.Stat(pm.socketDir); return os.IsNotExist(err) })
}

func TestRestartWaitsForOldBackends(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := existing(t)
	owner := startOwner(t, ownerCommand(t, o))
	query(t, owner.url, commitNote, "")

	// A backend that only computes does not notice that its postmaster is gone.
	var finished atomic.Bool
	go func() {
		defer finished.Store(true)
		_, _ = try(t.Context(), owner.url,
			"DO $$ DECLARE t timestamptz := now() + '2s'; BEGIN WHILE clock_timestamp() < t LOOP END LOOP; END $$")
	}()
	eventually(func() bool {
		seen, _ := try(t.Context(), owner.url, "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO%'")
		return seen == "1" || finished.Load()
	})
	check(t, owner.cmd.Process.Signal(syscall.SIGSTOP)) // so that it restarts nothing
	check(t, syscall.Kill(postmasterOf(t, o.Dir).pid, syscall.SIGKILL))
	check(t, owner.cmd.Process.Kill())
	_ = owner.cmd.Wait()

	query(t, start(t, o).URL(), readNote, "kept")
}

func TestOwnerKilledDuringInitdb(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := Options{Dir: t.TempDir(), Bin: installed(t).bin}
	owner := spawnOwner(t, ownerCommand(t, o))
	eventually(func() bool {
		return initdbRuns(o.Dir) || readPostmaster(folder(o.Dir)).ready || exited(owner.cmd.Process.Pid)
	})
	check(t, owner.cmd.Process.Kill())
	_ = owner.cmd.Wait()

	query(t, start(t, o).URL(), "SELECT 1", "1")
}

// alarms collects a server's log for another goroutine to search.
type alarms struct {
	sync.Mutex
	text strings.Builder
}

func (a *alarms) Write(p []byte) (int, error) {
	a.Lock()
	defer a.Unlock()
	return a.text.Write(p)
}

func (a *alarms) count(s string) int {
	a.Lock()
	defer a.Unlock()
	return strings.Count(a.text.String(), s)
}

func TestKilledPostmasterComesBack(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	var log alarms
	o := existing(t)
	o.Log = slog.New(slog.NewTextHandler(&log, nil))
	s := start(t, o)
	url := s.URL()
	query(t, url, commitNote, "")
	conf := filepath.Join(o.Dir, "data", "postgresql.auto.conf")
	crashAndFail := func() {
		before := log.count("no_such_setting")
		check(t, os.WriteFile(conf, []byte("no_such_setting = 1\n"), 0o600))
		check(t, syscall.Kill(postmasterOf(t, o.Dir).pid, syscall.SIGKILL))
		eventually(func() bool { return log.count("no_such_setting") > before })
	}

	crashAndFail()
	check(t, os.WriteFile(conf, nil, 0o600))
	eventually(func() bool { return log.count("postgres is back") == 1 })
	query(t, url, readNote, "kept")

	crashAndFail()
	check(t, s.Stop()) // while there is no Postgres to stop
}

func TestCtrlCReachesOnlyTheOwner(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := existing(t)
	cmd := ownerCommand(t, o)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	owner := startOwner(t, cmd)
	pm := postmasterOf(t, o.Dir)
	check(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
	line, err := owner.out.ReadString('\n')
	check(t, err)
	contains(t, line, "interrupt")

	query(t, owner.url, "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)", strconv.Itoa(pm.pid))
	owner.stop(t)
}

func TestCopiedAndMovedFolders(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := existing(t)
	original := start(t, o)
	query(t, original.URL(), commitNote, "")

	// Each copy has a postmaster.pid that names a live Postgres, which is not ours to stop.
	for _, flag := range []string{"-r", "-a"} {
		copied := Options{Dir: filepath.Join(t.TempDir(), "copy"), Bin: o.Bin}
		run(t, "cp", flag, o.Dir, copied.Dir)
		if flag == "-r" {
			run(t, "chmod", "-R", "a+rX", copied.Dir)
		}
		query(t, start(t, copied).URL(), readNote, "kept")
	}
	query(t, original.URL(), readNote, "kept")

	check(t, original.Stop())
	moved := Options{Dir: filepath.Join(t.TempDir(), "moved"), Bin: o.Bin}
	check(t, os.Rename(o.Dir, moved.Dir))
	query(t, start(t, moved).URL(), readNote, "kept")
}
