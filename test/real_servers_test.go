package test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// publishPinAndVerify takes a live server from capture to a passing check, and returns its manifest.
func publishPinAndVerify(u *rig.User, name string, launch ...string) string {
	u.T.Helper()
	u.Release(name, "1.0.0", launch...)
	u.Assay(append([]string{"capture", "--name", name, "--version", "1.0.0", "-o", "again.json"}, launch...)...)
	if u.Read("manifest.json") != u.Read("again.json") {
		u.T.Errorf("two captures of %s differ", name)
	}
	u.Assay(append([]string{"pin", name, "--yes"}, launch...)...)
	u.Assay("verify", name, "--strict")
	return u.Read("manifest.json")
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%.2000s", want, text)
		}
	}
}

func TestServersFromNPM(t *testing.T) {
	t.Parallel()
	servers := []struct {
		name, tool string
		command    []string
	}{
		{"com.acme/everything", "get-sum", []string{"--", rig.NPM(t, "mcp-server-everything")}},
		{"com.acme/filesystem", "read_text_file", []string{"--", rig.NPM(t, "mcp-server-filesystem"), "."}},
		{"com.acme/playwright", "browser_navigate", []string{"--", rig.NPM(t, "playwright-mcp")}},
	}
	u := rig.NewAdmin(t, rig.NewRegistry(t))
	for _, s := range servers {
		contains(t, publishPinAndVerify(u, s.name, s.command...), fmt.Sprintf(`"name": %q`, s.tool))
	}

	// A flag makes a real server list more than was signed, until a release has those variants too.
	vision := append(servers[2].command, "--caps", "vision")
	u.Assay(append([]string{"pin", "com.acme/playwright", "--yes"}, vision...)...)
	contains(t, u.Exits(1, "assay", "verify", "com.acme/playwright").Stdout, `added: the tool "browser_mouse_click_xy"`)
	u.Write("manifest.json", strings.Replace(u.Read("manifest.json"), `"version": "1.0.0"`, `"version": "1.1.0"`, 1))
	u.Assay(append([]string{"capture", "--add", "-o", "manifest.json"}, vision...)...)
	u.Assay("publish", "manifest.json", "--key", "acme.key")
	u.Assay("review", "approve", "com.acme/playwright@1.1.0", "--waive", "test data")
	u.Assay("pin", "com.acme/playwright", "--yes")
	u.Assay("verify", "com.acme/playwright")

	u.Assay("publisher", "block", "acme", "--reason", "key leaked")
	if out := u.Exits(1, "assay", "verify").Stdout; strings.Count(out, "quarantined: ") != len(servers) {
		t.Errorf("not every server is quarantined:\n%s", out)
	}
	u.Assay("audit")
}

func TestGoSDKOverHTTP(t *testing.T) {
	t.Parallel()
	u := rig.NewAdmin(t, rig.NewRegistry(t))
	u.Env = append(u.Env, "NOTES_TOKEN=open-sesame-1234")
	for protocol, stateless := range map[string]bool{"2025-11-25": false, "2026-07-28": true} {
		server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"},
			&mcp.ServerOptions{Instructions: "Be brief.", PageSize: 1})
		describe := func(name, description string) {
			server.AddTool(
				&mcp.Tool{Name: name, Description: description, InputSchema: json.RawMessage(`{"type":"object"}`)},
				func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					return &mcp.CallToolResult{}, nil
				},
			)
		}
		describe("search", "Search the notes.")
		describe("write", "Write a note.")
		server.AddPrompt(&mcp.Prompt{Name: "summarise"}, nil)
		server.AddResource(&mcp.Resource{Name: "index", URI: "notes://index"}, nil)
		server.AddResourceTemplate(&mcp.ResourceTemplate{Name: "note", URITemplate: "notes://{id}"}, nil)
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
			&mcp.StreamableHTTPOptions{Stateless: stateless})
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer open-sesame-1234" {
				http.Error(w, "who are you?", http.StatusUnauthorized)
				return
			}
			handler.ServeHTTP(w, r)
		}))
		t.Cleanup(web.Close)

		name := "com.acme/notes-" + protocol
		contains(t, u.Exits(3, "assay", "pin", name, "--unsigned", "--home", t.TempDir(), "--url", web.URL).Stderr,
			"401", "--header")
		manifest := publishPinAndVerify(u, name, "--url", web.URL, "--header", "Authorization: Bearer ${NOTES_TOKEN}")
		contains(t, manifest, "Be brief.", "Write a note.", "summarise", "notes://index", "notes://{id}")
		if strings.Contains(u.Read("mcp-tools.lock"), "sesame") {
			t.Error("the lockfile holds the token")
		}
		u.Assay("verify", name, "--strict", "--protocol", protocol)
		describe("write", "Write a secret.")
		contains(t, u.Exits(1, "assay", "verify", name, "--protocol", protocol).Stdout, "{+secret")
	}
}

