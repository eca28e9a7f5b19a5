package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// desktop starts a file's server as a desktop application does: by Node's spawn, with next to no environment.
const desktop = `
const s = JSON.parse(require('fs').readFileSync(process.argv[1])).mcpServers.notes
const env = {HOME: process.argv[2], PATH: process.argv[3], ...s.env}
const child = require('child_process').spawn(s.command, s.args,
  {env, cwd: process.argv[4], stdio: ['pipe', 'pipe', 'inherit']})
const send = m => child.stdin.write(JSON.stringify({jsonrpc: '2.0', ...m}) + '\n')
send({id: 1, method: 'initialize',
  params: {protocolVersion: '2025-11-25', capabilities: {}, clientInfo: {name: 'desktop', version: '1'}}})
require('readline').createInterface({input: child.stdout}).on('line', line => {
	console.log(line)
	if (JSON.parse(line).id !== 1) return child.stdin.end()
	send({method: 'notifications/initialized'})
	send({id: 2, method: 'tools/list'})
})`

func TestAWrappedEntryStartsWithAShortPath(t *testing.T) {
	t.Parallel()
	node := rig.Tool(t, "node")
	assay, err := exec.LookPath("assay")
	if err != nil || runtime.GOOS == "windows" {
		t.Skip("the stand-in for npx is a shell script")
	}
	u, home, tools, system := rig.NewUser(t), t.TempDir(), t.TempDir(), t.TempDir()
	u.Env = append(u.Env, "HOME="+home, "ASSAY_HOME="+filepath.Join(home, "new"), "XDG_CONFIG_HOME=",
		"CLAUDE_CONFIG_DIR=", "COPILOT_HOME=", "PATH="+tools+":"+os.Getenv("PATH"))
	// Like npx, it lies in a version manager's folder and needs a second program from the PATH.
	script := "#!/bin/sh\n[ \"$2\" = hunter2hunter2 ] && exec fakeserver " + filepath.Join(u.Dir, "tools.json")
	if err := os.WriteFile(filepath.Join(tools, "runner"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	u.Write("tools.json", `{"tools": [{"name": "search", "description": "Search the notes."}]}`)
	const entry = `{"mcpServers": {"notes": {"command": "runner", "args": ["--token", "hunter2hunter2"]}}}`
	lists := func(file, dir string) {
		t.Helper()
		if out := u.Exits(0, node, "-e", desktop, filepath.Join(u.Dir, file), home, system, dir); !strings.Contains(
			out.Stdout,
			"Search the notes.",
		) {
			t.Fatalf("%s: the server did not answer:\n%s%s\n%s", file, out.Stdout, out.Stderr, u.Read(file))
		}
	}

	// A user's entry brings all that it needs, even another ASSAY_HOME.
	u.Write("claude_desktop_config.json", entry)
	u.Assay("config", "wrap", "--yes", "claude_desktop_config.json")
	var config struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	err = json.Unmarshal([]byte(u.Read("claude_desktop_config.json")), &config)
	if s := config.MCPServers["notes"]; err != nil ||
		s.Command+" "+strings.Join(s.Args, " ") != "assay guard local/notes" {
		t.Fatalf("the entry is %+v (%v)", s, err)
	}
	lists("claude_desktop_config.json", "/")

	// A repository's entry has no path. It needs assay in a system folder, and the guard finds the rest.
	u.Env = append(u.Env, "ASSAY_HOME=")
	u.Write(".mcp.json", entry)
	u.Assay("config", "wrap", "--yes")
	if text := u.Read(".mcp.json") + u.Read("mcp-tools.lock"); strings.Contains(text, "PATH") ||
		strings.Contains(text, os.TempDir()) {
		t.Errorf("a committed file has a personal path:\n%s", text)
	}
	if err := os.Symlink(assay, filepath.Join(system, "assay")); err != nil {
		t.Fatal(err)
	}
	lists(".mcp.json", u.Dir)

	// In that repository, the user's entry keeps to its global pin, which the other ASSAY_HOME allows.
	lists("claude_desktop_config.json", u.Dir)
}
