package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/registry/backup"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/registry/registrytest"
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
	if testing.Short() {
		t.Skip("starts Postgres")
	}
	t.Parallel()
	f := &fixture{t: t, dir: registrytest.Dir(t)}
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
	must(f.Publishers.Add(f.t.Context(), "test", model.Grant{Signer: ledger.Signer{Publisher: id,
		Identity: key.Identity()}, Namespaces: []ledger.Namespace{namespace}}))
	return key
}

func (f *fixture) sql(statement string) { must(f.storage.db.Exec(f.t.Context(), statement)) }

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
	tool := must(manifest.ParseDefinition(manifest.KindTool,
		fmt.Appendf(nil, `{"name":"search","description":%q}`, description)))
	contents := manifest.Contents{Server: must(manifest.ServerJSON(nil, ref(release))),
		Listing: manifest.Listing{Definitions: []manifest.Definition{tool}}}
	data := must(manifest.Build(contents, manifest.Limits{})).Bytes()
	return model.Push{Manifest: data, Bundle: must(key.Sign(data))}
}

func (f *fixture) release(release string) {
	must(f.Reviews.Submit(f.t.Context(), push(f.key, release, "Search.")))
	must(f.Reviews.Approve(f.t.Context(), "test", model.ApprovalRequest{Ref: ref(release)}))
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
		_, err := f.Reviews.Submit(t.Context(), p)
		refused(t, err, code, "")
	}
	if blobs := must(os.ReadDir(filepath.Join(f.dir, "oci", "blobs", "sha256"))); len(blobs) > 0 ||
		f.audited().Entries != 2 {
		t.Errorf("stored %v", blobs)
	}
}

func TestReplicasRaceForOneVersion(t *testing.T) {
	f := newFixture(t)
	replicas := []*Registry{f.Registry, f.open(Options{DatabaseURL: f.storage.postgres.URL()})}
	const writers = 12
	var won atomic.Int32
	var wg sync.WaitGroup
	for i := range writers {
		wg.Go(func() {
			r := replicas[i%2]
			if _, err := r.Reviews.Submit(t.Context(),
				push(f.key, "com.acme/notes@1.0.0", fmt.Sprint("Take ", i))); err == nil {
				won.Add(1)
			} else {
				refused(t, err, model.Conflict, "immutable")
			}
			own := fmt.Sprintf("com.acme/s%d@1.0.0", i)
			must(r.Reviews.Submit(t.Context(), push(f.key, own, "Search.")))
			must(replicas[1-i%2].Reviews.Approve(t.Context(), "test", model.ApprovalRequest{Ref: ref(own)}))
			must(r.Ledger.Status(t.Context(), 1, manifest.Digest{}))
		})
	}
	wg.Wait()
	if a := f.audited(); won.Load() != 1 || a.Releases != writers+1 {
		t.Errorf("%d won, and the audit has %+v", won.Load(), a)
	}
}

func TestOtherWritesNeitherStarveASlowWriteNorWaitLongForIt(t *testing.T) {
	f := newFixture(t)
	var others int
	overtake := func() {
		others++
		f.enrol(ledger.PublisherID(fmt.Sprint("other", others)), ledger.Namespace(fmt.Sprint("org.other", others)))
	}
	writeSlowly := func(meanwhile func()) error {
		_, err := slowWrite(t.Context(), f.Ledger, func(*journal.Write) (struct{}, error) {
			meanwhile()
			return struct{}{}, nil
		})
		return err
	}
	overtakeUnlessLocked := func() {
		if must(f.storage.db.Exec(t.Context(), `SELECT FROM ledger_head FOR UPDATE SKIP LOCKED`)).RowsAffected() > 0 {
			overtake()
		}
	}
	if err := writeSlowly(overtakeUnlessLocked); err != nil {
		t.Errorf("after %d other writes: %v", others, err)
	}
	// Here each attempt lasts until the other write is done, so it has to give up the lock.
	refused(t, writeSlowly(overtake), model.Unavailable, "try again")
	f.release("com.acme/notes@1.0.0")
	f.audited()
}

