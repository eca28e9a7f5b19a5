package editors

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"

	"github.com/assay-mcp/assay/signing/manifest"
)

// A clientSample is a file as a person wrote it, and as it is after its servers were wrapped and one was installed.
type clientSample struct {
	editor                  Editor
	path                    string
	text, wrapped, launches string
}

const codexVariables = `"ASSAY_HOME", "ASSAY_REGISTRY", "ASSAY_TOKEN"`

var clientSamples = map[string]clientSample{
	"Codex": {Codex, ".codex/config.toml", `# mine
model = "dark"

[mcp_servers.notes] # first
command = 'npx'   # runner
args = [ # start
  "-y", # quiet
  # the package
  "notes", "--token", "hunter2hunter2",
]
env_vars = ["REGION"]

[mcp_servers.notes.env]
LEVEL = "debug"

[[skills.config]]
path = "a"
[[skills.config]]
path = "b"

[mcp_servers."mail"]
url = "https://mail.example/mcp" # remote
bearer_token_env_var = "MAIL_TOKEN"
startup_timeout_sec = 1_0

[mcp_servers.mail.http_headers]
X-Team = "hunter3hunter3"
`, `# mine
model = "dark"

[mcp_servers.notes] # first
command = "assay"   # runner
# start
# quiet
# the package
args = ["guard", "local/notes"]
env_vars = ["REGION", ` + codexVariables + `, "XDG_CONFIG_HOME"]

[mcp_servers.notes.env]
LEVEL = "debug"
NOTES_TOKEN = "hunter2hunter2"

[[skills.config]]
path = "a"
[[skills.config]]
path = "b"

[mcp_servers."mail"]
# remote
startup_timeout_sec = 1_0
command = "assay"
args = ["guard", "local/mail"]
env_vars = [` + codexVariables + `, "MAIL_TOKEN", "XDG_CONFIG_HOME"]
env = { MAIL_X_TEAM = "hunter3hunter3" }


[mcp_servers.added]
command = "assay"
args = ["guard", "com.acme/added"]
env_vars = ["TOKEN", ` + codexVariables + `, "XDG_CONFIG_HOME"]
`, `npx -y notes --token ${NOTES_TOKEN} (with LEVEL, REGION)
https://mail.example/mcp (X-Team: ${MAIL_X_TEAM}) (Authorization: Bearer ${MAIL_TOKEN})
`},
	"Codex with dotted keys and inline tables": {editor: Codex, path: ".codex/config.toml", text: `model = "dark"
[mcp_servers]
a.command = "one"
a.env.LEVEL = "debug"
b = { url = "https://b.example/mcp", http_headers.Key = "hunter2hunter2" } # inline
c.command = """three"""`, launches: "one (with LEVEL)\nhttps://b.example/mcp (Key: ${B_KEY})\nthree\n"},
	"Codex with one inline table": {editor: Codex, path: ".codex/config.toml",
		text: "mcp_servers = { a = { command = 'one' } }\nmodel = \"dark\"\n", launches: "one\n"},
	"Goose": {Goose, "config.yaml", `# mine
theme: dark
extensions:
  developer:
    type: builtin
  notes:
    type: stdio
    cmd: npx # runner
    args:
    - -y # quiet
    - notes
    - --token
    - hunter2hunter2
    envs: {}
    timeout: 300
  # remote
  mail:
    type: streamable_http
    uri: https://mail.example/mcp
    headers:
      Authorization: Bearer ${MAIL_TOKEN}
    env_keys: [MAIL_TOKEN]
last: |
  text
`, `# mine
theme: dark
extensions:
  developer:
    type: builtin
  notes:
    type: stdio
    # runner
    cmd: assay
    # quiet
    args: [guard, local/notes]
    envs:
      NOTES_TOKEN: hunter2hunter2
    timeout: 300
  # remote
  mail:
    type: stdio
    env_keys: [MAIL_TOKEN]
    cmd: assay
    args: [guard, local/mail]
  added:
    enabled: true
    name: added
    type: stdio
    cmd: assay
    args: [guard, com.acme/added]
    env_keys: [TOKEN]
last: |
  text
`, "npx -y notes --token ${NOTES_TOKEN}\nhttps://mail.example/mcp (Authorization: Bearer ${MAIL_TOKEN})\n"},
	"an agent of Claude Code": {ClaudeCode, ".claude/agents/team/helper.md", `---
name: dark
mcpServers:
  - notes:
      command: npx
      args: ["-y", "notes"]
  - mail: {type: http, url: "https://mail.example/mcp"}
  - github # defined elsewhere
---
command: this is the prompt
`, `---
name: dark
mcpServers:
  - notes:
      command: assay
      args: [guard, local/notes]
  - mail:
      type: stdio
      command: assay
      args: [guard, local/mail]
  - github # defined elsewhere
  - added:
      type: stdio
      command: assay
      args: [guard, com.acme/added]
      env:
        TOKEN: "${TOKEN}"
---
command: this is the prompt
`, "npx -y notes\nhttps://mail.example/mcp\n"},
	"an agent of Gemini CLI": {editor: Gemini, path: ".gemini/agents/helper.md",
		text:     "---\nname: dark\nmcp_servers:\n  mail:\n    http_url: https://mail.example/mcp\n---\nHelp.",
		launches: "https://mail.example/mcp\n"},
	"opencode": {OpenCode, "opencode.jsonc", `{"theme": "dark", "mcp": { // mine
  "notes": {"type": "local", "command": ["npx", "notes", "--token", "{env:KEY}"], "environment": {"LEVEL": "debug"}},
  "mail": {"type": "remote", "url": "https://mail.example/mcp", "headers": {"Authorization": "Bearer {file:~/key}"}}
}}`, `{"theme": "dark", "mcp": { // mine
  "notes": {"type": "local", "command": ["assay", "guard", "local/notes"], ` +
		`"environment": {"LEVEL": "debug", "KEY": "{env:KEY}"}},
  "mail": {"type": "local", "command": ["assay", "guard", "local/mail"], "environment": {"FILE_KEY": "{file:~/key}"}},
  "added": {
    "type": "local",
    "command": ["assay", "guard", "com.acme/added"],
    "environment": {
      "TOKEN": "{env:TOKEN}"
    }
  }
}}`, "npx notes --token ${KEY} (with LEVEL)\nhttps://mail.example/mcp (Authorization: Bearer ${FILE_KEY})\n"},
	"Zed": {editor: Zed, path: ".zed/settings.json", text: `{"theme": "dark", "context_servers": {
  "new": {"command": "one", "args": [], "env": {"LEVEL": "debug"}},
  "old": {"command": {"path": "two", "args": ["--token", "hunter2hunter2"]}, "settings": {}}
}}`, launches: "one (with LEVEL)\ntwo --token ${OLD_TOKEN}\n"},
	"Kiro": {editor: Kiro, path: ".kiro/settings/mcp.json", launches: "one ${KEY}\n",
		text: `{"theme": "dark", "mcpServers": {"a": {"command": "one", "args": ["${KEY}"]}}}`},
	"Junie": {editor: Junie, path: ".junie/mcp/mcp.json", launches: "one\n",
		text: `{"theme": "dark", "mcpServers": {"a": {"command": "one"}}}`},
	"Cline": {editor: Cline, path: clineFile, launches: "https://a.example/mcp\n",
		text: `{"theme": "dark", "mcpServers": {"a": {"type": "streamableHttp", "url": "https://a.example/mcp"}}}`},
}

