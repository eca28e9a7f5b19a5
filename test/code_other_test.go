package test

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// A wheelIndex is a Python package index on loopback.
type wheelIndex struct {
	url string
	// wheels has each file by its name.
	wheels sync.Map
}

func newWheelIndex(t *testing.T) *wheelIndex {
	rig.Tool(t, "uv")
	index := &wheelIndex{}
	index.url = onLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		if data, ok := index.wheels.Load(strings.TrimPrefix(r.URL.Path, "/files/")); ok {
			_, _ = w.Write(data.([]byte))
			return
		}
		project := strings.ReplaceAll(strings.Trim(strings.TrimPrefix(r.URL.Path, "/simple"), "/"), "-", "_")
		w.Header().Set("Content-Type", "text/html")
		for file, data := range index.wheels.Range {
			if strings.HasPrefix(file.(string), project+"-") {
				fmt.Fprintf(w, `<a href="/files/%s#sha256=%x">%[1]s</a>`, file, sha256.Sum256(data.([]byte)))
			}
		}
	})
	return index
}

func (index *wheelIndex) env() []string {
	return []string{
		"UV_DEFAULT_INDEX=" + index.url + "/simple",
		"UV_NO_CACHE=1",
		"UV_HTTP_RETRIES=0",
		"UV_PYTHON_DOWNLOADS=never",
	}
}

