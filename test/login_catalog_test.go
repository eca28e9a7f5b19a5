package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func remoteEntry(url string) string {
	return fmt.Sprintf(`{"mcpServers": {"notes": {"type": "http", "url": %q, "headers": {"X-Team": "blue"},
		"oauth": {"clientId": "by-hand", "clientSecret": "hunter2hunter2", "callbackPort": 8976}}}}`, url)
}

func TestLoginServesAnUnsignedWrap(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	s := newOAuthServer(t, u)
	u.Write(".mcp.json", remoteEntry(s.url))
	out := u.Exits(3, "assay", "config", "wrap", "--yes")
	contains(t, out.Stderr, "assay login --url "+s.url,
		"--client-id by-hand --redirect-url http://localhost:8976/callback")
	if strings.Contains(out.Stdout+out.Stderr, "hunter2") || u.Read(".mcp.json") != remoteEntry(s.url) {
		t.Fatalf("the secret was shown, or the file changed:\n%v", out)
	}
	logIn(t, u, 0, "--url", s.url)
	u.Assay("config", "wrap", "--yes")
	contains(t, u.Assay("doctor", "notes").Stdout, "starts, and its definitions match the pin")
	u.Assay("config", "unwrap", "--yes")
	if u.Read(".mcp.json") != remoteEntry(s.url) {
		t.Errorf("unwrap gave back %s", u.Read(".mcp.json"))
	}
}

func TestLoginServesACuratorAndThenTheFleet(t *testing.T) {
	t.Parallel()
	r := rig.NewRegistry(t)
	u := newCurator(t, r)
	s := newOAuthServer(t, u)
	u.Write(
		"server.json",
		fmt.Sprintf(
			`{"name": "org.other/notes", "version": "1.0.0", "remotes": [{"type": "streamable-http", "url": %q}]}`,
			s.url,
		),
	)
	contains(t, u.Exits(1, "assay", "import", "server.json", "--yes").Stdout, "assay login --url "+s.url)
	logIn(t, u, 0, "--url", s.url)
	u.Assay("import", "server.json", "--yes")
	u.Assay("review", "approve", "org.other/notes@1.0.0")
	s.with(func() { clear(s.access) })
	if contains(t, u.Assay("refresh").Stdout, "1 unchanged"); s.count("refresh_token") != 1 {
		t.Errorf("refresh renewed the token %d times", s.count("refresh_token"))
	}

	// A developer wraps the entry, and signs in while the registry is away. The header's value is only in the entry.
	u.Env = append(u.Env, "ASSAY_HOME="+t.TempDir())
	u.Assay("trust", "add", filepath.Join(r.Data, "trust.json"))
	u.Write(".mcp.json", remoteEntry(s.url))
	contains(t, u.Assay("config", "wrap", "--yes").Stdout, "run: assay login org.other/notes --client-id by-hand")
	contains(t, u.Exits(3, "assay", "doctor", "notes").Stdout, "assay login")
	r.Stop()
	logIn(t, u, 0, "org.other/notes")
	contains(t, u.Assay("doctor", "notes").Stdout, "starts, and its definitions match the pin")
}
