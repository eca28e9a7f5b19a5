package pgserver

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestNewCluster(t *testing.T) {
	skipIfShort(t)
	o := Options{Dir: filepath.Join("it's a, b $HOME [x]", strings.Repeat("long", 30)), Bin: installed(t).bin}
	t.Chdir(t.TempDir())
	for name, value := range map[string]string{
		"PGHOST": "/nonexistent", "PGPORT": "1", "PGUSER": "other", "PGDATABASE": "other", "PGDATA": "/nonexistent",
		"PGOPTIONS": "-c synchronous_commit=off", "PGSERVICE": "missing", "PGSERVICEFILE": "/nonexistent",
		"PGTZ": "Asia/Tokyo", "PGAPPNAME": "other", "PGCLIENTENCODING": "LATIN1", "PGDATESTYLE": "German",
		"PGSSLMODE": "require", "PGSSLCERTMODE": "require", "PGSSLROOTCERT": "system", "PGSSLNEGOTIATION": "direct",
		"PGCHANNELBINDING": "require", "PGREQUIREAUTH": "gss", "PGTARGETSESSIONATTRS": "standby",
		"PGCONNECT_TIMEOUT": "x", "PGMINPROTOCOLVERSION": "x", "PGMAXPROTOCOLVERSION": "x", "LC_ALL": "xx_XX",
	} {
		t.Setenv(name, value)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s, err := Start(ctx, o)
	check(t, err)
	t.Cleanup(func() { check(t, s.Stop()) })
	cancel()

	for sql, want := range map[string]string{
		"SELECT current_user || '@' || current_database()":            "assay@assay",
		"SELECT datcollate FROM pg_database WHERE datname = 'assay'":  "C",
		"SELECT count(*) FROM pg_database WHERE datname = 'postgres'": "1",
		"SHOW server_encoding":    "UTF8",
		"SHOW client_encoding":    "UTF8",
		"SHOW synchronous_commit": "on",
		"SHOW timezone":           "UTC",
		"SHOW datestyle":          "ISO, MDY",
		"SHOW application_name":   "",
	} {
		query(t, s.URL(), sql, want)
	}
	query(t, s.URL(), commitNote, "")
	query(t, s.URL(), "ALTER SYSTEM SET fsync = off", "")
	refused(t, o, "in use by another assay process")
	check(t, s.Stop())
	check(t, s.Stop())
	if _, err := try(t.Context(), s.URL(), "SELECT 1"); err == nil {
		t.Error("Postgres answers after Stop")
	}

	s = start(t, o)
	query(t, s.URL(), readNote, "kept")
	query(t, s.URL(), "SHOW fsync", "on")
	if log := read(t, s.dir.logFile()); strings.Contains(log, "not properly shut down") {
		t.Errorf("Stop was not clean:\n%s", log)
	}
}

func TestFailedStartQuotesTheLog(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := existing(t)
	conf := filepath.Join(o.Dir, "data", "postgresql.auto.conf")
	check(t, os.WriteFile(conf, []byte("no_such_setting = 1\n"), 0o600))
	refused(t, o, "Postgres did not start", "postgres.log", `unrecognized configuration parameter "no_such_setting"`)

	check(t, os.WriteFile(conf, nil, 0o600))
	query(t, start(t, o).URL(), "SELECT 1", "1")
}

func TestCancelledInitdbLeavesNoCluster(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	o := Options{Dir: t.TempDir(), Bin: installed(t).bin}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		eventually(func() bool { return ctx.Err() != nil || initdbRuns(o.Dir) })
		cancel()
	}()
	s, err := Start(ctx, o)
	if err == nil {
		check(t, s.Stop())
		t.Skip("initdb finished before it could be interrupted")
	}
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	if _, statErr := os.Stat(folder(o.Dir).data()); statErr == nil &&
		strings.Contains(err.Error(), "creating the Postgres cluster") {
		t.Error("the interrupted initdb left a data folder")
	}
	query(t, start(t, o).URL(), "SELECT 1", "1")
}

func initdbRuns(dir string) bool {
	for _, tmp := range withPrefix(dir, initPrefix) {
		if _, err := os.Stat(filepath.Join(tmp, "PG_VERSION")); err == nil {
			return true
		}
	}
	return false
}

func TestUnusableDataIsLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		file, text, want string
		bin              bool
	}{
		"no version":      {file: "base", text: "rows", want: "has files but no PG_VERSION"},
		"garbled version": {file: "PG_VERSION", text: "x", want: `holds "x", not a supported version`},
		"version not found": {file: "PG_VERSION", text: "99\n",
			want: "needs Postgres 99, which is not installed, and there is no download"},
		"version not in Bin": {file: "PG_VERSION", text: "99\n", want: "needs Postgres 99, but", bin: true},
	} {
		t.Run(name, func(t *testing.T) {
			o := Options{Dir: t.TempDir(), Mirror: mirror(t, failing)}
			if c.bin {
				o.Bin = installed(t).bin
			}
			data := folder(o.Dir).data()
			check(t, os.Mkdir(data, 0o700))
			check(t, os.WriteFile(filepath.Join(data, c.file), []byte(c.text), 0o600))
			refused(t, o, c.want)
			if diff := cmp.Diff([]string{filepath.Join(data, c.file)}, withPrefix(data, "")); diff != "" {
				t.Errorf("the data folder changed (-want +got):\n%s", diff)
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	empty := t.TempDir()
	refused(t, Options{Bin: empty}, "needs a data folder")
	refused(t, Options{Dir: filepath.Join(t.TempDir(), "a\nb"), Bin: empty}, "line break")
	refused(t, Options{Dir: t.TempDir(), Bin: empty}, "--postgres-bin must be a folder with initdb and postgres")
}

func TestLogTail(t *testing.T) {
	name := filepath.Join(t.TempDir(), "log")
	check(t, os.WriteFile(name, []byte("an earlier run\n"), 0o600))
	log, err := openLog(name)
	check(t, err)
	defer log.close()
	_, err = log.file.WriteString("starting\nFATAL: \x1b[2J\u202e\n1\n2\n3\n4\n")
	check(t, err)
	want := "failed (exit 1); see " + name + "\n  FATAL: <U+001B>[2J<U+202E>\n  1\n  2\n  3"
	if diff := cmp.Diff(want, log.explain("failed", errors.New("exit 1")).Error()); diff != "" {
		t.Error(diff)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	check(t, err)
	return string(text)
}
