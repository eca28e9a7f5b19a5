package gateway

import (
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/signing/manifest"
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

func TestALoginOpensOnlyForItsPersonServerAndURL(t *testing.T) {
	l := &loginService{auth: &authenticator{}, sealer: must(newSealer(strings.Repeat("k", minLoginKeyLength)))}
	vaultOf := func(person string, name manifest.Name) *vault {
		return l.vault(&server{name: name, refusal: &refusedPin{err: errors.New("it has no guard")}}, person)
	}
	sealed := vaultOf("ada", "local/notes").seal("first", []byte("token"))
	for _, c := range []struct {
		person    string
		server    manifest.Name
		url, want string
	}{
		{"ada", "local/Notes", "first", "token"},
		{"bob", "local/notes", "first", ""},
		{"ada", "local/mail", "first", ""},
		{"ada", "local/notes", "second", ""},
	} {
		got, err := vaultOf(c.person, c.server).open(c.url, sealed)
		if string(got) != c.want || errors.Is(err, fs.ErrNotExist) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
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
