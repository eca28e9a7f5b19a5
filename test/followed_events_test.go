package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestEventsAndIncidentsNameTheReleaseThatRan(t *testing.T) {
	t.Parallel()
	u := rig.NewAdmin(t, rig.NewRegistry(t))
	fakeRunners(u)
	u.Write("list.json", `{"tools": [{"name": "search", "inputSchema": {"type": "object"}}]}`)
	u.Write("tools.json", u.Read("list.json"))
	release := func(version string) {
		u.Write("server.json", `{"packages": [{"registryType": "npm", "identifier": "notes", "version": "`+version+`",
			"transport": {"type": "stdio"}}]}`)
		u.Release("com.acme/notes", version, "--server", "server.json", "--from", "list.json")
	}
	u.Write("policy.yaml", "default: allow")
	// The log is so small that it rotates several times.
	const log = "--event-log=events.jsonl"
	call := func(times int, flags ...string) {
		args := append(
			[]string{"guard", "com.acme/notes", "--policy=policy.yaml", log, "--event-log-bytes=8000"},
			flags...)
		session := connectGoSDK(t, &mcp.CommandTransport{Command: u.Command("assay", args...)})
		defer session.Close()
		for range times {
			// The fake server's own error shows that the call has reached it.
			_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "search"})
			contains(t, fmt.Sprint(err), "no such method")
		}
	}
	release("1.0.0")
	u.Assay("pin", "com.acme/notes", "--follow", "--yes")
	call(3)
	release("1.1.0")
	u.Assay("verify", "--no-connect")
	call(1, "--event-log=followed.jsonl")
	var events string
	for line := range strings.Lines(u.Read("followed.jsonl")) {
		var e struct{ Event, Version string }
		if err := json.Unmarshal([]byte(line), &e); err != nil || e.Version != "1.1.0" {
			t.Errorf("after the pin has followed, the log has %s", line)
		}
		events += e.Event + " "
	}
	contains(t, events, "started followed ", "decision call ")

	newcomer := filepath.Join(t.TempDir(), "mcp-tools.lock")
	here := u.Command("assay").Dir
	if err := os.CopyFS(newcomer+".d", os.DirFS(filepath.Join(here, "mcp-tools.lock.d"))); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(newcomer, []byte(u.Read("mcp-tools.lock")), 0o600); err != nil {
		t.Fatal(err)
	}
	contains(t, u.Assay("allow", "--yes", "--lock", newcomer).Stdout, "\ncom.acme/notes@1.1.0\n", "npx -y notes@1.1.0")

	call(40)
	u.Assay("revoke", "com.acme/notes@1.1.0", "--reason", "has a hole")
	for name, want := range map[string]string{
		"com.acme/notes":       "1.0.0 false 3 [{1.1.0 40}] []",
		"com.acme/notes@1.0.0": "1.0.0 false 3 [{1.1.0 40}] []",
		"com.acme/notes@1.1.0": "1.1.0 true 40 [{1.0.0 3}] []",
	} {
		var in struct {
			Version       string
			Withdrawn     bool
			Calls         []json.RawMessage
			OtherReleases []struct {
				Version string
				Calls   int
			}
			Gaps []string
		}
		if err := json.Unmarshal([]byte(u.Assay("incident", name, log, "--json").Stdout), &in); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf(
			"%s %t %d %v %v",
			in.Version,
			in.Withdrawn,
			len(in.Calls),
			in.OtherReleases,
			in.Gaps,
		); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	contains(t, u.Exits(2, "assay", "incident", "com.acme/notes@9.9.9", log).Stderr, "nothing is known of")
	if err := os.RemoveAll(filepath.Join(here, "events.jsonl.archive")); err != nil {
		t.Fatal(err)
	}
	contains(t, u.Assay("incident", "com.acme/notes@1.1.0", log).Stdout, "there may have been more calls")
}

func TestAStatusFromBeforeTheApprovalSetsNoBlock(t *testing.T) {
	t.Parallel()
	registry := rig.NewRegistry(t)
	u, remote := rig.NewAdmin(t, registry), newRemote(t, "")
	u.Release("com.acme/mail", "1.0.0", "--url", remote.URL)
	u.Assay("pin", "com.acme/mail", "--follow", "--yes", "--url", remote.URL)

	// Once it is armed, the proxy keeps one of the registry's answers back.
	var armed, holding atomic.Bool
	proceed := make(chan struct{})
	address, _ := url.Parse(registry.URL)
	proxy := httputil.NewSingleHostReverseProxy(address)
	proxy.ModifyResponse = func(*http.Response) error {
		if armed.CompareAndSwap(true, false) {
			holding.Store(true)
			select {
			case <-proceed:
			case <-t.Context().Done():
			}
		}
		return nil
	}
	cmd := u.Command("assay", "guard", "com.acme/mail", "--status-interval", "50ms", "--registry",
		onLoopback(t, proxy.ServeHTTP))
	session := connectGoSDK(t, &mcp.CommandTransport{Command: cmd})
	defer session.Close()
	armed.Store(true)
	waitUntil(t, "a check is under way", holding.Load)

	remote.text.Store(1)
	u.Release("com.acme/mail", "1.1.0", "--url", remote.URL)
	before, listed := remote.requests.Load(), make(chan string, 1)
	go func() { listed <- firstDescription(t, session) }()
	waitUntil(t, "the server is asked for its list", func() bool { return remote.requests.Load() > before })
	close(proceed)
	contains(t, <-listed, "up to 1")
}
