package gateway

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/oauth"
)

func TestTheSameSubjectAtAnotherIssuerGetsOtherData(t *testing.T) {
	folderAt := func(issuer string) string {
		c := &connection{
			connectionKey: connectionKey{server: &server{personal: true}, owner: &client{}}, subject: "1",
			pool: &pool{auth: &authenticator{OIDC: OIDC{Issuer: issuer}}},
		}
		return c.person().DataDir
	}
	if folder := folderAt("https://a.example"); folder == folderAt("https://b.example") {
		t.Errorf("both get the folder %q", folder)
	}
}

func TestLogoutWithoutTheDatabaseFails(t *testing.T) {
	db := must(pgxpool.New(t.Context(), "host="+t.TempDir()))
	db.Close()
	l := &loginService{
		auth: &authenticator{}, database: &database{db: db, notice: func(string) {}},
		servers: &serverSet{verifier: must(verify.New(verify.Options{Home: t.TempDir()}))},
	}
	const address = "https://notes.example/mcp"
	v := l.vault(&server{refusal: &refusedPin{err: errors.New("it has no guard")}}, "ada")
	if _, err := l.store(v).Logout(t.Context(), address); !errors.Is(err, ErrDatabase) {
		t.Errorf("the logout gives %v", err)
	}
	v.optional = true
	if status, err := l.store(v).Status(address); err != nil || status.State != oauth.None {
		t.Errorf("a server that wants no login gets %v, %v", status, err)
	}
}
