package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// testdata/v1 is what the first version stored: a registry's folder, a dump of its database, a backup,
// a client's home and a lockfile. It is never written again, and every later version must open it.
// Its keys guard nothing.
func TestWhatTheFirstVersionStored(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	for name, start := range map[string]func(*testing.T, *rig.User) *rig.Registry{
		"database": func(t *testing.T, u *rig.User) *rig.Registry {
			data := filepath.Join(t.TempDir(), "data")
			// A registry's own Postgres stands in for the one that the dump goes into.
			host := rig.NewRegistry(t)
			services := filepath.ToSlash(filepath.Join(host.Data, "postgres", "pg_service.conf"))
			url := "service=assay dbname=stored servicefile='" + services + "'"
			must(0, runSQL(t, host.Data, "CREATE DATABASE stored"))
			must(0, os.Rename(filepath.Join(u.Dir, "data"), data))
			conn, err := pgx.Connect(t.Context(), url)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close(t.Context())
			if _, err := conn.Exec(t.Context(), u.Read("database.sql")); err != nil {
				t.Fatal(err)
			}
			return rig.Restart(t, data, "--database-url", url, "--new-admin-token")
		},
		"backup": func(t *testing.T, u *rig.User) *rig.Registry {
			data := t.TempDir()
			u.Assay("restore", "backup.tar", "--data", data)
			u.Assay("recover", "--ledger", "backup.tar", "--data", data)
			return rig.Restart(t, data)
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := rig.NewUser(t)
			if err := os.CopyFS(u.Dir, os.DirFS(filepath.Join("testdata", "v1"))); err != nil {
				t.Fatal(err)
			}
			u.Env = append(u.Env, "ASSAY_HOME="+filepath.Join(u.Dir, "home"), "ASSAY_KEY_PASSWORD=fixture")
			contains(t, u.Exits(1, "assay", "verify", "com.acme/odd", "--offline").Stdout, "revoked",
				"only a <sample>, café")
			u.Use(start(t, u))
			u.Assay("verify", "com.acme/notes", "--allow-exec")
			contains(t, u.Assay("audit").Stdout, "11 ledger entries", "3 releases")
			contains(t, u.Assay("allowlist", "export").Stdout, "release-bot", "com.evil/*", "stripe")
			u.Assay("review", "approve", "com.acme/mail@1.0.0", "--waive", "in case the scanner has learnt more")
			u.Release("com.acme/notes", "1.1.0", "--from", "tools.json")
			u.Assay("pin", "com.acme/notes", "--yes", "--", "fakeserver", "tools.json")
			u.Assay("verify", "com.acme/notes")
		})
	}
}
