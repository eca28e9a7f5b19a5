package registry

import (
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
)

func TestRevokingATokenUsesTheReserve(t *testing.T) {
	f := newFixture(t)
	token := must(f.Tokens.Create(t.Context(), "ci", model.Admin, time.Hour))
	f.sql(`INSERT INTO disk_reserve SELECT ''`)
	f.sql(`CREATE FUNCTION needs_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		IF EXISTS (SELECT FROM disk_reserve) THEN RAISE disk_full; END IF; RETURN NEW; END $$`)
	f.sql(`CREATE TRIGGER needs_room BEFORE UPDATE ON tokens FOR EACH ROW EXECUTE FUNCTION needs_room()`)

	_, err := f.Tokens.Revoke(t.Context(), token.ID)
	refused(t, err, model.DiskFull, "nothing was changed")

	f.Tokens.reserve = &reserve.Table{DB: f.storage.db}
	must(f.Tokens.Revoke(t.Context(), token.ID))
	_, err = f.Tokens.Authenticate(t.Context(), token.Secret)
	refused(t, err, model.Unauthenticated, "revoked")
}