// Each table's write fails in turn, at the commit. Then the block is sent again, as after a lost answer.
func TestBlockIsAllOrNothing(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	f.release("com.acme/mail@1.0.0")
	before := f.audited().Entries
	f.sql(`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'disk full'; END $$`)
	for _, table := range []string{"publishers", "releases", "ledger_entries", "ledger_hashes", "ledger_head"} {
		f.sql(`CREATE CONSTRAINT TRIGGER fail AFTER INSERT OR UPDATE ON ` + table +
			` DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()`)
		if _, err := f.Publishers.Block(t.Context(), "test", model.Block{Publisher: "acme",
			Reason: "drill"}); err == nil || !strings.Contains(err.Error(), "disk full") {
			t.Errorf("%s: got %v", table, err)
		}
		f.sql(`DROP TRIGGER fail ON ` + table)
		if f.audited().Entries != before ||
			len(must(f.Releases.List(t.Context(), model.Filter{State: ledger.Approved}))) != 2 {
			t.Errorf("%s: a part of the block has stayed", table)
		}
	}
	for _, want := range []int{2, 0} {
		if got := must(f.Publishers.Block(t.Context(), "test", model.Block{Publisher: "acme",
			Reason: "drill"})); len(got.Quarantined) != want || f.audited().Entries != before+3 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestRunningReplicaRefusesAnOlderHead(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	f.sql(`CREATE TABLE old AS SELECT * FROM ledger_head`)
	must(f.Reviews.Decide(t.Context(), "test", ledger.ReleaseRevoke,
		model.Decision{Ref: ref("com.acme/notes"), Reason: "drill"}))
	f.sql(`UPDATE ledger_head SET (status, withdrawn) = (SELECT status, withdrawn FROM old)`)
	_, err := f.Ledger.Status(t.Context(), 0, manifest.Digest{})
	refused(t, err, model.Corrupt, "gone back")
	refused(t, f.Ledger.Ready(t.Context()), model.Corrupt, "gone back")
	if a := must(f.Audit(t.Context())); a.OK {
		t.Error("the audit passes")
	}
}

// CVE-2026-4404: there is no default secret.
func TestFirstAdminToken(t *testing.T) {
	f := newFixture(t)
	path := filepath.Join(f.dir, "admin.token")
	secret := strings.TrimSpace(string(must(os.ReadFile(path))))
	if must(f.Tokens.Authenticate(t.Context(), secret)).Role != model.Admin || os.PathSeparator == '/' &&
		must(os.Stat(path)).Mode().Perm() != 0o600 {
		t.Error("admin.token is not an admin's alone")
	}
}

func TestLaterSchemaIsRefused(t *testing.T) {
	f := newFixture(t)
	f.sql(`INSERT INTO assay_db_version (version_id, is_applied) VALUES (99999, true)`)
	if _, err := Open(t.Context(), Options{Dir: f.dir, DatabaseURL: f.storage.postgres.URL()}); err == nil ||
		!strings.Contains(err.Error(), "upgrade Assay") {
		t.Errorf("got %v", err)
	}
}

func TestAuditFindsTheSameInSeveralPasses(t *testing.T) {
	f := newFixture(t)
	for i, word := range []string{"birch", "walnut", "spruce", "poplar"} {
		f.enrol(ledger.PublisherID(word), ledger.Namespace("org."+word))
		f.release(fmt.Sprintf("com.acme/notes@%d", 9-i))
	}
	for problems, damage := range []string{
		`SELECT 1`,
		`UPDATE releases SET state = 'pending' WHERE version = '8'`,
		`DELETE FROM namespaces WHERE namespace = 'org.walnut'`,
		`INSERT INTO namespaces (namespace, publisher) VALUES ('org.oak', 'birch')`,
		`UPDATE ledger_hashes SET hash = sha256('other') WHERE idx = 4`,
	} {
		f.sql(damage)
		once, inPasses := must(f.Audit(t.Context())), must(f.audit(t.Context(), 3))
		slices.Sort(once.Problems)
		slices.Sort(inPasses.Problems)
		if diff := cmp.Diff(once, inPasses); diff != "" || len(once.Problems) != problems || once.Releases != 4 ||
			once.Publishers != 5 {
			t.Errorf("after %s the audit is %+v\n%s", damage, once, diff)
		}
	}
}

func TestBackupThatIsCutAnywhereIsRefused(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	var whole, ledgerOnly bytes.Buffer
	must(Backup(t.Context(), Options{Dir: f.dir, DatabaseURL: f.storage.postgres.URL()}, &whole))
	status := must(f.Ledger.Status(t.Context(), 0, oci.EmptyConfig))
	must(backup.WriteLedger(&ledgerOnly, f.Anchor(), status.Status, must(f.Ledger.Entries(t.Context(), 0)).Entries))
	for name, data := range map[string][]byte{
		"whole":         whole.Bytes(),
		"ledger only":   ledgerOnly.Bytes(),
		"first release": must(os.ReadFile(filepath.Join("..", "test", "testdata", "v1", "backup.tar"))),
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := backup.Read(iotest.DataErrReader(bytes.NewReader(data)), f.storage.blobs.Put); err != nil {
				t.Fatalf("the uncut backup is refused: %v", err)
			}
			// This cuts at each 512-byte block, and one byte before it: in a header, in data or in padding.
			for end := 512; end <= len(data); end += 512 {
				for _, size := range []int{end - 512, end - 1} {
					_, err := backup.Read(bytes.NewReader(data[:size]), f.storage.blobs.Put)
					refused(t, err, model.Invalid, "not a whole backup")
				}
			}
		})
	}
}

// A cancelOnWrite is a buffer that ends a context when it is first written to.
type cancelOnWrite struct {
	bytes.Buffer
	cancel context.CancelFunc
}

func (w *cancelOnWrite) Write(p []byte) (int, error) {
	w.cancel()
	return w.Buffer.Write(p)
}

func TestInterruptedBackupIsNotWhole(t *testing.T) {
	f := newFixture(t)
	f.release("com.acme/notes@1.0.0")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	out := &cancelOnWrite{cancel: cancel}
	if _, err := Backup(ctx, Options{Dir: f.dir, DatabaseURL: f.storage.postgres.URL()}, out); !errors.Is(err,
		context.Canceled) {
		t.Fatalf("got %v", err)
	}
	_, err := backup.Read(out, f.storage.blobs.Put)
	refused(t, err, model.Invalid, "not a whole backup")
}