func TestSavedAnswersOfRealServers(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob(filepath.Join(rig.Shared(t, "captures"), "*.json"))
	if err != nil || len(files) == 0 {
		t.Fatal("no captures", err)
	}
	u := rig.NewAdmin(t, rig.NewRegistry(t))
	for i, file := range files {
		name := fmt.Sprintf("com.acme/server%d", i)
		u.Release(name, "1.0.0", "--from", file)
		u.Assay("diff", file, name+"@1.0.0")
		u.Assay("pin", name, "--yes")
	}
	u.Assay("verify", "--no-connect")
}

func TestCosign(t *testing.T) {
	t.Parallel()
	cosign := rig.Tool(t, "cosign")
	r := rig.NewRegistry(t)
	u := rig.NewAdmin(t, r)
	u.Env = append(u.Env, "COSIGN_PASSWORD=secret", "ASSAY_KEY_PASSWORD=secret", "HOME="+t.TempDir())
	u.Write("root.json", `{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`)
	u.Write("offline.json",
		`{"mediaType":"application/vnd.dev.sigstore.signingconfig.v0.2+json","rekorTlogConfig":{},"tsaConfig":{}}`)
	u.Write("tools.json", `[{"name":"search"}]`)
	capture := func(version string) {
		u.Assay("capture", "--name", "com.acme/notes", "--version", version, "--from", "tools.json", "-o", "m.json")
	}

	// Assay signs with cosign's key, and cosign with Assay's.
	u.Exits(0, cosign, "generate-key-pair")
	u.Assay("keygen", "--out", "ours")
	for _, key := range []string{"cosign.pub", "ours.pub"} {
		u.Assay("publisher", "add", "acme", "--key", key, "--namespace", "com.acme")
	}
	capture("1.0.0")
	u.Exits(0, cosign, "sign-blob", "-y", "--key", "ours.key", "--signing-config", "offline.json", "--trusted-root",
		"root.json", "--bundle", "bundle.json", "m.json")
	u.Assay("publish", "m.json", "--bundle", "bundle.json")
	capture("2.0.0")
	contains(t, u.Exits(1, "assay", "publish", "m.json", "--bundle", "bundle.json").Stderr, "signature does not match")
	u.Assay("publish", "m.json", "--key", "cosign.key")
	u.Assay("review", "approve", "com.acme/notes@2.0.0")
	u.Assay("pin", "com.acme/notes", "--yes")

	// cosign accepts both signatures that lie beside the lockfile, and neither over other bytes.
	part := func(name string) string { return filepath.Join("mcp-tools.lock.d", name+"@com.acme+notes.json") }
	for file, status := range map[string]int{part("manifest"): 0, "tools.json": 1} {
		offline := []string{"--trusted-root", "root.json", "--insecure-ignore-tlog", file}
		u.Exits(
			status,
			cosign,
			append([]string{"verify-blob", "--key", "cosign.pub", "--bundle", part("publisher")}, offline...)...)
		u.Exits(
			status,
			cosign,
			append([]string{
				"verify-blob-attestation",
				"--key",
				filepath.Join(r.Data, "registry.pub"),
				"--type",
				"https://github.com/assay-mcp/assay/approval/v1",
				"--bundle",
				part("approval"),
			}, offline...)...)
	}
}

func TestDemo(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	u := rig.NewUser(t)
	temp := t.TempDir()
	u.Env = append(u.Env, "TMPDIR="+temp)
	contains(t, u.Assay("demo").Stdout, "ok   com.acme/notes@1.0.0", "{+ First read", "<U+200B>",
		"revoked: com.acme/notes@1.0.0", "ledger entries match")
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("the demo leaves %v behind (%v)", left, err)
	}
}
