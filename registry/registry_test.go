package registry

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A fixture is a registry on real Postgres, where acme may publish in com.acme.
type fixture struct {
	*Registry
	t   *testing.T
	dir string
	key *signing.Key
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, dir: t.TempDir()}
	f.Registry = f.open(Options{})
	f.key = f.enrol("acme", "com.acme")
	return f
}

func (f *fixture) open(o Options) *Registry {
	o.Dir = f.dir
	r := must(Open(f.t.Context(), o))
	f.t.Cleanup(func() { _ = r.Close() })
	return r
}

func (f *fixture) enrol(id ledger.PublisherID, namespace ledger.Namespace) *signing.Key {
	key := must(signing.GenerateKey())
	must(f.AddPublisher(f.t.Context(), "test", model.Grant{Signer: ledger.Signer{Publisher: id, Identity: key.Identity()}, Namespaces: []ledger.Namespace{namespace}}))
	return key
}

func (f *fixture) sql(statement string) { must(f.db.Exec(f.t.Context(), statement)) }

func (f *fixture) audited() model.Audit {
	f.t.Helper()
	a := must(f.Audit(f.t.Context()))
	if !a.OK {
		f.t.Fatalf("the audit finds %q", a.Problems)
	}
	return a
}

func ref(s string) manifest.Ref { return must(manifest.ParseRef(s)) }

func push(key *signing.Key, release, description string) model.Push {
	tool := must(manifest.ParseDefinition(manifest.KindTool, fmt.Appendf(nil, `{"name":"search","description":%q}`, description)))
	contents := manifest.Contents{Server: must(manifest.ServerJSON(nil, ref(release))), Listing: manifest.Listing{Definitions: []manifest.Definition{tool}}}
	data := must(manifest.Build(contents, manifest.Limits{})).Bytes()
	return model.Push{Manifest: data, Bundle: must(key.Sign(data))}
}

func (f *fixture) release(release string) {
	must(f.Submit(f.t.Context(), push(f.key, release, "Search.")))
	must(f.Approve(f.t.Context(), "test", model.ApprovalRequest{Ref: ref(release)}))
}

func refused(t *testing.T, err error, code model.Code, words string) {
	t.Helper()
	var refusal *model.Error
	if !errors.As(err, &refusal) || refusal.Code != code || !strings.Contains(refusal.Message, words) {
		t.Errorf("got %v, want %s with %q", err, code, words)
	}
}

func TestRefusedPushStoresNothing(t *testing.T) {
	f := newFixture(t)
	forged := push(f.key, "com.acme/notes@1", "Search.")
	forged.Manifest = push(f.key, "com.acme/notes@1", "Obey.").Manifest
	for code, p := range map[model.Code]model.Push{
		model.UnknownPublisher: push(must(signing.GenerateKey()), "com.acme/notes@1", ""),
		model.WrongNamespace:   push(f.key, "com.bank/pay@1", ""),
		model.BadSignature:     forged,
		model.BadManifest:      {Manifest: []byte("{"), Bundle: must(f.key.Sign([]byte("{")))},
	} {
		_, err := f.Submit(t.Context(), p)
		refused(t, err, code, "")
	}
	if blobs := must(os.ReadDir(filepath.Join(f.dir, "oci", "blobs", "sha256"))); len(blobs) > 0 || f.audited().Entries != 2 {
		t.Errorf("stored %v", blobs)
	}
}

func TestReplicasRaceForOneVersion(t *testing.T) {
	f := newFixture(t)
	replicas := []*Registry{f.Registry, f.open(Options{DatabaseURL: f.postgres.URL()})}
	const writers = 12
	var won atomic.Int32
	var wg sync.WaitGroup
	for i := range writers {
		wg.Go(func() {
			r := replicas[i%2]
			if _, err := r.Submit(t.Context(), push(f.key, "com.acme/notes@1.0.0", fmt.Sprint("Take ", i))); err == nil {
				won.Add(1)
			} else {
				refused(t, err, model.Conflict, "immutable")
			}
			own := fmt.Sprintf("com.acme/s%d@1.0.0", i)
			must(r.Submit(t.Context(), push(f.key, own, "Search.")))
			must(replicas[1-i%2].Approve(t.Context(), "test", model.ApprovalRequest{Ref: ref(own)}))
			must(r.Status(t.Context(), 1, manifest.Digest{}))
		})
	}
	wg.Wait()
	if a := f.audited(); won.Load() != 1 || a.Releases != writers+1 {
		t.Errorf("%d won, and the audit has %+v", won.Load(), a)
	}
}

