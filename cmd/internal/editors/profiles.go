package editors

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// An Editor is an MCP client.
type Editor string

// The editors.
const (
	ClaudeCode    Editor = "claude-code"
	ClaudeDesktop Editor = "claude-desktop"
	Cursor        Editor = "cursor"
	VSCode        Editor = "vscode"
	Copilot       Editor = "copilot"
	Gemini        Editor = "gemini"
	AmazonQ       Editor = "amazon-q"
	Codex         Editor = "codex"
	OpenCode      Editor = "opencode"
	Zed           Editor = "zed"
	Kiro          Editor = "kiro"
	Cline         Editor = "cline"
	Windsurf      Editor = "windsurf"
	Junie         Editor = "junie"
	Goose         Editor = "goose"
)

// A profile is all that Assay knows about one editor.
type profile struct {
	editor Editor
	// project and user say where its files are. New servers go into the first file of the first location.
	project, user []location
	// group is the member that gets new servers. It is mcpServers if empty.
	group string
	// shape is the shape of the entries in group. If it is nil, they have the usual shape.
	shape *shape
	// localType is the "type" of a new entry, if the editor wants one.
	localType string
	variables syntax
	// off is the member and the value that keep the editor from starting an entry.
	off [2]string
	// untypedIsSSE means that a URL without a "type" is reached by SSE.
	untypedIsSSE bool
	// allowlist is set if the editor has a managed list of commands.
	allowlist func(f *File, guards []allowedGuard) error
}

// A location lists an editor's files in one folder, as patterns in which "/**/" stands for any number of folders.
// The folder of a user's location starts with one of the names that [userFolder] knows.
type location struct {
	dir, patterns string
	// instead means that new servers go here if the file exists, and the one of the first location does not.
	instead bool
}

const (
	amazonQFiles  = "mcp.json default.json agents/*.json cli-agents/*.json"
	agentFiles    = "agents/**/*.md"
	vsCodeProfile = "mcp.json settings.json profiles/*/mcp.json profiles/*/settings.json"
	desktopFile   = "claude_desktop_config.json"
	clineFile     = "cline_mcp_settings.json"
)

var (
	disabledTrue = [2]string{"disabled", "true"}
	enabledFalse = [2]string{"enabled", "false"}
)

func in(dir, patterns string) location   { return location{dir, patterns, false} }
func orIn(dir, patterns string) location { return location{dir, patterns, true} }

// profiles describes every editor. To support another, add a row here and one in docs/editors.md.
var profiles = []profile{
	{
		editor: ClaudeCode, localType: "stdio", variables: bracedSyntax, allowlist: allowManagedServers,
		project: []location{in("", ".mcp.json"), in(".claude", "settings.json settings.local.json "+agentFiles)},
		user:    []location{in("claude-state", ".claude.json"), in("claude", "settings.json "+agentFiles)},
	},
	{
		editor: ClaudeDesktop, variables: noSyntax,
		user: []location{in("claude-package", desktopFile), orIn("config/Claude", desktopFile)},
	},
	{
		editor: Cursor, localType: "stdio", variables: workspaceSyntax,
		project: []location{in(".cursor", "mcp.json permissions.json cli.json")},
		user:    []location{in("home/.cursor", "mcp.json permissions.json cli-config.json")},
	},
	{
		editor: VSCode, group: "servers", localType: "stdio", variables: workspaceSyntax, allowlist: allowChatServers,
		project: []location{
			in(".vscode", "mcp.json settings.json"),
			in("", "*.code-workspace .devcontainer.json"), in(".devcontainer", "devcontainer.json */devcontainer.json"),
		},
		user: []location{
			in("config/Code/User", vsCodeProfile), in("config/Code - Insiders/User", vsCodeProfile),
			orIn("home/.vscode-server/data/User", vsCodeProfile),
		},
	},
	{
		editor: Copilot, localType: "stdio", variables: bracedSyntax, allowlist: allowManagedServers,
		project: []location{in(".github", "mcp.json")},
		user:    []location{in("copilot", "mcp-config.json permissions-config.json")},
	},
	{
		editor: Gemini, variables: shellSyntax,
		project: []location{in(".gemini", "settings.json "+agentFiles)},
		user:    []location{in("gemini/.gemini", "settings.json "+agentFiles)},
	},
	{
		editor: AmazonQ, variables: envSyntax, off: disabledTrue,
		project: []location{in(".amazonq", amazonQFiles)},
		user:    []location{in("home/.aws/amazonq", amazonQFiles)},
	},
	{
		editor: Codex, group: "mcp_servers", shape: &codexShape, variables: listSyntax, off: enabledFalse,
		allowlist: allowCodexServers,
		project:   []location{in(".codex", "config.toml")},
		user:      []location{in("codex", "config.toml")},
	},
	{
		editor: OpenCode, group: "mcp", shape: &openCodeShape, localType: "local", variables: openCodeSyntax,
		off: enabledFalse,
		project: []location{
			in("", "opencode.json"), orIn("", "opencode.jsonc"),
			orIn(".opencode", "opencode.json"), orIn(".opencode", "opencode.jsonc"),
		},
		user: []location{in("xdg/opencode", "opencode.json config.json"), orIn("xdg/opencode", "opencode.jsonc")},
	},
	{
		editor: Zed, group: "context_servers", shape: &zedShape, variables: noSyntax, off: enabledFalse,
		project: []location{in(".zed", "settings.json")},
		user:    []location{in("zed", "settings.json")},
	},
	{
		editor: Kiro, variables: bracedSyntax, off: disabledTrue,
		project: []location{in(".kiro", "settings/mcp.json agents/*.json "+agentFiles)},
		user:    []location{in("home/.kiro", "settings/mcp.json agents/*.json "+agentFiles)},
	},
	{
		editor: Cline, variables: envSyntax, off: disabledTrue, untypedIsSSE: true,
		user: []location{
			in("home/.cline/data/settings", clineFile),
			orIn("config/Code/User/globalStorage/saoudrizwan.claude-dev/settings", clineFile),
		},
	},
	{
		editor: Windsurf, variables: envSyntax, off: disabledTrue,
		user: []location{in("home/.codeium/windsurf", "mcp_config.json"), orIn("xdg/devin", "mcp_config.json")},
	},
	{
		editor: Junie, variables: noSyntax,
		project: []location{in(".junie/mcp", "mcp.json")},
		user:    []location{in("home/.junie/mcp", "mcp.json")},
	},
	{
		editor: Goose, group: "extensions", shape: &gooseShape, localType: "stdio", variables: listSyntax,
		off:  enabledFalse,
		user: []location{in("goose", "config.yaml")},
	},
}

