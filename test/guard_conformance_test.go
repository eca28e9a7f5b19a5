package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// notRunThroughTheGuard has the checks that look only at a reply that is an event stream.
// docs/guard.md gives the reason.
var notRunThroughTheGuard = []string{
	"server-sse-multiple-streams/server-sse-streams-functional",
	"server-sse-polling/server-sse-priming-event",
	"server-sse-polling/server-sse-retry-field",
}

func TestConformanceIsTheSameThroughTheGuard(t *testing.T) {
	t.Parallel()
	suite := rig.NPM(t, "conformance")
	if exec.Command("node", "-e", "process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)").Run() != nil {
		rig.Tool(t, "Node 22")
	}
	server := filepath.Join(t.TempDir(), "everything-server")
	if out, err := exec.Command(
		"go",
		"build",
		"-o",
		server,
		"github.com/modelcontextprotocol/go-sdk/conformance/everything-server",
	).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, revision := range []string{legacyRevision, modernRevision} {
		t.Run(revision, func(t *testing.T) {
			u := rig.NewUser(t)
			url := startConformanceServer(t, server, revision)
			// Pinned before the suite makes the server add a tool, and guarded while it does.
			u.Assay("pin", "suite", "--unsigned", "--yes", "--url", url)
			guarded := runSuite(t, u, suite,
				startAndReadURL(t, u.Command("assay", "guard", "suite", "--listen", "127.0.0.1:0")), revision)
			direct := runSuite(t, u, suite, url, revision)
			if len(direct) < 50 {
				t.Fatalf("the suite made only %d checks", len(direct))
			}
			maps.DeleteFunc(direct, func(check string, _ []string) bool {
				return guarded[check] == nil && slices.Contains(notRunThroughTheGuard, check)
			})
			if d := cmp.Diff(direct, guarded); d != "" {
				t.Errorf("-direct +guarded:\n%s", d)
			}
		})
	}
}

// startConformanceServer chooses the port, since the server does not say which one it got.
func startConformanceServer(t *testing.T, program, revision string) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := free.Addr().String()
	free.Close()
	runInBackground(t,
		exec.Command(program, "-http", address, fmt.Sprintf("-stateless=%t", revision == modernRevision)))
	waitUntil(t, "the server listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "http://" + address + "/mcp"
}

// waitUntil waits for a condition. Its bound only ends a test that is failing.
func waitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

var scenarioFolder = regexp.MustCompile(`^server-(.*)-\d{4}-\d\d-\d\dT`)

// runSuite returns the outcomes of each check, by scenario and id.
func runSuite(t *testing.T, u *rig.User, suite, url, revision string) map[string][]string {
	dir := t.TempDir()
	u.Try(suite, "server", "--url", url, "--suite", "all", "--spec-version", revision, "-o", dir)
	files, _ := filepath.Glob(filepath.Join(dir, "*", "checks.json"))
	outcomes := map[string][]string{}
	for _, file := range files {
		var checks []struct{ ID, Status string }
		data, err := os.ReadFile(file)
		if err != nil || json.Unmarshal(data, &checks) != nil {
			t.Fatalf("%s cannot be read: %v", file, err)
		}
		for _, c := range checks {
			key := scenarioFolder.FindStringSubmatch(filepath.Base(filepath.Dir(file)))[1] + "/" + c.ID
			if !strings.EqualFold(c.Status, "info") {
				outcomes[key] = append(outcomes[key], c.Status)
			}
		}
	}
	return outcomes
}
