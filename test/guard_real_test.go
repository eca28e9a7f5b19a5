package test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/rig"
)

const legacyRevision, modernRevision = "2025-11-25", "2026-07-28"

// runInBackground runs a program for the rest of the test.
func runInBackground(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if cmd.Process.Signal(os.Interrupt) != nil {
			_ = cmd.Process.Kill()
		}
		_ = cmd.Wait()
	})
}

// startAndReadURL starts a program whose first line ends in its URL, and returns that.
func startAndReadURL(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	runInBackground(t, cmd)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("%v did not start: %v", cmd.Args, err)
	}
	return strings.TrimSpace(line[strings.LastIndex(line, " ")+1:])
}

func npmScript(name string) string { return filepath.Join(rig.Root(), "test", "npm", name) }

// A realServer is one of the npm packages' on one transport.
type realServer struct {
	name string
	// command starts it on stdio. Without one, server.mjs serves the name over HTTP.
	command []string
	// newest is the revision that a client of both eras ends up with.
	newest string
	// results are what the TypeScript client must see, beside an echo.
	results []string
}

func TestRealClientsThroughTheGuard(t *testing.T) {
	t.Parallel()
	inspector := rig.NPM(t, "mcp-inspector")
	everything := []string{"the-root", "the-sample", "the-name", "the-progress"}
	for _, server := range []realServer{
		{"everything-stdio", []string{rig.NPM(t, "mcp-server-everything")}, legacyRevision, everything},
		{"everything", nil, legacyRevision, everything},
		{"stdio", []string{"node", npmScript("server.mjs"), "stdio"}, modernRevision, []string{"Hello, the-name"}},
		{"http", nil, modernRevision, []string{"Hello, the-name"}},
	} {
		t.Run(server.name, func(t *testing.T) {
			u := rig.NewUser(t)
			// The Inspector keeps a catalog in the home folder.
			u.Env = append(u.Env, "HOME="+t.TempDir())
			launch := append([]string{"--"}, server.command...)
			if server.command == nil {
				launch = []string{"--url", startAndReadURL(t, u.Command("node", npmScript("server.mjs"), server.name))}
			}
			u.Assay(
				append(
					[]string{
						"pin",
						"real",
						"--unsigned",
						"--yes",
						"--client-capabilities",
						"roots,sampling,elicitation",
					},
					launch...)...)
			url := startAndReadURL(t, u.Command("assay", "guard", "real", "--listen", "127.0.0.1:0"))
			for _, guard := range [][]string{{"assay", "guard", "real"}, {url}} {
				out := u.Exits(0, "node", append([]string{npmScript("client.mjs"), "auto"}, guard...)...).Stdout
				contains(t, out, append(server.results, "revision "+server.newest, "Echo: héllo")...)
				useInspector(u, inspector, guard, server.newest)
				useGoSDK(t, u, guard, server.newest)
			}
			if server.newest == modernRevision {
				contains(t, u.Exits(0, "node", npmScript("client.mjs"), "legacy", url).Stdout,
					"revision "+legacyRevision, "Echo: héllo")
			}
			contains(t, u.Assay("incident", "real").Stdout, "neither blocked nor withdrawn")
		})
	}
}

func useInspector(u *rig.User, inspector string, guard []string, revision string) {
	u.T.Helper()
	args := append(
		append([]string{"--cli"}, guard...),
		"--method",
		"tools/call",
		"--tool-name",
		"echo",
		"--tool-arg",
		"message=inspected",
	)
	if revision == modernRevision {
		args = append(args, "--protocol-era", "modern")
	}
	if len(guard) > 1 {
		// The Inspector passes on only a few variables of its own accord.
		for _, pair := range u.Env {
			if strings.HasPrefix(pair, "ASSAY_HOME=") {
				args = append(args, "-e", pair)
			}
		}
	}
	if out := u.Exits(0, inspector, args...).Stdout; !strings.Contains(out, "Echo: inspected") {
		u.T.Errorf("the Inspector got %s", out)
	}
}

func useGoSDK(t *testing.T, u *rig.User, guard []string, revision string) {
	t.Helper()
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: guard[0]}
	if len(guard) > 1 {
		transport = &mcp.CommandTransport{Command: u.Command(guard[0], guard[1:]...)}
	}
	session := connectGoSDK(t, transport)
	defer session.Close()
	if got := session.InitializeResult().ProtocolVersion; got != revision {
		t.Errorf("go-sdk speaks %s, want %s", got, revision)
	}
	if _, err := session.ListTools(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
	result, err := session.CallTool(t.Context(),
		&mcp.CallToolParams{Name: "echo", Arguments: map[string]string{"message": "go"}})
	if err != nil {
		t.Fatal(err)
	}
	contains(t, result.Content[0].(*mcp.TextContent).Text, "Echo: go")
}

func newGoSDKClient() *mcp.Client {
	return mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil)
}

func connectGoSDK(t *testing.T, transport mcp.Transport) *mcp.ClientSession {
	t.Helper()
	session, err := newGoSDKClient().Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func TestOtherNPMServersThroughTheGuard(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	for tool, command := range map[string][]string{
		"list_allowed_directories": {rig.NPM(t, "mcp-server-filesystem"), "."},
		"read_graph":               {rig.NPM(t, "mcp-server-memory")},
	} {
		u.Assay(append([]string{"pin", "real", "--unsigned", "--yes", "--"}, command...)...)
		session := connectGoSDK(t,
			&mcp.CommandTransport{Command: u.Command("assay", append([]string{"guard", "real", "--"}, command...)...)})
		if result, err := session.CallTool(t.Context(),
			&mcp.CallToolParams{Name: tool, Arguments: struct{}{}}); err != nil ||
			result.IsError {
			t.Errorf("%s: %+v, %v", tool, result, err)
		}
		if err := session.Close(); err != nil {
			t.Errorf("the guard ends with %v", err)
		}
	}
}
