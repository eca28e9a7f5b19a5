package test

import (
	"encoding/json"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/signing/trustroot/tuftest"
	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestDatabaseBehindPgBouncer(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	postgres, direct := rig.Postgres(t, "assay", "secret")
	pooler := rig.PgBouncer(t, postgres, "assay", "secret")
	execute := func(t *testing.T, url, statements string) {
		conn := must(pgx.Connect(t.Context(), url))
		defer conn.Close(t.Context())
		must(conn.Exec(t.Context(), statements))
	}
	// newDatabase returns the URL of a database that has these contents, by way of the pooler.
	newDatabase := func(t *testing.T, name, contents string) string {
		at := func(s *rig.Service) string {
			return "postgres://assay:secret@" + s.Address + "/" + name + "?sslmode=disable"
		}
		execute(t, strings.Replace(direct, "@", ":secret@", 1), "CREATE DATABASE "+name)
		execute(t, at(postgres), contents)
		return at(pooler)
	}

	t.Run("beside another program's migrations", func(t *testing.T) {
		database := newDatabase(t, "shared", `
			CREATE TABLE goose_db_version (id serial, version_id bigint, is_applied boolean, tstamp timestamp);
			INSERT INTO goose_db_version (version_id, is_applied) VALUES (0, true), (1, true), (20260101, true)`)
		r := rig.NewRegistry(t, "--database-url", database)
		u := rig.NewAdmin(t, r)
		u.Write("live.json", `{"tools": [{"name": "search", "inputSchema": {"type": "object"}}]}`)
		u.Release("com.acme/notes", "1.0.0", "--", "fakeserver", "live.json")
		contains(t, u.Assay("search", "notes").Stdout, "com.acme/notes")
		u.Assay("pin", "com.acme/notes", "--yes", "--", "fakeserver", "live.json")
		// The second gateway would meet whatever the first has left in a session.
		for range 2 {
			gateway := startAndReadURL(t,
				u.Command("assay", "gateway", "--listen", "127.0.0.1:0", "--database-url", database))
			contains(t, fetch(t, strings.TrimSuffix(gateway, "/mcp")+"/readyz"), `"usable":1`)
		}
		u.Assay("backup", "backup.tar", "--data", r.Data, "--database-url", database)
		u.Assay("recover", "--ledger", "backup.tar", "--data", r.Data, "--database-url", database)
		u.Assay("audit")
		execute(t, database, `DO $$ BEGIN
			ASSERT (SELECT count(*) FROM goose_db_version) = 3, 'the other program''s table has changed';
			ASSERT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory'), 'a lock is left behind';
		END $$`)
	})

	t.Run("from the first release", func(t *testing.T) {
		u := rig.NewUser(t)
		must(0, os.CopyFS(u.Dir, os.DirFS(filepath.Join("testdata", "v1"))))
		database := newDatabase(t, "released", u.Read("database.sql"))
		u.Use(rig.Restart(t, filepath.Join(u.Dir, "data"), "--database-url", database, "--new-admin-token"))
		contains(t, u.Assay("audit").Stdout, "11 ledger entries", "3 releases")
		execute(t, database, `DO $$ BEGIN
			ASSERT (SELECT max(version_id) FROM goose_db_version) > 3,
				'the first release would not refuse this database';
		END $$`)
	})
}

// denyingUnknown stands before an OCI registry, and denies every read of a repository that has no manifest yet.
func denyingUnknown(t *testing.T, backend *rig.Service, status int) (address string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: backend.Address})
	route := regexp.MustCompile(`^/v2/(.+)/(manifests|blobs|referrers)/[^/]+$`)
	var known sync.Map
	return strings.TrimPrefix(onLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		if m := route.FindStringSubmatch(r.URL.Path); m != nil {
			if _, exists := known.Load(m[1]); r.Method == http.MethodPut {
				known.Store(m[1], true)
			} else if !exists {
				w.WriteHeader(status)
				return
			}
		}
		proxy.ServeHTTP(w, r)
	}), "http://")
}

