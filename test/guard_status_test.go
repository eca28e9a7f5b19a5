package test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestRunningGuardFollowsTheRegistry(t *testing.T) {
	t.Parallel()
	r := rig.NewRegistry(t)
	u := rig.NewAdmin(t, r)
	u.Write("live.json", `{"tools": [{"name": "search", "inputSchema": {"type": "object"}}]}`)
	u.Release("com.acme/notes", "1.0.0", "--", "fakeserver", "live.json")
	u.Write("manifest.json", strings.Replace(u.Read("manifest.json"), "1.0.0", "1.1.0", 1))
	u.Assay("publish", "manifest.json", "--key", "acme.key")
	u.Assay("pin", "com.acme/notes@1.1.0", "--yes", "--", "fakeserver", "live.json")

	// The guard reaches the registry through a door that the test can shut.
	var shut atomic.Bool
	address, _ := url.Parse(r.URL)
	proxy := httputil.NewSingleHostReverseProxy(address)
	door := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if shut.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, req)
	}))
	defer door.Close()
	guard := func(flags ...string) *mcp.CommandTransport {
		return &mcp.CommandTransport{
			Command: u.Command(
				"assay",
				append(
					[]string{"guard", "com.acme/notes", "--registry", door.URL, "--status-interval", "50ms"},
					flags...)...),
		}
	}
	lists := func(session *mcp.ClientSession, want string) func() bool {
		return func() bool {
			_, err := session.ListTools(t.Context(), nil)
			return err == nil && want == "" || err != nil && want != "" && strings.Contains(err.Error(), want)
		}
	}

	shut.Store(true)
	patient := connectGoSDK(t, guard())
	waitUntil(t, "the last status serves", lists(patient, ""))
	if report, err := u.Command("assay", "incident", "com.acme/notes", "--registry", door.URL).Output(); err != nil ||
		!strings.Contains(string(report), "no fresh status") {
		t.Errorf("without the registry, the incident report is %s (%v)", report, err)
	}
	shut.Store(false)
	// With so short a max_age, a start on a busy machine may find no status in its one second.
	var strict *mcp.ClientSession
	waitUntil(t, "a strict guard starts", func() bool {
		var err error
		strict, err = newGoSDKClient().Connect(t.Context(), guard("--max-age", "1ms"), nil)
		return err == nil
	})
	defer strict.Close()
	shut.Store(true)
	waitUntil(t, "the status goes stale", lists(strict, "older than max_age"))
	shut.Store(false)
	waitUntil(t, "the same session mends", lists(strict, ""))

	u.Assay("revoke", "com.acme/notes@1.1.0", "--reason", "key leaked")
	waitUntil(t, "the withdrawal arrives", lists(patient, "key leaked; the last good release is com.acme/notes@1.0.0"))
	if _, err := patient.CallTool(t.Context(), &mcp.CallToolParams{Name: "search"}); err == nil ||
		!strings.Contains(err.Error(), "revoked") {
		t.Errorf("a call gets %v", err)
	}
	for _, field := range strings.Fields(u.Read("live.json.started")) {
		pid, _ := strconv.Atoi(field)
		waitUntil(t, "the server ends", func() bool {
			p, err := os.FindProcess(pid)
			return err != nil || p.Signal(syscall.Signal(0)) != nil
		})
	}
	if err := patient.Close(); err == nil || !strings.Contains(err.Error(), "exit status 1") {
		t.Errorf("the guard ends with %v", err)
	}
}

func TestRunningGuardServesAgainOnceAStatusVerifies(t *testing.T) {
	t.Parallel()
	r, u := pinnedNotes(t)
	guard := u.Command("assay", "guard", "com.acme/notes", "--status-interval", "50ms")
	session := connectGoSDK(t, &mcp.CommandTransport{Command: guard})
	defer session.Close()
	starts := u.Read("live.json.started")
	for code, command := range map[string][]string{"bad-signature": {"rotate"}, "fork": {"recover", "--new-epoch"}} {
		r.Stop()
		u.Assay(append(command, "--data", r.Data)...)
		r = rig.Restart(t, r.Data, "--listen", strings.TrimPrefix(r.URL, "http://"))
		waitUntil(t, "the guard refuses with "+code, func() bool {
			_, err := session.ListTools(t.Context(), nil)
			return err != nil && strings.Contains(err.Error(), code)
		})
		u.Assay("trust", "add", filepath.Join(r.Data, "trust.json"))
		waitUntil(t, "the same session is served again", func() bool {
			_, err := session.ListTools(t.Context(), nil)
			return err == nil
		})
	}
	if now := u.Read("live.json.started"); now != starts {
		t.Errorf("the server was started again: %q, then %q", starts, now)
	}
}