// userFolder returns the folder that a name stands for on this machine, or "" if there is none.
func userFolder(name string) string {
	home, err := os.UserHomeDir()
	config, configErr := os.UserConfigDir()
	if err != nil || configErr != nil {
		return ""
	}
	xdg := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	if name == "claude-package" {
		return packagedClaudeFolder()
	}
	folders := map[string]string{
		"home": home, "config": config, "xdg": xdg,
		"claude-state": cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), home),
		"claude":       cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), filepath.Join(home, ".claude")),
		"copilot":      cmp.Or(os.Getenv("COPILOT_HOME"), filepath.Join(home, ".copilot")),
		"gemini":       cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home),
		"codex":        cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex")),
		"zed":          filepath.Join(xdg, "zed"),
		"goose":        filepath.Join(xdg, "goose"),
	}
	if runtime.GOOS == "windows" {
		folders["zed"], folders["goose"] = filepath.Join(config, "Zed"), filepath.Join(config, "Block/goose/config")
	}
	return folders[name]
}

// packagedClaudeFolder returns the folder that Claude Desktop reads if it is installed as a Windows package.
func packagedClaudeFolder() string {
	packages := filepath.Join(os.Getenv("LOCALAPPDATA"), "Packages")
	if !filepath.IsAbs(packages) {
		return ""
	}
	found, _ := fs.Glob(os.DirFS(packages), "Claude_*/LocalCache/Roaming/Claude")
	if len(found) == 0 {
		return ""
	}
	return filepath.Join(packages, found[0])
}

// locations returns the editor's locations in a project, or the user's if root is empty, with absolute folders.
func (c *profile) locations(root string) (found []location) {
	listed := c.project
	if root == "" {
		listed = c.user
	}
	for _, l := range listed {
		base := root
		if root == "" {
			var name string
			name, l.dir, _ = strings.Cut(l.dir, "/")
			base = userFolder(name)
		}
		if base != "" {
			l.dir, _ = filepath.Abs(filepath.Join(base, l.dir))
			found = append(found, l)
		}
	}
	return found
}

func (l location) firstFile() string { return filepath.Join(l.dir, strings.Fields(l.patterns)[0]) }

// profile returns the editor's row. An unknown editor is treated like Claude Code.
func (e Editor) profile() *profile {
	return &profiles[max(0, slices.IndexFunc(profiles, func(c profile) bool { return c.editor == e }))]
}

// HasProjectFiles reports whether the editor reads servers from a repository.
func (e Editor) HasProjectFiles() bool { return len(e.profile().project) > 0 }

// Names lists the editors, for help and errors.
var Names = namesOf(func(profile) bool { return true })

// AllowlistNames lists the editors that [Allowlist] can write for.
var AllowlistNames = namesOf(func(c profile) bool { return c.allowlist != nil })

func namesOf(keep func(profile) bool) string {
	var names []string
	for _, c := range profiles {
		if keep(c) {
			names = append(names, string(c.editor))
		}
	}
	return strings.Join(names, ", ")
}

// ParseEditor accepts one of [Names], or the spelling of the product, such as "VS Code" or "gemini-cli".
func ParseEditor(s string) (Editor, error) {
	letters := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	given := strings.TrimSuffix(letters(strings.ToLower(s)), "cli")
	for _, c := range profiles {
		if letters(string(c.editor)) == given || given == "claude" && c.editor == ClaudeCode {
			return c.editor, nil
		}
	}
	return "", fmt.Errorf("%.40q is not an editor: want one of %s", s, Names)
}