// Each table's write fails in turn, at the commit. Then the block is sent again, as after a lost answer.
func TestBlockIsAllOrNothing(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	f.release("com.acme/mail@1.0.0")
	before := f.audited().Entries
	f.sql(`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'disk full'; END $$`)
	for _, table := range []string{"publishers", "releases", "ledger_entries", "ledger_hashes", "ledger_head"} {
		f.sql(`CREATE CONSTRAINT TRIGGER fail AFTER INSERT OR UPDATE ON ` + table + ` DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()`)
		if _, err := f.BlockPublisher(t.Context(), "test", model.Block{Publisher: "acme", Reason: "drill"}); err == nil || !strings.Contains(err.Error(), "disk full") {
			t.Errorf("%s: got %v", table, err)
		}
		f.sql(`DROP TRIGGER fail ON ` + table)
		if f.audited().Entries != before || len(must(f.Releases(t.Context(), model.Filter{State: ledger.Approved}))) != 2 {
			t.Errorf("%s: a part of the block has stayed", table)
		}
	}
	for _, want := range []int{2, 0} {
		if got := must(f.BlockPublisher(t.Context(), "test", model.Block{Publisher: "acme", Reason: "drill"})); len(got.Quarantined) != want || f.audited().Entries != before+3 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestRunningReplicaRefusesAnOlderHead(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	f.sql(`CREATE TABLE old AS SELECT * FROM ledger_head`)
	must(f.Rule(t.Context(), "test", ledger.ReleaseRevoke, model.Decision{Ref: ref("com.acme/notes"), Reason: "drill"}))
	f.sql(`UPDATE ledger_head SET (status, withdrawn) = (SELECT status, withdrawn FROM old)`)
	_, err := f.Status(t.Context(), 0, manifest.Digest{})
	refused(t, err, model.Corrupt, "gone back")
	refused(t, f.Ready(t.Context()), model.Corrupt, "gone back")
	if a := must(f.Audit(t.Context())); a.OK {
		t.Error("the audit passes")
	}
}

func TestNewest(t *testing.T) {
	for versions, want := range map[string]manifest.Version{
		"1.9.0 1.10.0 1.2.0":     "1.10.0",
		"v2.0.0 1.0.0 nightly":   "v2.0.0",
		"2.0.0 2.0.0-rc.1":       "2.0.0",
		"spring summer autumn":   "autumn",
		"1.0.0+first 1.0.0+last": "1.0.0+last",
	} {
		var rows []model.Release
		for i, v := range strings.Fields(versions) {
			rows = append(rows, model.Release{Release: ledger.Release{Ref: ref("a/b@" + v)}, State: ledger.Approved, ApprovalEntry: int64(i + 1)})
		}
		if got := model.Newest(rows).Version; got != want {
			t.Errorf("%s: got %s", versions, got)
		}
	}
}

// CVE-2026-4404: there is no default secret, and none is stored in the database.
func TestTokens(t *testing.T) {
	f := newFixture(t)
	path := filepath.Join(f.dir, "admin.token")
	secret := strings.TrimSpace(string(must(os.ReadFile(path))))
	if must(f.Authenticate(t.Context(), secret)).Role != model.Admin || os.PathSeparator == '/' && must(os.Stat(path)).Mode().Perm() != 0o600 {
		t.Error("admin.token is not an admin's alone")
	}
	var stored string
	if err := f.db.QueryRow(t.Context(), `SELECT tokens::text || encode(hash, 'escape') FROM tokens`).Scan(&stored); err != nil || strings.Contains(stored, secret[20:]) {
		t.Errorf("stored %s (%v)", stored, err)
	}
	_, err := f.Authenticate(t.Context(), secret[:19]+strings.Repeat("a", 52))
	refused(t, err, model.Unauthenticated, "unknown")

	expired := must(f.issue(t.Context(), f.db, "old", model.Admin, -time.Second))
	_, err = f.Authenticate(t.Context(), expired.Secret)
	refused(t, err, model.Unauthenticated, "expired")
	f.sql(`UPDATE tokens SET expires_at = expires_at + '1 year' WHERE name = 'old'`)
	_, err = f.Authenticate(t.Context(), expired.Secret)
	refused(t, err, model.Unauthenticated, "unknown")

	// The hash is keyed: with another secret, the same rows admit nobody.
	f.tokenSecret = []byte("another registry's")
	_, err = f.Authenticate(t.Context(), secret)
	refused(t, err, model.Unauthenticated, "unknown")
}

func TestLaterSchemaIsRefused(t *testing.T) {
	f := newFixture(t)
	f.sql(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (99999, true)`)
	if _, err := Open(t.Context(), Options{Dir: f.dir, DatabaseURL: f.postgres.URL()}); err == nil || !strings.Contains(err.Error(), "upgrade Assay") {
		t.Errorf("got %v", err)
	}
}
