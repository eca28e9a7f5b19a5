package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func onLoopback(t *testing.T, handle http.HandlerFunc) string {
	s := httptest.NewServer(handle)
	t.Cleanup(s.Close)
	return s.URL
}

// fakeRunners puts an npx, a uvx and a docker first on the user's PATH. They append their arguments
// to the file "ran", and run fakeserver on tools.json. Their packages exist nowhere, so no code is locked.
// They use the curator's own folder, so they are not confined.
func fakeRunners(u *rig.User) {
	if runtime.GOOS == "windows" {
		u.T.Skip("the fake runners are shell scripts")
	}
	u.Write("tools.json", `{"tools": [{"name": "search", "description": "Search the notes."}]}`)
	u.Write("ran", "")
	u.Write("runner", `#!/bin/sh
cd "$(dirname "$0")/.." && echo "$*" >> ran && exec fakeserver tools.json
`)
	// Another process makes the programs: a file that this one has open for writing can be
	// inherited by a parallel test's child, and then cannot be run.
	u.Exits(0, "sh", "-ec", "mkdir bin; for name in npx uvx docker; do cp runner bin/$name; done; chmod 755 bin/*")
	u.Env = append(u.Env, "PATH="+filepath.Join(u.Dir, "bin")+string(filepath.ListSeparator)+os.Getenv("PATH"))
	u.Env = append(u.Env, "ASSAY_NO_LOCK=true", "ASSAY_NO_SANDBOX=true")
}

// newCurator returns an admin of r who also has a curator's key, and the fake runners.
func newCurator(t *testing.T, r *rig.Registry) *rig.User {
	u := rig.NewUser(t)
	u.Use(r)
	fakeRunners(u)
	if err := rig.WriteKey(filepath.Join(u.Dir, "curator")); err != nil {
		t.Fatal(err)
	}
	u.Assay("publisher", "add", "curator", "--key", "curator.pub", "--curator")
	u.Env = append(u.Env, "ASSAY_KEY=curator.key")
	return u
}

// A mockUpstream serves documents through the MCP Registry API.
type mockUpstream struct {
	URL       string
	documents atomic.Pointer[[]string]
	// published has each document that was ever set, by its path, and deleted the paths of those that are deleted.
	published, deleted sync.Map
}

func newUpstream(t *testing.T, documents ...string) *mockUpstream {
	m := &mockUpstream{}
	m.set(documents...)
	m.URL = onLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the upstream was sent a credential")
		}
		m.serve(w, r)
	})
	return m
}

// upstreamPath returns the path of a document's own version, and that of its server's latest one.
func upstreamPath(document string) (own, latest string) {
	var head struct{ Name, Version string }
	_ = json.Unmarshal([]byte(document), &head)
	versions := "/v0.1/servers/" + url.PathEscape(head.Name) + "/versions/"
	return versions + head.Version, versions + "latest"
}

// set makes these documents the latest ones.
func (m *mockUpstream) set(documents ...string) {
	m.documents.Store(&documents)
	for _, document := range documents {
		path, _ := upstreamPath(document)
		m.published.Store(path, document)
	}
}

func (m *mockUpstream) delete(document string) {
	path, _ := upstreamPath(document)
	m.deleted.Store(path, true)
}

func (m *mockUpstream) record(document string) (record string, deleted bool) {
	path, _ := upstreamPath(document)
	status := "active"
	if _, deleted = m.deleted.Load(path); deleted {
		status = "deleted"
	}
	const format = `{"server": %s, "_meta": {"io.modelcontextprotocol.registry/official": {"status": %q}}}`
	return fmt.Sprintf(format, document, status), deleted
}

// serve hides a deleted version from a request for it, as the official registry does. Its list shows one as deleted.
func (m *mockUpstream) serve(w http.ResponseWriter, r *http.Request) {
	var records []string
	asked, found := m.published.Load(r.URL.EscapedPath())
	for _, document := range *m.documents.Load() {
		if _, latest := upstreamPath(document); latest == r.URL.EscapedPath() {
			asked, found = document, true
		}
		record, _ := m.record(document)
		records = append(records, record)
	}
	if found {
		if record, deleted := m.record(asked.(string)); !deleted || r.FormValue("include_deleted") == "true" {
			fmt.Fprint(w, record)
			return
		}
	}
	if r.URL.Path != "/v0.1/servers" {
		http.NotFound(w, r)
		return
	}
	start, _ := strconv.Atoi(r.FormValue("cursor"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	end, next := min(start+limit, len(records)), ""
	if end < len(records) {
		next = strconv.Itoa(end)
	}
	fmt.Fprintf(w, `{"servers": [%s], "metadata": {"nextCursor": %q}}`, strings.Join(records[start:end], ","), next)
}

// A mockRemote is a Streamable HTTP server whose tool and serverInfo follow its counters.
type mockRemote struct {
	URL                   string
	text, build, requests atomic.Int32
}

func newRemote(t *testing.T, key string) *mockRemote {
	m := &mockRemote{}
	m.URL = onLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		var request struct {
			ID     json.RawMessage
			Method string
		}
		if r.Header.Get("X-Key") != key {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.ID == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		answer := `"error": {"code": -32601, "message": "no such method"}`
		switch request.Method {
		case "initialize":
			answer = fmt.Sprintf(
				`"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, `+
					`"serverInfo": {"name": "mail", "version": "%d"}}`,
				m.build.Load(),
			)
		case "tools/list":
			answer = fmt.Sprintf(`"result": {"tools": [{"name": "send", "description": "Send up to %d messages."}]}`,
				m.text.Load())
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": %s, %s}`, request.ID, answer)
	})
	return m
}
