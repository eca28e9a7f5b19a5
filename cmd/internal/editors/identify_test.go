package editors

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

func TestANamedFileIsRecognisedOrRefused(t *testing.T) {
	const unread, none = "seems to have servers", "no servers and no MCP settings"
	for _, c := range [][3]string{
		{"team.json", `{"mcp": {"a": {"type": "local", "command": ["x"]}}}`, "opencode 1"},
		{"team.json", `{"mcp": {"servers": {"type": "remote", "url": "https://a.example"}}}`, "opencode 1"},
		{"team.json", `{"extensions": {"a": {"cmd": "x"}}}`, "goose 1"},
		{"team.json", `{"context_servers": {"a": {"command": {"path": "x"}}}}`, "claude-code 1"},
		{"team.json", `{"mcp": {"servers": {}}}`, "claude-code 0"},
		{"team.json", `{"enableAllProjectMcpServers": true, "hooks": [{"command": "x"}]}`, "claude-code 0"},
		{"team.json", `{}`, "claude-code 0"},
		{"opencode-old.json", `{"mcpServers": {"a": {"command": "x"}}}`, "claude-code 1"},
		{"team.yaml", "mcpServers:\n  a:\n    command: x\n", "claude-code 1"},
		{"team.toml", "[mcpServers.a]\ncommand = 'x'\n", "claude-code 1"},
		{"config.bak", "[mcp_servers.a]\ncommand = 'x'\n", "codex 1"},
		{"agent.md", "---\nname: a\n---\n", "claude-code 0"},
		{".vscode/settings.json", `{"other.mcp": {"url": "x"}}`, "vscode 0"},
		{"team.json", `{"amp.mcpServers": {"a": {"command": "x"}}}`, unread},
		{"team.json", `{"mcpServers": {"a": {"command": "x"}}, "mcp": {"b": {"command": ["y"]}}}`, unread},
		{"team.toml", "[[mcp]]\ncommand = 'x'\n", unread},
		{"package.json", `{"name": "a"}`, none},
	} {
		path := filepath.Join(t.TempDir(), c[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(c[1]), 0o600); err != nil {
			t.Fatal(err)
		}
		f := must(Read(Identify(path)))
		got := fmt.Sprintf("%s %d", f.Editor, len(f.Servers))
		if err := f.CheckFormat(); err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c[2]) {
			t.Errorf("%s %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestToolsAreComparedWithEveryEarlierServer(t *testing.T) {
	var c Check
	add := func(key string, tools ...string) {
		s := pinnedServer{Server: &Server{Key: key}}
		s.pin.Name = manifest.Name("local/" + key)
		for _, tool := range tools {
			s.pin.Definitions = append(s.pin.Definitions, lock.Definition{Kind: manifest.KindTool, Name: tool})
		}
		c.pinned = append(c.pinned, s)
	}
	add("first", "search", "read_file")
	const between = 300
	for i := range between {
		add(fmt.Sprint("s", i), "ping")
	}
	add("last", "Search", "read_fi1e")
	c.compareTools()
	if len(c.findings) != between+1 {
		t.Fatalf("got %d findings, want %d", len(c.findings), between+1)
	}
	for i, code := range []Code{ToolLookalike, ToolCollision} {
		if f := c.findings[between-1+i]; f.Code != code || f.Server != "last" ||
			!strings.Contains(f.Message, `"first"`) {
			t.Errorf("got %+v, want %s", f, code)
		}
	}
}

func TestFilesInSubfoldersAreFound(t *testing.T) {
	root := t.TempDir()
	for name, editor := range map[string]Editor{
		".claude/agents/a/b/c/d/e.md": ClaudeCode, ".gemini/agents/a.md": Gemini, ".kiro/agents/a.md": Kiro,
		".devcontainer/python/devcontainer.json": VSCode,
	} {
		want := Place{filepath.Join(root, name), editor, root}
		fixture{T: t, Place: want}.write("")
		// A link that leads back up must not make the search go round. Not every system lets a test make one.
		_ = os.Symlink("..", filepath.Join(root, ".claude/agents/a/up"))
		found := must(existing(root))
		if !slices.Contains(found, want) || len(found) > 4 || Identify(want.Path) != want {
			t.Errorf("%s: found %v, and identified %#v", name, found, Identify(want.Path))
		}
	}
	if _, err := foldersFrom(root, 3); err == nil || !strings.Contains(err.Error(), "limit of 3 folders") {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatWasSavedWronglySaysHow(t *testing.T) {
	for _, c := range [][3]string{
		{"a.json", "```json\n{}\n```\n", "Markdown fence"},
		{"a.toml", "```toml\na = 1\n```\n", "Markdown fence"},
		{"a.yaml", "```yaml\na: 1\n```\n", "Markdown fence"},
		{"a.toml", "a = 1\rb = 2\r", "line end"},
	} {
		if _, err := parse(Place{Path: c[0]}, []byte(c[1])); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s %q: got %v", c[0], c[1], err)
		}
	}
}
