package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/assay-mcp/assay/test/internal/browser"
	"github.com/assay-mcp/assay/test/internal/rig"
)

// newPaster returns a user who has never heard of the registry, and who answers yes when a command asks. Their npx
// starts the fake server, and their editors' commands only note what they were told to start.
func newPaster(t *testing.T, env ...string) *rig.User {
	u := rig.NewUser(t)
	u.Write("tools.json", `{"tools":[{"name":"list","inputSchema":{"type":"object"}}]}`)
	u.Write("assay", "#!/bin/sh\ncase $1 in pin|install) c=$1; shift; set -- $c --yes \"$@\";; esac\n"+
		"exec '"+filepath.Join(rig.Bin, "assay")+"' \"$@\"\n")
	u.Write("npx", "#!/bin/sh\nprintf '[%s]' \"$@\" > npx.arguments\nexec fakeserver tools.json\n")
	u.Write("editor", "#!/bin/sh\nwhile [ $1 != -- ]; do shift; done\nshift\necho \"$@\" > editor.command\n")
	const setUp = "mkdir .git bin; install assay npx bin; install editor bin/claude; install editor bin/codex"
	u.Exits(0, "sh", "-ec", setUp)
	own := t.TempDir()
	u.Env = append(u.Env, "HOME="+own, "XDG_CONFIG_HOME="+own,
		"PATH="+filepath.Join(u.Dir, "bin")+string(filepath.ListSeparator)+os.Getenv("PATH"))
	u.Env = append(u.Env, env...)
	return u
}

// startsTheServer requires that a command serves the tool, as an editor would start it.
func startsTheServer(t *testing.T, u *rig.User, command ...string) {
	t.Helper()
	session := connectGoSDK(t, &mcp.CommandTransport{Command: u.Command(command[0], command[1:]...)})
	// A guard that still ran would write to its home while the test removes that.
	defer session.Close()
	if list, err := session.ListTools(t.Context(), nil); err != nil || len(list.Tools) != 1 {
		t.Errorf("%q lists %+v, %v", command, list, err)
	}
}

// commandOfEntry returns the command of the only server in an editor's file.
func commandOfEntry(t *testing.T, file string) (command []string) {
	t.Helper()
	var config map[string]map[string]struct {
		Command string
		Args    []string
	}
	if err := json.Unmarshal([]byte(file), &config); err != nil {
		t.Fatal(err)
	}
	for _, servers := range config {
		for _, s := range servers {
			command = append([]string{s.Command}, s.Args...)
		}
	}
	return command
}

func TestConsoleSnippetsRunAsPasted(t *testing.T) {
	rig.Slow(t)
	t.Parallel()
	rig.Tool(t, "cosign")
	r := rig.NewRegistry(t, "--private")
	b := browser.New(t)
	b.Open(r.URL)
	b.SignIn(r.Token)
	token := "ASSAY_TOKEN=" + r.Token

	// The empty catalog says how to publish a first server.
	admin := newPaster(t, token, "ASSAY_KEY_PASSWORD=a password")
	admin.Write("notes.sh", "#!/bin/sh\nexec fakeserver tools.json\n")
	admin.Exits(0, "sh", "-ec", "install notes.sh notes-server\n"+
		b.Value(`[...document.querySelectorAll("pre")].map(pre => pre.textContent).join("\n")`))
	admin.Use(r)
	admin.Assay("review", "approve", "com.acme/notes@1.0.0")
	if err := rig.WriteKey(filepath.Join(admin.Dir, "acme")); err != nil {
		t.Fatal(err)
	}
	admin.Assay("publisher", "add", "acme", "--key", "acme.pub")

	const version = "0.9.0+'`id`;"
	admin.Release("com.acme/notes", version, "--", "./notes-server")
	b.Open(r.URL + "/release?name=com.acme/notes")
	b.Follow(chromedp.Click(".versions a:not([aria-current])"))
	// A snippet that this test does not run must be added below.
	b.Wants(`document.querySelectorAll("pre[data-copy]").length`, "7")
	command := "SERVER_COMMAND=fakeserver tools.json"

	givenWithout := map[string]string{"your API token": command, "the command that starts the server": token}
	for missing, env := range givenWithout {
		if out := newPaster(t, env).Try("sh", "-ec", b.Snippet("Pin")); out.Status == 0 {
			t.Errorf("without %s, the snippet succeeds", missing)
		} else {
			contains(t, out.Stderr, missing)
		}
	}
	u := newPaster(t, token, command)
	u.Exits(0, "sh", "-ec", b.Snippet("Install"))
	startsTheServer(t, u, commandOfEntry(t, u.Read(".mcp.json"))...)
	contains(t, u.Read("mcp-tools.lock"), "0.9.0+")

	u = newPaster(t, token, command)
	u.Exits(0, "sh", "-ec", b.Snippet("Pin"))
	for _, title := range []string{"VS Code", "Cursor, Claude Desktop, Windsurf"} {
		startsTheServer(t, u, commandOfEntry(t, b.Snippet(title))...)
	}
	for _, title := range []string{"Claude Code", "Codex"} {
		u := newPaster(t, token, command)
		u.Exits(0, "sh", "-ec", b.Snippet(title))
		startsTheServer(t, u, strings.Fields(u.Read("editor.command"))...)
	}
	cosign, downloads := b.Snippet("cosign"), map[string]string{}
	for _, file := range []string{"manifest.json", "approval.json"} {
		downloads[file] = b.Value(`document.querySelector("[download='` + file + `']").href`)
	}
	for file, address := range downloads {
		b.Open(address)
		u.Write(file, b.Value("document.body.textContent"))
	}
	u.Exits(0, "cp", filepath.Join(r.Data, "registry.pub"), ".")
	u.Exits(0, "sh", "-ec", cosign)

	publish := func(name, members string) {
		admin.Write("server.json", `{"name":"`+name+`","version":"1.0.0","description":"Test data.",`+members+`}`)
		admin.Release(name, "1.0.0", "--server", "server.json", "--", "./notes-server")
		b.Open(r.URL + "/release?name=" + name)
	}
	const npm = `"packages":[{"registryType":"npm","identifier":"files","version":"1.0.0","transport":{"type":"stdio"}`
	publish("com.acme/plain", npm+`}]`)
	u = newPaster(t, token)
	u.Exits(0, "sh", "-ec", b.Snippet("Install"))
	startsTheServer(t, u, commandOfEntry(t, u.Read(".mcp.json"))...)

	publish("com.acme/files", npm+`,"packageArguments":[{"type":"positional","value":"it's fixed"},`+
		`{"type":"named","name":"--root","valueHint":"home","isRequired":true},{"type":"named","name":"--optional"}]}]`)
	u = newPaster(t, token, "ARGUMENT_HOME=my folder")
	u.Exits(0, "sh", "-ec", b.Snippet("Install"))
	startsTheServer(t, u, commandOfEntry(t, u.Read(".mcp.json"))...)
	contains(t, u.Read("npx.arguments"), "[files@1.0.0][it's fixed][--root][my folder]")

	publish("com.acme/remote", `"remotes":[{"type":"streamable-http","url":"https://mcp.acme.example/mcp",`+
		`"headers":[{"name":"X-Api-Key","isRequired":true,"isSecret":true}]}]`)
	u = newPaster(t, token)
	u.Exits(0, "sh", "-ec", b.Snippet("Pin"))
	contains(t, u.Read("mcp-tools.lock"), "https://mcp.acme.example/mcp", "${HEADER_X_API_KEY}")
}
