package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestLoginRefuses(t *testing.T) {
	t.Parallel()
	plain := func(url string) string { return strings.Replace(url, "https:", "ftp:", 1) }
	for name, c := range map[string]struct {
		lie  func(*oauthServer)
		want string
	}{
		"another's resource": {func(s *oauthServer) { s.resource["resource"] = s.issuer }, "not its own URL"},
		"no issuer": {
			func(s *oauthServer) { delete(s.resource, "authorization_servers") }, "names no authorization server",
		},
		"no metadata": {func(s *oauthServer) { s.routes["/about"] = http.NotFound }, "--header"},
		"another's metadata": {
			func(s *oauthServer) { s.metadata["issuer"] = s.issuer + "/other" }, "claims to be that of",
		},
		"no PKCE": {
			func(s *oauthServer) { delete(s.metadata, "code_challenge_methods_supported") }, "--assume-pkce",
		},
		"no registration": {
			func(s *oauthServer) { delete(s.metadata, "registration_endpoint") }, "--client-id",
		},
		"a page that is no https": {
			func(s *oauthServer) { s.metadata["authorization_endpoint"] = plain(s.issuer) }, "sign-in page",
		},
		"a redirect off https": {func(s *oauthServer) {
			s.routes["/about"] = http.RedirectHandler(plain(s.url), http.StatusFound).ServeHTTP
		}, "is not https"},
		"endless metadata": {func(s *oauthServer) {
			s.routes["/about"] = func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, strings.Repeat(" ", 2<<20))
			}
		}, "larger than the limit"},
		"a redirected code": {func(s *oauthServer) {
			s.routes["/token"] = http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect).ServeHTTP
		}, "HTTP 307"},
		"another issuer's answer": {
			func(s *oauthServer) { s.answer.Set("iss", s.url); s.answer.Set("error", "x") },
			"does not come from the issuer",
		},
		"an answer from nobody": {func(s *oauthServer) { s.answer.Del("iss") }, "does not come from the issuer"},
		"a person who declines": {func(s *oauthServer) { s.answer.Set("error", "access_denied") }, "access_denied"},
	} {
		t.Run(name, func(t *testing.T) {
			u := rig.NewUser(t)
			s := newOAuthServer(t, u)
			s.with(func() { c.lie(s) })
			contains(t, logIn(t, u, 1, "--url", s.url), c.want)
			contains(t, u.Assay("login", "--status").Stdout, "no logins")
			if s.count("authorization_code")+s.count("/elsewhere") > 0 {
				t.Error("the code was sent")
			}
		})
	}
}

func TestLoginToAnIssuerThatDepartsFromTheSpecification(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	s := newOAuthServer(t, u)
	s.with(func() { s.resource["authorization_servers"] = []string{s.issuer + "/"} })
	logIn(t, u, 0, "--url", s.url, "--issuer", s.issuer)
	s.with(func() { s.resource["authorization_servers"], s.metadata["issuer"] = []string{s.issuer}, s.issuer+"/" })
	logIn(t, u, 0, "--url", s.url)

	s.with(func() { s.metadata["code_challenge_methods_supported"] = []string{"plain"} })
	contains(t, logIn(t, u, 1, "--url", s.url, "--assume-pkce"), "does not offer PKCE with S256")
	s.with(func() {
		delete(s.metadata, "code_challenge_methods_supported")
		s.answer.Set("error", "invalid_target")
	})
	contains(t, logIn(t, u, 1, "--url", s.url, "--assume-pkce"), "--omit-resource")
	s.with(func() {
		s.answer.Del("error")
		s.noResource = true
	})
	contains(t, logIn(t, u, 1, "--url", s.url, "--assume-pkce"), "--omit-resource")
	logIn(t, u, 0, "--url", s.url, "--assume-pkce", "--omit-resource")

	// The renewal leaves the parameter out too.
	s.with(func() { clear(s.access) })
	u.Assay("pin", "notes", "--unsigned", "--yes", "--url", s.url)
}

func TestLoginWithARegisteredClient(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	s := newOAuthServer(t, u)
	s.with(func() {
		s.secret = "the-secret"
		// Without a challenge, the metadata is looked for at the well-known places.
		s.routes["/mcp"] = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }
	})
	args := []string{"--url", s.url, "--client-id", "by-hand", "--client-secret", s.secret}
	contains(t, logIn(t, u, 1, args...), "--issuer", s.issuer)
	contains(t, logIn(t, u, 1, append(args, "--issuer", s.url)...), "not an authorization server of this server")
	args = append(args, "--issuer", s.issuer)
	contains(t, logIn(t, u, 1, append(args, "--redirect-url", "http://0.0.0.0:0/back")...), "loopback")
	contains(t, logIn(t, u, 0, append(args, "--redirect-url", "http://127.0.0.1:0/back")...), "%2Fback",
		"for read, admin.")

	// The client is remembered, for its own issuer alone.
	contains(t, logIn(t, u, 0, s.url, "--scope", "read"), "client_id=by-hand", "%2Fback", "for read.")
	s.with(func() { s.resource["authorization_servers"] = []string{s.url} })
	contains(t, logIn(t, u, 1, s.url), "your client is registered with")
	if s.count("/register") > 0 {
		t.Error("a client was registered beside the given one")
	}
}

func TestLoginHandsTheBrowserOneArgument(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	s := newOAuthServer(t, u)
	s.with(func() { s.metadata["authorization_endpoint"] = s.issuer + "/$(true);'" })
	for _, opener := range []string{"xdg-open", "open"} {
		if err := os.WriteFile(filepath.Join(u.Dir, opener),
			[]byte("#!/bin/sh\nprintf '%s\\n' \"$#\" \"$1\" end >opened\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	u.Write("opened", "")
	cmd := u.Command("assay", "login", "--url", s.url)
	cmd.Env = append(cmd.Env, "PATH="+u.Dir)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	deadline := time.Now().Add(time.Minute)
	for !strings.HasSuffix(u.Read("opened"), "end\n") && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
	}
	_ = cmd.Process.Signal(os.Interrupt)
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("an interrupted login ends with %s", cmd.ProcessState)
	}
	contains(t, u.Read("opened"), "1\n"+s.issuer+"/$(true);'?client_id=dynamic&")
}

func TestTrustKeepsWhereALoginMayGo(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	contains(t, u.Assay("trust", "set", "--login-allow", "10.20.3.4/16,proxy").Stdout, "[10.20.0.0/16 proxy]")
	contains(t, u.Exits(2, "assay", "trust", "set", "--login-allow", "id.example").Stderr, "not an address")
	contains(t, u.Assay("trust", "set", "--max-age", "1d").Stdout, "10.20.0.0/16")
	if out := u.Assay("trust", "set", "--login-allow", "").Stdout; strings.Contains(out, "login") {
		t.Errorf("the list was not emptied:\n%s", out)
	}
}