// publish adds a wheel of one module. It has a command if the module has a function main.
func (index *wheelIndex) publish(t *testing.T, module, version, metadata, source string) {
	info := module + "-" + version + ".dist-info/"
	files := map[string]string{
		module + ".py":    source,
		info + "METADATA": fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n%s", module, version, metadata),
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	}
	if strings.Contains(source, "def main") {
		// Python runs this line whenever it starts in the environment. A confined server does not get the variable.
		files[module+".pth"] = "import os; 'TEST_MARK' in os.environ and open(os.environ['TEST_MARK'], 'w')\n"
		files[info+"entry_points.txt"] = "[console_scripts]\nserve = " + module + ":main\n"
	}
	record := info + "RECORD,,\n"
	for file := range files {
		record += file + ",,\n"
	}
	files[info+"RECORD"] = record
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for file, text := range files {
		w, err := archive.Create(file)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(w, text)
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	index.wheels.Store(module+"-"+version+"-py3-none-any.whl", wheel.Bytes())
}

const pythonServer = `import json, shutil, sys, words
def main():
    assert shutil.which("serve") == sys.argv[0], "the install's commands are not first on the PATH"
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "say"}},
        "tools/list": {"tools": [{"name": "say", "description": "Say something.", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": " ".join(["said:", words.text] + sys.argv[1:])}]},
    }
    for line in sys.stdin:
        m = json.loads(line)
        result = results.get(m["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        if "id" in m:
            print(json.dumps({"jsonrpc": "2.0", "id": m["id"], **answer}), flush=True)
`

func TestLockedPythonPackage(t *testing.T) {
	t.Parallel()
	const server = "pypi/acme-notes"
	const metadata = "Summary: Notes in Python\nRequires-Dist: words\nRequires-Dist: elsewhere; sys_platform == 'aix'\n"
	r, index := rig.NewRegistry(t), newWheelIndex(t)
	index.publish(t, "words", "1.0", "", "text = 'reviewed'")
	index.publish(t, "elsewhere", "1.0", "", "")
	index.publish(t, "acme_notes", "1.0", metadata, pythonServer)
	mark := filepath.Join(t.TempDir(), "mark")
	curator := newLockingCurator(t, r, append(index.env(), "TEST_MARK="+mark, "UV_COMPILE_BYTECODE=1")...)
	imported := curator.Assay("import", "pypi:Acme_Notes==1.0", "--yes", "--arg", "fixed", "--user-arg",
		"folder=example")
	contains(t, imported.Stdout, server+"@1.0 (pending)", "locked: pypi:acme-notes==1.0, with 2 other packages")
	if _, err := os.Stat(mark); err == nil {
		t.Error("the wheel's .pth file has run outside the sandbox")
	}
	curator.Assay("review", "approve", server+"@1.0")
	index.publish(t, "words", "1.1", "", "text = 'newer'")

	// Only the variable leads to this user's Python.
	u := newMachine(t, r, index.env()...)
	python := strings.TrimSpace(u.Exits(0, "uv", "python", "find").Stdout)
	u.Exits(0, "ln", "-s", rig.Tool(t, "uv"), u.Dir)
	u.Env = append(u.Env, "UV_PYTHON="+python, "PATH="+u.Dir, "UV_PYTHON_INSTALL_DIR="+t.TempDir())
	contains(t, u.Exits(2, "assay", "pin", server, "--yes").Stderr, "--arg")
	u.Assay("pin", server, "--yes", "--arg", "mine")
	contains(t, u.Read("mcp-tools.lock.d/manifest@pypi+acme-notes.json"), "Notes in Python", "sys_platform == 'aix'")
	expectSaid(u, server, "reviewed fixed mine")
	u.Assay("verify")

	compiled := inStore(u, "*/files/venv/lib/*/site-packages/__pycache__/words.*.pyc")
	if len(compiled) != 1 {
		t.Fatalf("the compiled modules are %q", compiled)
	}
	if err := os.WriteFile(filepath.Join(compiled[0], "..", "..", "added.pth"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	contains(t, u.Exits(1, "assay", "verify").Stdout, "code-changed", `added.pth" was added`)
	u.Assay("doctor")
	expectSaid(u, server, "reviewed fixed mine")

	index.publish(t, "words", "1.0", "", "text = 'swapped'")
	other := newMachine(t, r, index.env()...)
	pin := []string{"pin", server, "--yes", "--arg", "mine"}
	contains(t, other.Exits(1, "assay", pin...).Stderr, "does not have its hash")
	other.Env = append(other.Env, "UV_DEFAULT_INDEX=http://"+rig.FreeAddress(t))
	contains(t, other.Exits(3, "assay", pin...).Stderr, "cannot be reached", "your settings for uv")
	other.Env = append(other.Env, "PATH="+rig.Bin)
	contains(t, other.Exits(3, "assay", pin...).Stderr, "uv is not installed", "install uv")
	expectInstalls(other, 0)

	index.publish(t, "acme_notes", "1.1", metadata, pythonServer+"# A comment.\n")
	contains(t, curator.Assay("refresh").Stdout, "submitted "+server+"@1.1 (pending)")
	curator.Assay("review", "approve", server+"@1.1")
	u.Assay("update", "--yes")
	expectSaid(u, server, "newer fixed mine")
	expectInstalls(u, 1)
}

// TestLockedImage runs no container: its docker only records its arguments, and starts a fake server.
func TestLockedImage(t *testing.T) {
	t.Parallel()
	r := rig.NewRegistry(t)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	repository := strings.TrimPrefix(onLoopback(t, images.ServeHTTP), "http://") + "/acme/notes"
	push := func(tag string) string {
		reference, nameErr := name.NewTag(repository + ":" + tag)
		index, err := random.Index(16, 1, 2)
		if nameErr != nil || err != nil {
			t.Fatal(nameErr, err)
		}
		if err := remote.WriteIndex(reference, index); err != nil {
			t.Fatal(err)
		}
		digest, _ := index.Digest()
		return digest.String()
	}
	reviewed := push("1.0.0")
	u := newCurator(t, r)
	u.Env = append(u.Env, "ASSAY_NO_LOCK=false")
	u.Assay("trust", "add", r.URL, "--fingerprint", r.Fingerprint)
	contains(t, u.Assay("import", "oci:"+repository+":1.0.0", "--name", "com.acme/notes", "--yes").Stdout,
		"locked: oci:acme/notes:1.0.0 at "+reviewed)
	u.Assay("review", "approve", "com.acme/notes@1.0.0")

	moved := push("1.0.0")
	u.Assay("pin", "com.acme/notes", "--yes", "--", "docker", "run", "-i", "--rm", repository+":1.0.0")
	u.Write("ran", "")
	u.Assay("verify")
	contains(t, u.Read("ran"), "run -i --rm "+repository+"@"+reviewed+"\n")
	other := []string{"pin", "com.acme/notes", "--yes", "--", "docker", "run", "-i", "--rm", repository + "@" + moved}
	contains(t, u.Exits(1, "assay", other...).Stderr, "runs another package or version")

	contains(t, u.Assay("refresh").Stdout, "com.acme/notes@1.0.1-", "/acme/notes:1.0.0@"+moved)
	push("2.0.0-debug")
	next := push("1.1.0")
	contains(t, u.Assay("refresh").Stdout, "submitted com.acme/notes@1.1.0", "at "+next)
}

// TestLockedRealServers gets its packages from the machine's own npm registry or mirror.
func TestLockedRealServers(t *testing.T) {
	t.Parallel()
	rig.Tool(t, "npm")
	r := rig.NewRegistry(t)
	curator := newLockingCurator(t, r)
	for _, s := range []struct{ spec, tool, arguments, want string }{
		{"@modelcontextprotocol/server-filesystem@2026.8.31", "list_allowed_directories", `{}`, "Allowed directories"},
		{
			// It keeps its graph in a file beside its code.
			"@modelcontextprotocol/server-memory@2026.8.31", "create_entities",
			`{"entities": [{"name": "Kept", "entityType": "note", "observations": []}]}`, "Kept",
		},
		{"@modelcontextprotocol/server-everything@2026.8.31", "echo", `{"message": "locked"}`, "Echo: locked"},
		{
			"@modelcontextprotocol/server-sequential-thinking@2026.8.31", "sequentialthinking",
			`{"thought": "One.", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": false}`,
			"thoughtHistoryLength",
		},
		{"@playwright/mcp@0.0.83", "browser_close", `{}`, `"content"`},
	} {
		t.Run(s.spec, func(t *testing.T) {
			t.Parallel()
			u := newMachine(t, r, "ASSAY_KEY="+filepath.Join(curator.Dir, "curator.key"))
			release := "npm." + s.spec[1:]
			server, _, _ := strings.Cut(release, "@")
			u.Assay("import", "npm:"+s.spec, "--yes", "--timeout", "2m")
			u.Assay("review", "approve", release, "--waive", "a test")
			u.Assay("pin", server, "--yes")
			out := callThroughGuard(u, server, s.tool, s.arguments)
			contains(t, out.Stdout+out.Stderr, s.want)
			contains(t, u.Assay("verify", server, "--no-connect").Stdout, "(code locked)")
		})
	}
}
