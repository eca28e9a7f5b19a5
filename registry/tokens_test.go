package registry

import (
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

func TestWhatLeadsToAWithdrawalUsesTheReserve(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	token := must(f.Tokens.Create(ctx, "ci", model.Reviewer, time.Hour))
	reader := must(f.Tokens.Create(ctx, "guest", model.Reader, time.Hour))
	f.sql(`CREATE FUNCTION needs_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		IF EXISTS (SELECT FROM disk_reserve) THEN RAISE disk_full; END IF; RETURN NEW; END $$`)
	for _, table := range []string{"tokens", "sessions", "ledger_entries"} {
		f.sql(`CREATE TRIGGER needs_room BEFORE INSERT OR UPDATE ON ` + table +
			` FOR EACH ROW EXECUTE FUNCTION needs_room()`)
	}
	f.sql(`INSERT INTO disk_reserve SELECT ''`)
	_, err := f.Tokens.Revoke(ctx, token.ID)
	refused(t, err, model.DiskFull, "nothing was changed")

	// A replica that is given the database's URL keeps its reserve in that table, and fills it again after each use.
	r := f.open(Options{DatabaseURL: f.storage.postgres.URL()})
	if _, err := r.Sessions.SignIn(ctx, reader.Secret); !reserve.IsDatabaseFull(err) {
		t.Errorf("a reader's sign-in gives %v", err)
	}
	must(r.Sessions.SignIn(ctx, token.Secret))
	deny := model.Rule{Rule: ledger.Rule{Kind: ledger.Deny, Name: "com.evil/*"}, Reason: "drill"}
	must(r.Allowlist.AddRule(ctx, "test", deny))
	must(r.Tokens.Revoke(ctx, token.ID))
	_, err = r.Tokens.Authenticate(ctx, token.Secret)
	refused(t, err, model.Unauthenticated, "revoked")
}