func (c clientSample) fixture(t *testing.T, text string) fixture {
	root := t.TempDir()
	b := fixture{t, Identify(filepath.Join(root, c.path)), Backups(t.TempDir())}
	if b.Editor != c.editor || b.Root != "" && b.Root != root {
		t.Fatalf("the file is taken for %+v", b.Place)
	}
	b.write(text)
	return b
}

func TestEachClientIsWrappedInItsOwnShape(t *testing.T) {
	for name, c := range clientSamples {
		t.Run(name, func(t *testing.T) {
			b := c.fixture(t, c.text)
			launches := ""
			for _, s := range must(Read(b.Place)).Servers {
				launches += must(s.translate(b.Root)).launch.String() + "\n"
			}
			if diff := cmp.Diff(c.launches, launches); diff != "" {
				t.Error(diff)
			}
			b.wrap()
			wrapped := b.text()
			if diff := cmp.Diff(c.wrapped, wrapped); c.wrapped != "" && diff != "" {
				t.Error(diff)
			}
			if err := toml.Unmarshal([]byte(wrapped), new(map[string]any)); c.editor == Codex && err != nil {
				t.Errorf("%v in\n%s", err, wrapped)
			}
			if b.unwrap(); b.text() != c.text {
				t.Errorf("unwrapped, it is\n%s", b.text())
			}

			// After a later edit, the entries come back with their meaning, and every comment is still there.
			edit := strings.NewReplacer("dark", "light").Replace
			b.wrap()
			b.write(edit(b.text()))
			b.unwrap()
			want := must(parse(b.Place, []byte(edit(c.text))))
			if len(differences(want.root, must(Read(b.Place)).root)) > 0 ||
				strings.Count(b.text(), "# ") != strings.Count(c.text, "# ") {
				t.Errorf("unwrapped after an edit, it is\n%s", b.text())
			}

			windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
			b = c.fixture(t, windows(c.text))
			if b.wrap(); b.text() != windows(wrapped) {
				t.Errorf("saved on Windows and wrapped, it is %q", b.text())
			}
		})
	}
}

func TestFilesThatCannotBeUnderstoodAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 9 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 8))
	}
	for _, c := range [][3]string{
		{"a.toml", "a = 1\nb = hunter2\n", "line 2: not valid TOML"},
		{"a.toml", "[mcp_servers.a]\ncommand = 'x'\ncommand = 'y'", `line 3: "command" appears twice`},
		{"a.toml", "[mcp_servers.a]\n[mcp_servers.'a']", `line 2: "a" appears twice`},
		{"a.toml", "mcp_servers = {}\n[mcp_servers.a]", `line 2: "mcp_servers" appears twice`},
		{"a.toml", "[[mcp_servers]]\ncommand = 'x'", "mcp_servers must be an object"},
		{"a.toml", "[mcp_servers.a]\nargs = 'hunter2'", "line 2: args of the server"},
		{"a.toml", "a = " + strings.Repeat("[", 500_000), "limit"},
		{"a.toml", strings.Repeat("a.", 1000) + "a = 1", "deeper than the limit"},
		{"a.yaml", "a: 1\nb: hunter2: x\n", "line 2: not valid YAML"},
		{"a.yaml", "extensions:\n  a:\n    <<: {cmd: x}", "line 3: editors read such a key in different ways"},
		{"a.yaml", "a: &a [*a]", "limit"},
		{"a.yaml", bomb, "limit"},
		{"a.md", "---\ndescription: a: b\nmcpServers: []\n---\n", "line 2: not valid YAML"},
		{"a.md", "---\rmcpServers: []\r---\r", "unusual line end"},
		{"a.md", "---\n---x: 1\nmcpServers: 7\n---\n", "line 3: mcpServers must be an object"},
		{"a.md", "---\nmcpServers: 7\n---x", "not valid YAML"},
		{"A.YAML", "extensions: 7", "extensions must be an object"},
		{"opencode.json", `{"{file:key}": {}}`, "a name must not have a reference"},
		{"a.json", `{"a": [` + strings.Repeat("0,", 4<<20) + "0]}", "limit of 250000 values"},
	} {
		_, err := parse(Identify(filepath.Join(t.TempDir(), c[0])), []byte(c[1]))
		if err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s %.60q: got %v, want %s", c[0], c[1], err, c[2])
		}
	}
}

