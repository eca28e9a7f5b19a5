package test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// logIn runs "assay login", plays the browser, requires the exit status and returns all that was printed.
func logIn(t *testing.T, u *rig.User, status int, args ...string) string {
	t.Helper()
	roots := x509.NewCertPool()
	if ca, err := os.ReadFile(filepath.Join(u.Dir, "ca.pem")); err == nil {
		roots.AppendCertsFromPEM(ca)
	}
	browser := http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
	}
	cmd := u.Command("assay", append([]string{"login", "--no-browser"}, args...)...)
	out, err := cmd.StderrPipe()
	if cmd.Stdout = cmd.Stderr; err != nil || cmd.Start() != nil {
		t.Fatal("assay did not start")
	}
	var printed strings.Builder
	for lines := bufio.NewScanner(out); lines.Scan(); {
		fmt.Fprintln(&printed, lines.Text())
		if page, ok := strings.CutPrefix(lines.Text(), "To go on, log in at "); ok {
			resp, err := browser.Get(page)
			if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
				t.Errorf("the browser: %v, %v", resp, err)
				_ = cmd.Process.Kill()
			}
		}
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("login %q exits with %d, want %d\n%s", args, cmd.ProcessState.ExitCode(), status, &printed)
	}
	return printed.String()
}

func pinnedBehindLogin(t *testing.T) (*rig.User, *oauthServer) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Env = append(u.Env, "ASSAY_HOME="+filepath.Join(u.Dir, "home"))
	s := newOAuthServer(t, u)
	contains(t, u.Exits(3, "assay", "pin", "notes", "--unsigned", "--yes", "--url", s.url).Stderr, "401",
		"`assay login --url "+s.url+"`")
	contains(t, logIn(t, u, 0, "--url", s.url), "for read.", "logged in to "+s.url)
	u.Assay("pin", "notes", "--unsigned", "--yes", "--url", s.url)
	return u, s
}

