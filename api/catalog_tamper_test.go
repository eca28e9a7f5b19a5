package api

import (
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/signing/ledger"
)

func (s *catalogFixture) database() string {
	return "service=assay servicefile='" + filepath.ToSlash(filepath.Join(s.dir, "postgres", "pg_service.conf")) + "'"
}

// tamper changes the database, and has a replica that starts afterwards answer.
func (s *catalogFixture) tamper(statement string) {
	conn := must(pgx.Connect(s.Context(), s.database()))
	defer conn.Close(s.Context())
	if must(conn.Exec(s.Context(), statement)).RowsAffected() == 0 {
		s.Fatalf("no row was changed by %s", statement)
	}
	s.useReplica()
}

// useReplica has a replica answer that starts now.
func (s *catalogFixture) useReplica() {
	other := must(registry.Open(s.Context(), registry.Options{Dir: s.dir, DatabaseURL: s.database()}))
	s.Cleanup(func() { _ = other.Close() })
	s.handler = New(other, Options{})
}

func TestCatalogDoesNotTrustDatabaseRows(t *testing.T) {
	s := newCatalogFixture(t)
	s.release("com.acme/notes@1", "com.acme/notes@2")
	s.submit("com.acme/notes@3")
	s.rule(ledger.ReleaseRevoke, "com.acme/notes@2")
	const all, truth = "/v0.1/servers?include_deleted=true", "notes@1* notes@2:deleted"

	s.tamper(`UPDATE releases SET state = 'approved', approval_entry = 3, setback_entry = 0`)
	s.lists(all, truth)
	// The registry logs these rulings on the forged row, and they must not amount to an approval.
	s.rule(ledger.ReleaseQuarantine, "com.acme/notes@3")
	s.rule(ledger.ReleaseReinstate, "com.acme/notes@3")
	s.lists(all, truth)
	s.tamper(`DELETE FROM releases`)
	s.lists(all, truth)
	s.tamper(`UPDATE ledger_head SET withdrawn = '[]'`)
	s.lists(all, truth)

	s.tamper(`UPDATE ledger_entries SET data = convert_to(replace(convert_from(data, 'UTF8'), 'release.revoke', ` +
		`'release.vote'), 'UTF8')`)
	s.refuses(all, 500, "do not lead to the signed root")
	s.refuses(notesVersions+"/2", 500, "do not lead to the signed root")
}

func TestCatalogWithDamagedBlobs(t *testing.T) {
	s := newCatalogFixture(t)
	s.release("com.acme/mail@1")
	var blobs []string
	for _, ref := range []string{"com.acme/notes@1", "com.acme/notes@2"} {
		blobs = append(blobs, filepath.Join(s.dir, "oci", "blobs", "sha256", s.approve(s.submit(ref)).Digest.Hex()))
	}
	s.rule(ledger.ReleaseRevoke, "com.acme/notes@2")
	for _, blob := range blobs {
		must(blob, os.WriteFile(blob, []byte(`{"server":{"name":"com.acme/forged","version":"1"}}`), 0o600))
	}
	s.useReplica()
	s.lists("/v0.1/servers?include_deleted=true", "mail@1* notes@2:deleted")
	s.refuses(notesVersions+"/1", 500, "does not match its digest")
}

func TestCatalogWithoutItsDatabase(t *testing.T) {
	s := newCatalogFixture(t)
	must(s, s.registry.Close())
	// A 4xx would tell VS Code that the server is absent.
	s.refuses(notesVersions, 503, "has failed")
}

func TestCatalogShowsItsOwnDecisionsAtOnce(t *testing.T) {
	s := newCatalogFixture(t)
	s.release("com.acme/notes@1")
	// These readers look at the ledger while each decision is still on its way.
	var readers sync.WaitGroup
	var done atomic.Bool
	defer readers.Wait()
	defer done.Store(true)
	for range 3 {
		readers.Go(func() {
			for !done.Load() {
				try(s.handler, "GET", "/v0.1/servers", "", "")
			}
		})
	}
	for range 20 {
		s.rule(ledger.ReleaseQuarantine, "com.acme/notes@1")
		s.lists("/v0.1/servers", "")
		s.rule(ledger.ReleaseReinstate, "com.acme/notes@1")
		s.lists("/v0.1/servers", "notes@1*")
	}
}

func TestCatalogFollowsAnotherReplica(t *testing.T) {
	s := newCatalogFixture(t)
	s.release("com.acme/notes@1")
	s.useReplica()
	s.gives(notesVersions+"/1", "notes@1*")
	s.rule(ledger.ReleaseRevoke, "com.acme/notes@1")
	for tries := 0; tries < 1000 && try(s.handler, "GET", notesVersions+"/1", "", "").Code == http.StatusOK; tries++ {
		time.Sleep(10 * time.Millisecond)
	}
	s.refuses(notesVersions+"/1", 404, "not approved")
}