func TestAgentsWithoutServersAreNoProblem(t *testing.T) {
	for _, text := range []string{
		"", "# Notes\nmcpServers: x", "---\n---\n", "---\ndescription: Use when: asked\\n\n---\n",
	} {
		if f, err := parse(Place{Path: "a.md"}, []byte(text)); err != nil || len(f.Servers) > 0 {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestAnEntryThatOthersShareIsLeftAlone(t *testing.T) {
	b := clientSamples["Goose"].fixture(t, "extensions:\n  a:\n    cmd: &program one\nother: *program\n")
	f := must(Read(b.Place))
	must(f.Servers[0].addGuard("local/a", nil, Setup{}))
	if _, err := b.Save(f); err == nil || !strings.Contains(err.Error(), "anchor") {
		t.Errorf("got %v, and\n%s", err, b.text())
	}
}

func TestEntriesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		`{"command": "python3 bridge.py"}`:                          "python3 bridge.py",
		`{"command": "npx -y notes", "args": ["/data"]}`:            "npx -y notes /data",
		`{"command": "/usr/bin/node \"/my files/a.js\" --verbose"}`: `/usr/bin/node "/my files/a.js" --verbose`,
		`{"command": "/opt/My App/server", "args": ["stdio"]}`:      `"/opt/My App/server" stdio`,
		`{"command": "notes --token hunter2hunter2"}`:               "notes --token ${S_TOKEN}",

		`{"command": "notes", "args": ["--key", "${KEY}"], "env": {"KEY": "hunter2"}}`: "notes --key ${KEY} (with KEY)",
		`{"command": "notes", "args": ["${DIR}/data"], "env": {"DIR": "/srv"}}`:        "notes ${DIR}/data (with DIR)",

		`{"command": "notes", "args": ["${x-key}"], "env": {"x-key": "hunter2"}}`: "notes ${X_KEY} (with x-key)",
		`{"command": "notes", "args": ["--key", "${KEY:-}"]}`:                     "notes --key ${KEY} (optional: KEY)",
	} {
		f := must(parse(Place{"/project/x.json", Cursor, "/project"}, []byte(`{"mcpServers": {"s": `+text+`}}`)))
		if got := must(f.Servers[0].translate("/project")).launch.String(); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestRemotesThatNeedCare(t *testing.T) {
	for _, c := range []struct {
		editor           Editor
		path, text, want string
	}{
		{Windsurf, "a.json", `{"mcpServers": {"a": {"serverUrl": "https://a.example/mcp"}}}`, "https://a.example/mcp"},
		{Cline, "a.json", `{"mcpServers": {"a": {"url": "https://a.example/mcp"}}}`, "another transport"},
		{
			Codex, "a.toml", "[mcp_servers.a]\nurl = 'https://a.example'\nenv_http_headers.Key = 'KEY'",
			"(optional: KEY)",
		},
		{
			Codex, "a.toml", "[mcp_servers.a]\nurl = 'https://a.example'\nbearer_token_env_var = 'ASSAY_TOKEN'",
			"own secret",
		},
	} {
		tr, err := must(parse(Place{c.path, c.editor, ""}, []byte(c.text))).Servers[0].translate("/project")
		got := fmt.Sprint(err)
		if err == nil {
			got = tr.launch.String()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.text, got, c.want)
		}
	}
}

func TestTheUsersFilesAreFound(t *testing.T) {
	home := t.TempDir()
	for name, value := range map[string]string{
		"HOME": home, "XDG_CONFIG_HOME": "", "CLAUDE_CONFIG_DIR": "", "LOCALAPPDATA": filepath.Join(home, "local"),
		"CODEX_HOME": filepath.Join(home, "codex"), "GEMINI_CLI_HOME": filepath.Join(home, "gemini"),
	} {
		t.Setenv(name, value)
	}
	for path, e := range map[string]Editor{
		"local/Packages/Claude_abc/LocalCache/Roaming/Claude/" + desktopFile: ClaudeDesktop,

		"codex/config.toml": Codex, "gemini/.gemini/settings.json": Gemini, ".config/opencode/opencode.jsonc": OpenCode,
		".vscode-server/data/User/mcp.json": VSCode, ".config/devin/mcp_config.json": Windsurf,
		".config/goose/config.yaml": Goose, ".config/zed/settings.json": Zed, ".kiro/settings/mcp.json": Kiro,
		".cline/data/settings/" + clineFile: Cline, ".junie/mcp/mcp.json": Junie,
	} {
		want := Place{Path: filepath.Join(home, path), Editor: e}
		fixture{T: t, Place: want}.write("")
		if got := must(Primary(e, "")); got != want || Identify(want.Path) != want {
			t.Errorf("got %+v and %+v, want %+v", got.Path, Identify(want.Path).Editor, want.Path)
		}
	}
	if got := len(must(OfUser())); got != 11 {
		t.Errorf("found %d files", got)
	}
}

func TestCodexAllowlistKeepsOtherSettings(t *testing.T) {
	path := filepath.Join(t.TempDir(), "requirements.toml")
	const old = "# ours\nallowed_sandbox_modes = ['read-only']\n[mcp_servers.old.identity]\ncommand = 'old'\n"
	if err := os.WriteFile(path, []byte(old), 0o644); err != nil {
		t.Fatal(err)
	}
	const want = `# ours
allowed_sandbox_modes = ['read-only']

[mcp_servers.notes.identity]
command = { executable = "assay", args = [{ match = "exact", value = "guard" }, ` +
		`{ match = "exact", value = "com.acme/notes" }] }
`
	if got := must(must(Allowlist(Codex, []manifest.Name{"com.acme/notes"}, path)).Bytes()); string(got) != want {
		t.Errorf("got\n%s", got)
	}
	// An empty table allows no server, and a missing one allows all.
	for _, path := range []string{"", path} {
		if got := must(must(Allowlist(Codex, nil, path)).Bytes()); !strings.HasSuffix(string(got), "[mcp_servers]\n") {
			t.Errorf("without servers, got\n%s", got)
		}
	}
}

// Whatever a file holds, guarding its servers either fails or gives a file in which they are guarded.
func FuzzDocuments(f *testing.F) {
	for _, c := range clientSamples {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for path, e := range map[string]Editor{"a.toml": Codex, "a.yaml": Goose, "a.md": ClaudeCode} {
			file, err := parse(Place{path, e, "/project"}, []byte(text))
			if err != nil {
				continue
			}
			for _, s := range file.Servers {
				must(s.addGuard("local/a", nil, Setup{}))
			}
			written, err := file.Bytes()
			if err != nil {
				continue
			}
			for _, s := range must(parse(file.Place, written)).Servers {
				if !s.hasArgv("local/a") {
					t.Fatalf("%s is not guarded in\n%s", s.Key, written)
				}
			}
		}
	})
}
