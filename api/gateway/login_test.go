package gateway

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/oauth"
)

func connectionOf(issuer, subject string, logins *loginService) *connection {
	return &connection{
		connectionKey: connectionKey{server: &server{personal: true}, owner: &client{}}, subject: subject,
		pool: &pool{auth: &authenticator{OIDC: OIDC{Issuer: issuer}}, logins: logins},
	}
}

func TestTheSameSubjectAtAnotherIssuerGetsOtherData(t *testing.T) {
	before, after := connectionOf("https://a.example", "1", nil), connectionOf("https://b.example", "1", nil)
	if subject := before.person().Subject; subject == after.person().Subject {
		t.Errorf("both get the folder of %q", subject)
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
	c := connectionOf("", "ada", l)
	c.server.refusal = &refusedPin{err: errors.New("it has no guard")}
	if _, err := l.store(c.server, "ada").Logout(t.Context(), address); !errors.Is(err, ErrDatabase) {
		t.Errorf("the logout gives %v", err)
	}
	if status, err := c.person().Logins.Status(address); err != nil || status.State != oauth.None {
		t.Errorf("a server that wants no login gets %v, %v", status, err)
	}
}
