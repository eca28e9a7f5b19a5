package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// Each real client reads an entry that wrap wrote, shows its model the pinned tool, and calls it through the guard.
func TestRealAgentsCallAToolThroughAWrappedEntry(t *testing.T) {
	t.Parallel()
	node, unshare, ip := rig.Tool(t, "node"), rig.Tool(t, "unshare"), rig.Tool(t, "ip")
	agents := filepath.Join(rig.Root(), "test", "agents")
	if _, err := os.Stat(filepath.Join(agents, "node_modules")); err != nil {
		rig.Missing(t, "test/agents/node_modules")
	}
	for name, c := range map[string]struct{ file, entry string }{
		"gemini": {".gemini/settings.json", `{"mcpServers": {"notes": {
			"command": "fakeserver", "args": ["tools.json"], "env": {"NOTES_TOKEN": "from-the-entry"}}}}`},
		"codex": {".codex/config.toml", `[mcp_servers.notes] # ours
			command = "fakeserver"
			args = ["tools.json"]
			env = { NOTES_TOKEN = "from-the-entry" }
			required = true
			startup_timeout_sec = 120
			default_tools_approval_mode = "approve"`},
		"opencode": {"opencode.json", `{"mcp": {"notes": {"type": "local", "timeout": 120000,
			"command": ["fakeserver", "tools.json"], "environment": {"NOTES_TOKEN": "from-the-entry"}}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			u := rig.NewUser(t)
			u.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "ASSAY_HOME=" + t.TempDir()}
			if err := os.MkdirAll(filepath.Join(u.Dir, filepath.Dir(c.file)), 0o755); err != nil {
				t.Fatal(err)
			}
			u.Write(c.file, c.entry)
			// Gemini CLI speaks no later version of the protocol.
			u.Write(
				"tools.json",
				`{"protocol": "2025-06-18", "result": {"content": [{"type": "text", "text": "found with @ENV@"}]},
				"tools": [{"name": "search", "description": "Search the notes.", "inputSchema": {"type": "object"}}]}`,
			)
			u.Assay("config", "wrap", "--yes")
			u.Assay("config", "check")

			out := u.Exits(0, unshare, "--map-root-user", "--net", "sh", "-c", `"$0" link set lo up && exec "$@"`,
				ip, node, filepath.Join(agents, "run.mjs"), name)
			// The server repeats the entry's token, which the guard hides from the model.
			for _, want := range []string{"Search the notes.", "found with [hidden]"} {
				if !strings.Contains(out.Stdout, want) {
					t.Errorf("the model was not given %q:\n%s\n%s", want, out.Stderr, u.Read(c.file))
				}
			}
		})
	}
}