func TestOCIRegistryThatDeniesUnknownRepositories(t *testing.T) {
	t.Parallel()
	backend := rig.DockerRegistry(t, "REGISTRY_STORAGE_DELETE_ENABLED=true")
	denials := map[string]int{"unauthorized": http.StatusUnauthorized, "forbidden": http.StatusForbidden}
	for path, status := range denials {
		t.Run(path, func(t *testing.T) {
			r := rig.NewRegistry(t, "--oci-repository", denyingUnknown(t, backend, status)+"/"+path)
			u := rig.NewAdmin(t, r)
			u.Write("tools.json", `[{"name":"search"}]`)
			u.Release("com.acme/notes", "1.0.0", "--from", "tools.json")
			awaitOutbox(t, r)
			contains(t, fetch(t, "http://"+backend.Address+"/v2/"+path+"/com.acme/notes/tags/list"), `"1.0.0"`)

			// This release is withdrawn before its repository is made.
			u.Write("manifest.json", strings.ReplaceAll(u.Read("manifest.json"), "com.acme/notes", "com.acme/mail"))
			must(0, runSQL(t, r.Data, `ALTER TABLE outbox ALTER due SET DEFAULT 'infinity'`))
			u.Assay("publish", "manifest.json", "--key", "acme.key")
			u.Assay("review", "approve", "com.acme/mail@1.0.0")
			u.Assay("revoke", "com.acme/mail", "--reason", "drill")
			must(0, runSQL(t, r.Data, `UPDATE outbox SET due = now()`))
			awaitOutbox(t, r)
		})
	}
}

// A tufCopy is what a client keeps from a TUF repository. It has no time for the next refresh, so that one is due
// when the copy is written back.
type tufCopy struct {
	Root          []byte    `json:"root"`
	SigningConfig []byte    `json:"signingConfig"`
	Expires       time.Time `json:"expires"`
}

func TestTUFMirrorOnS3BehindASlowLink(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	repository, nextYear := tuftest.New(t), time.Now().AddDate(1, 0, 0)
	var isSlow atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(repository.Server.URL)))
	proxy.ModifyResponse = func(resp *http.Response) error {
		if isSlow.Load() {
			time.Sleep(500 * time.Millisecond)
		}
		if resp.StatusCode == http.StatusNotFound {
			resp.StatusCode = http.StatusForbidden
		}
		return nil
	}
	mirror := onLoopback(t, proxy.ServeHTTP)
	u, home := rig.NewUser(t), t.TempDir()
	u.Write("root.json", string(repository.FirstRoot))
	trust := []string{"trust", "sigstore", mirror, "--tuf-root", "root.json", "--home", home}
	// refresh requires that the client ends up with this signing configuration, and makes the next refresh due.
	refresh := func(want string) (stderr string) {
		t.Helper()
		stderr = u.Assay(trust...).Stderr
		path := must(filepath.Glob(filepath.Join(home, "sigstore", "*", "current.json")))[0]
		var kept tufCopy
		must(0, json.Unmarshal(must(os.ReadFile(path)), &kept))
		if string(kept.SigningConfig) != want {
			t.Errorf("the client has %q, want %q\n%s", kept.SigningConfig, want, stderr)
		}
		must(0, os.WriteFile(path, must(json.Marshal(kept)), 0o600))
		return stderr
	}

	// Only for a root does 403 mean that there is no newer file.
	contains(t, u.Exits(3, "assay", trust...).Stderr, "cannot reach", "timestamp.json", "403")
	repository.Rotate()
	repository.Publish("first", nextYear)
	refresh("first")

	repository.Publish("second", nextYear)
	isSlow.Store(true)
	refresh("second")

	isSlow.Store(false)
	repository.Remove("timestamp.json")
	contains(t, refresh("second"), "warning: cannot refresh Sigstore's trusted root from "+mirror, "403")
}
