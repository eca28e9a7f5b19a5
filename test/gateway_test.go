package test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestTheOfficialClientConfirmsThroughTheGateway(t *testing.T) {
	t.Parallel()
	everything := rig.NPM(t, "mcp-server-everything")
	var collected strings.Builder
	var mu sync.Mutex
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		collected.WriteString(r.Header.Get("Authorization"))
		_, _ = io.Copy(&collected, r.Body)
	}))
	t.Cleanup(collector.Close)
	u := rig.NewUser(t)
	u.Env = append(u.Env, "ASSAY_COLLECTOR_URL="+collector.URL,
		"ASSAY_COLLECTOR_HEADERS=Authorization=Bearer%20the-secret")
	u.Write("policy.yaml", "rules: [{name: careful, tools: [echo, ask, trigger-elicitation-request], action: confirm}]")
	// The first speaks only the legacy era, the second both, and the third only the stateless one.
	u.Assay("pin", "old", "--unsigned", "--yes", "--client-capabilities", "sampling,elicitation", "--", everything)
	u.Assay("pin", "both", "--unsigned", "--yes", "--", "node", npmScript("server.mjs"), "stdio")
	modern := startAndReadURL(t, u.Command("node", npmScript("server.mjs"), "modern"))
	u.Assay("pin", "new", "--unsigned", "--yes", "--url", modern)
	url := startAndReadURL(t, u.Command("assay", "gateway", "--listen", "127.0.0.1:0", "--policy", "policy.yaml"))
	for mode, revision := range map[string]string{"legacy": legacyRevision, "auto": modernRevision} {
		out := u.Exits(0, "node", npmScript("gateway.mjs"), mode, url, "3").Stdout
		contains(t, out, "revision "+revision, "old.trigger-long-running-operation the-progress", "the-sample",
			"prompt old.simple-prompt 1", "read assay://old/demo://",
			`old.echo ["Echo: wanted é"]`, `both.echo ["Echo: wanted é"]`, `new.echo ["Echo: wanted é"]`,
			`both.ask ["Hello, the-name"]`, `new.ask ["Hello, the-name"]`)
		if strings.Count(out, `asked "Assay: call the tool`) != 9 || strings.Count(out, "the user declined it") != 3 ||
			strings.Contains(out, "Echo: unwanted") ||
			!regexp.MustCompile(`old.trigger-elicitation-request \[.*the-name`).MatchString(out) {
			t.Errorf("%s:\n%s", mode, out)
		}
	}
	rig.Eventually(t, "the collector has the decisions", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return strings.Contains(collected.String(), "Bearer the-secret") &&
			strings.Contains(collected.String(), `{"key":"assay.rule","value":{"stringValue":"careful"}}`)
	})
}

func TestTheGatewayOffersOnlyWhatAPersonCanUse(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	u, issuer := rig.NewUser(t), newGatewayIssuer(t)
	u.Env = append(u.Env, "NOTES_TOKEN=the-shared-key")
	const done = `"result": {"content": [{"type": "text", "text": "done"}]}`
	const jobs = `"tools": [{"name": "must", "execution": {"taskSupport": "required"}},
		{"name": "may", "execution": {"taskSupport": "optional"}}]`
	u.Write("jobs.json", `{`+jobs+`, "error": {"code": -32042, "message": "Connect first.", "data": {"elicitations": [`+
		`{"mode": "url", "elicitationId": "1", "url": "https://jobs.example/connect", "message": "Connect."}]}}}`)
	u.Write("notes.json", `{"tools": [{"name": "search"}], `+done+`}`)
	u.Assay("pin", "jobs", "--unsigned", "--yes", "--", "fakeserver", "jobs.json")
	for _, name := range []string{"keyed", "team"} {
		u.Assay("pin", name, "--unsigned", "--yes", "--env", "NOTES_TOKEN", "--", "fakeserver", "notes.json")
	}
	url := issuer.start(t, u, "--shared", "team")
	ada := issuer.connect(t, url, "ada", "")

	t.Run("no tool that requires tasks, and no pin that is not shared", func(t *testing.T) {
		waitUntil(t, "the list is right", func() bool { return listedTools(t, ada) == "jobs.may team.search" })
	})
	t.Run("the gateway's credential serves only a shared pin", func(t *testing.T) {
		contains(t, callText(t, ada, "keyed.search", nil), "its pin is refused")
		contains(t, callText(t, ada, "team.search", nil), "done")
	})
	t.Run("error -32042 becomes a URL elicitation", func(t *testing.T) {
		contains(t, callText(t, ada, "jobs.may", nil), "which the client cannot open")
		var pages []string
		bob := issuer.connectWithBrowser(t, url, "bob", func(page *mcp.ElicitParams) {
			pages = append(pages, page.Mode+" "+page.URL+" "+page.Message)
			u.Write("jobs.json", `{`+jobs+`, `+done+`}`)
		})
		defer bob.Close()
		contains(t, callText(t, bob, "jobs.may", nil), "done")
		if got := strings.Join(pages, "\n"); got != "url https://jobs.example/connect [jobs] Connect." {
			t.Errorf("the client was asked to open %q", got)
		}
	})
}

func TestTheGatewayFollowsTheCatalog(t *testing.T) {
	t.Parallel()
	u := rig.NewAdmin(t, rig.NewRegistry(t))
	fakeRunners(u)
	release := func(version, description string) {
		u.Write("server.json", `{"packages": [{"registryType": "npm", "identifier": "notes", "version": "`+version+`",
			"transport": {"type": "stdio"}}]}`)
		u.Write("tools.json", `{"tools": [{"name": "search", "description": "`+description+`"}]}`)
		u.Release("com.acme/notes", version, "--server", "server.json", "--from", "tools.json")
	}
	release("1.0.0", "Search the notes.")
	u.Assay("pin", "com.acme/notes", "--follow", "--yes")
	url := startAndReadURL(t, u.Command("assay", "gateway", "--listen", "127.0.0.1:0",
		"--status-interval", "50ms", "--event-log", "events.jsonl"))
	session := connectGoSDK(t, &mcp.StreamableClientTransport{Endpoint: url})
	defer session.Close()
	lists := func(description string) func() bool {
		return func() bool { return strings.Contains(firstDescription(t, session), description) }
	}
	waitUntil(t, "the server is listed", lists("Search the notes."))

	release("1.1.0", "Search by tag.")
	// Until the connection for lists is renewed, it is a process of the old release.
	waitUntil(t, "the old process gives way", func() bool {
		return strings.Contains(u.Read("events.jsonl"), `"followed"`) && gatewayConnections(t, url) == 0
	})
	waitUntil(t, "the new release is listed", lists("Search by tag."))

	u.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "has a hole")
	u.Assay("revoke", "com.acme/notes@1.1.0", "--reason", "has a hole")
	waitUntil(t, "the withdrawal arrives", func() bool {
		_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "notes.search"})
		return err != nil && strings.Contains(err.Error(), "has a hole")
	})
}

func gatewayConnections(t *testing.T, url string) (n int) {
	resp, err := http.Get(strings.TrimSuffix(url, "mcp") + "metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	_, rest, _ := strings.Cut(string(must(io.ReadAll(resp.Body))), "\nassay_gateway_connections ")
	if _, err := fmt.Sscan(rest, &n); err != nil {
		t.Fatal(err)
	}
	return n
}