func guardedNotes(t *testing.T, u *rig.User) *mcp.ClientSession {
	t.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(t.Context(),
		&mcp.CommandTransport{Command: u.Command("assay", "guard", "notes")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func countNotes(t *testing.T, session *mcp.ClientSession) error {
	_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "count"})
	return err
}

func TestLoginServesCaptureVerifyAndGuard(t *testing.T) {
	u, s := pinnedBehindLogin(t)
	u.Assay("capture", "--name", "com.acme/notes", "--version", "1.0.0", "-o", "notes.json", "--url", s.url)
	u.Assay("verify")
	status := u.Assay("login", "--status", "notes", "--json").Stdout
	contains(t, status, `"state": "valid"`, s.issuer)
	if all := status + u.Read("notes.json") + u.Read("mcp-tools.lock"); strings.Contains(all, "access-") ||
		strings.Contains(all, "refresh-") {
		t.Errorf("a token was shown or written down:\n%s", all)
	}

	// The token goes to no other path or query of the same host.
	for _, other := range []string{strings.Replace(s.url, "/mcp", "/other", 1), s.url + "?team=2"} {
		contains(t,
			u.Exits(3, "assay", "capture", "--name", "a.b/c", "--version", "1", "-o", "-", "--url", other).Stderr,
			"assay login")
	}

	// A running guard follows a logout and a login.
	session := guardedNotes(t, u)
	if err := countNotes(t, session); err != nil {
		t.Fatal(err)
	}
	contains(t, u.Assay("logout", "notes").Stdout, "are revoked")
	contains(t, fmt.Sprint(countNotes(t, session)), "run `assay login local/notes --lock ")
	contains(t, u.Exits(1, "assay", "login", "--status", "notes").Stdout, "none")
	s.with(func() {
		if live := len(s.access) + len(s.refresh); live > 0 || s.strayTokens > 0 {
			t.Errorf("%d tokens outlive the logout, and %d went elsewhere", live, s.strayTokens)
		}
	})
	logIn(t, u, 0, "notes")
	if err := countNotes(t, session); err != nil {
		t.Fatal(err)
	}

	// The next login asks for a scope that the server has missed, beside those it had.
	s.with(func() { s.scope = "write" })
	out := u.Exits(3, "assay", "verify")
	contains(t, out.Stdout+out.Stderr, "403", "no good: [hidden]", "assay login")
	s.with(func() { s.scope = "read" })
	contains(t, logIn(t, u, 0, "notes"), "for read, write.")

	// A fresh clone's lockfile sends nobody to a sign-in page.
	asked := s.count("/mcp")
	contains(t, logIn(t, u, 1, "notes", "--home", t.TempDir()), "assay allow")
	if s.count("/mcp") != asked {
		t.Error("the server of a pin that is not allowed was contacted")
	}
}

func TestLoginIsRenewedOnceForManyGuards(t *testing.T) {
	rig.Slow(t)
	u, s := pinnedBehindLogin(t)
	var sessions []*mcp.ClientSession
	for range 4 {
		sessions = append(sessions, guardedNotes(t, u))
	}
	for round := 1; round <= 3; round++ {
		s.with(func() { clear(s.access) })
		var calls sync.WaitGroup
		for i := range 3 * len(sessions) {
			calls.Go(func() {
				if err := countNotes(t, sessions[i%len(sessions)]); err != nil {
					t.Error(err)
				}
			})
		}
		if calls.Wait(); s.count("refresh_token") != round {
			t.Fatalf("%d renewals after %d expiries", s.count("refresh_token"), round)
		}
	}
}

func TestLoginOutlastsAnOutageButNotARefusal(t *testing.T) {
	rig.Slow(t)
	u, s := pinnedBehindLogin(t)
	fails := func(want ...string) {
		t.Helper()
		out := u.Exits(3, "assay", "verify")
		contains(t, out.Stdout+out.Stderr, want...)
	}
	followDoctor := func() {
		t.Helper()
		out, _ := u.Command("assay", "doctor").Output()
		hint := regexp.MustCompile("run:? `?assay login ([^`\n]*)").FindSubmatch(out)
		if hint == nil {
			t.Fatalf("the doctor suggests no login:\n%s", out)
		}
		logIn(t, u, 0, strings.Fields(string(hint[1]))...)
		u.Assay("doctor")
	}
	s.with(func() { s.life = 1 })
	logIn(t, u, 0, "notes")
	time.Sleep(time.Second)
	contains(t, u.Assay("login", "--status").Stdout, "renewable")
	s.with(func() {
		s.life = 3600
		s.routes["/token"] = func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	fails("renewing its token", "HTTP 503", "try again")
	s.with(func() { clear(s.routes) })
	u.Assay("verify")

	files, _ := filepath.Glob(filepath.Join(u.Dir, "home", "logins", "*.json"))
	if len(files) != 1 || os.Chmod(files[0], 0o644) != nil {
		t.Fatalf("the logins are %q", files)
	}
	fails("open to other users")
	followDoctor()

	s.with(func() { clear(s.access); clear(s.refresh) })
	fails("401", "assay login")
	contains(t, u.Exits(1, "assay", "login", "--status", "notes").Stdout, "ended")
	followDoctor()

	u.Assay("logout", "notes")
	followDoctor()
}

func TestLoginServesTheGateway(t *testing.T) {
	u, s := pinnedBehindLogin(t)
	url := startAndReadURL(t, u.Command("assay", "gateway", "--listen", "127.0.0.1:0"))
	session, err := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: url}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	call := &mcp.CallToolParams{Name: "notes.count"}
	s.with(func() { clear(s.access) })
	if _, err := session.CallTool(t.Context(), call); err != nil || s.count("refresh_token") != 1 {
		t.Fatalf("%v, after %d renewals", err, s.count("refresh_token"))
	}
	u.Assay("logout", "notes")
	_, err = session.CallTool(t.Context(), call)
	contains(t, fmt.Sprint(err), "assay login local/notes")
}
