package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// browseAs opens a link in a browser whose owner is signed in to the gateway's issuer, and returns the last page.
func browseAs(u *rig.User, person, link string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(u.Read("ca.pem")))
	browser := &http.Client{
		Jar: must(cookiejar.New(nil)), Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}},
		CheckRedirect: func(req *http.Request, _ []*http.Request) error {
			if req.URL.Query().Has("nonce") {
				req.URL.RawQuery += "&as=" + person
			}
			return nil
		},
	}
	defer browser.CloseIdleConnections()
	resp, err := browser.Get(link)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

// connectWithBrowser connects a client that accepts each URL elicitation, and gives the page to open.
func (i *gatewayIssuer) connectWithBrowser(
	t *testing.T, url, subject string, open func(*mcp.ElicitParams),
) *mcp.ClientSession {
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{
			Elicitation: &mcp.ElicitationCapabilities{URL: &mcp.URLElicitationCapabilities{}},
		},
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			open(r.Params)
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	})
	transport := &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: i.client(t, subject, "")}
	return must(client.Connect(t.Context(), transport, nil))
}

func TestEachPersonLogsInThroughTheGateway(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	u, issuer := rig.NewUser(t), newGatewayIssuer(t)
	_, database := rig.Postgres(t, "assay", "secret")
	database = strings.Replace(database, "@", ":secret@", 1)
	s := newOAuthServer(t, u)
	logIn(t, u, 0, "--url", s.url)
	u.Assay("pin", "notes", "--unsigned", "--yes", "--url", s.url)
	u.Env = append(u.Env, "ASSAY_DATABASE_URL="+database, "ASSAY_LOGIN_KEY="+strings.Repeat("k", 32))
	first, second := issuer.start(t, u), issuer.start(t, u)
	linkIn := regexp.MustCompile(`http://\S+ticket=[\w-]+`).FindString
	works := func(session *mcp.ClientSession) bool {
		return strings.Contains(callText(t, session, "notes.count", nil), `"content"`)
	}

	// The operator is logged in, and that gives nobody else a login.
	ada, bob := issuer.connect(t, first, "ada", ""), issuer.connect(t, first, "bob", "")
	contains(t, listedTools(t, ada), "notes.count")
	link := linkIn(callText(t, ada, "notes.count", nil))
	contains(t, browseAs(u, "bob", link), "made for another person")
	contains(t, browseAs(u, "ada", link+"x"), "has expired")
	if works(ada) {
		t.Fatal("a call works before the login")
	}
	contains(t, browseAs(u, "ada", link), "You are logged in to local/notes")
	adaAtSecond := issuer.connect(t, second, "ada", "")
	if !works(ada) || !works(adaAtSecond) || works(bob) {
		t.Fatal("the login is not Ada's alone, on both instances")
	}

	t.Run("the database holds no token", func(t *testing.T) {
		db := must(pgx.Connect(t.Context(), database))
		defer db.Close(t.Context())
		var rows string
		const query = `SELECT string_agg(encode(sealed, 'escape'), '') FROM gateway_logins`
		if err := db.QueryRow(t.Context(), query).Scan(&rows); err != nil {
			t.Fatal(err)
		}
		if strings.Contains(rows, "access-") || strings.Contains(rows, "refresh-") {
			t.Error(rows)
		}
	})
	t.Run("two instances renew once", func(t *testing.T) {
		s.with(func() { clear(s.access) })
		var calls sync.WaitGroup
		for _, session := range []*mcp.ClientSession{ada, adaAtSecond} {
			calls.Go(func() { contains(t, callText(t, session, "notes.count", nil), `"content"`) })
		}
		calls.Wait()
		if n := s.count("refresh_token"); n != 1 {
			t.Errorf("%d renewals", n)
		}
	})
	t.Run("a client that opens pages", func(t *testing.T) {
		var browsing sync.WaitGroup
		defer browsing.Wait()
		cy := issuer.connectWithBrowser(t, second, "cy", func(page *mcp.ElicitParams) {
			browsing.Go(func() { contains(t, browseAs(u, "cy", page.URL), "You are logged in") })
		})
		defer cy.Close()
		contains(t, callText(t, cy, "notes.count", nil), `"content"`)
	})
	logOut := func(person string) int {
		address := strings.TrimSuffix(second, "mcp") + "login?server=local/notes"
		req := must(http.NewRequestWithContext(t.Context(), http.MethodDelete, address, nil))
		resp, err := issuer.client(t, person, "").Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
	t.Run("logging out ends the sessions at every instance", func(t *testing.T) {
		rig.Eventually(t, "only Ada has a session", func() bool { return gatewayConnections(t, first) == 1 })
		status := logOut("ada")
		rig.Eventually(t, "her session has ended", func() bool { return gatewayConnections(t, first) == 0 })
		if got := callText(t, ada, "notes.count", nil); status != http.StatusNoContent || linkIn(got) == "" {
			t.Errorf("status %d, and then %s", status, got)
		}
	})
	t.Run("an issuer like Entra ID", func(t *testing.T) {
		s.with(func() {
			delete(s.metadata, "code_challenge_methods_supported")
			delete(s.metadata, "registration_endpoint")
			s.noResource, s.secret = true, "the-secret"
		})
		contains(t, browseAs(u, "bob", linkIn(callText(t, bob, "notes.count", nil))), "was refused or failed")
		u.Env = append(u.Env, "ASSAY_LOGIN_CREDENTIALS=notes --assume-pkce --omit-resource\n"+
			"  --client-id by-hand --client-secret the-secret --issuer "+s.issuer)
		bob := issuer.connect(t, issuer.start(t, u), "bob", "")
		contains(t, browseAs(u, "bob", linkIn(callText(t, bob, "notes.count", nil))), "You are logged in")
		contains(t, callText(t, bob, "notes.count", nil), `"content"`)
	})
	t.Run("logging out of a server that is no longer pinned", func(t *testing.T) {
		u.Assay("unpin", "notes")
		rig.Eventually(t, "the server has gone", func() bool { return listedTools(t, adaAtSecond) == "" })
		for _, person := range []string{"bob", "cy"} {
			once, again := logOut(person), logOut(person)
			if once != http.StatusNoContent || again != http.StatusNotFound {
				t.Errorf("%s gets %d, and then %d", person, once, again)
			}
		}
	})
}
