package rig

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// An NPMRegistry is an npm registry on loopback, which a test can make lie.
type NPMRegistry struct {
	URL string
	t   testing.TB

	// mu guards the fields below.
	mu       sync.Mutex
	packages map[string]*packument
	files    map[string][]byte
	down     bool
}

type packument struct {
	Name     string                    `json:"name"`
	Tags     map[string]string         `json:"dist-tags"`
	Versions map[string]map[string]any `json:"versions"`
}

// An NPMPackage is one version of a package.
type NPMPackage struct {
	Name, Version string
	// Files are those beside the package.json. If there is an index.js with "#!" in front, it is the package's command.
	Files map[string]string
	// JSON has more members for the package.json, such as `"dependencies": {"a": "^1.0.0"}`.
	JSON string
	// Dist replaces members of what the registry says about the archive, such as "integrity".
	Dist map[string]any
}

// NewNPMRegistry starts an empty registry for the length of a test.
func NewNPMRegistry(t testing.TB) *NPMRegistry {
	Tool(t, "npm")
	r := &NPMRegistry{t: t, packages: map[string]*packument{}, files: map[string][]byte{}}
	server := httptest.NewServer(http.HandlerFunc(r.serve))
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Env returns the variables that point npm at the registry, with an empty cache.
func (r *NPMRegistry) Env() []string {
	return []string{"npm_config_registry=" + r.URL, "npm_config_cache=" + r.t.TempDir(), "npm_config_fetch_retries=0"}
}

func (r *NPMRegistry) serve(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else if data, ok := r.files[req.URL.Path]; ok {
		_, _ = w.Write(data)
	} else if p := r.packages[strings.TrimPrefix(req.URL.Path, "/")]; p != nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(p)
	} else {
		http.NotFound(w, req)
	}
}

// SetDown makes the registry answer every request with an error, or stop that.
func (r *NPMRegistry) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

// Stall keeps every request waiting until resume is called. No other method may be called meanwhile.
func (r *NPMRegistry) Stall() (resume func()) {
	r.mu.Lock()
	return sync.OnceFunc(r.mu.Unlock)
}

// Serve answers requests for a path with data.
func (r *NPMRegistry) Serve(path string, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[path] = data
}

// Publish makes a version the latest one, and returns its archive. It replaces an earlier archive of that version.
func (r *NPMRegistry) Publish(p NPMPackage) []byte {
	r.t.Helper()
	members := []string{fmt.Sprintf(`"name": %q, "version": %q`, p.Name, p.Version), p.JSON}
	if strings.HasPrefix(p.Files["index.js"], "#!") {
		members = append(members, fmt.Sprintf(`"bin": {%q: "index.js"}`, path.Base(p.Name)))
	}
	text := "{" + strings.Join(slices.DeleteFunc(members, func(m string) bool { return m == "" }), ", ") + "}\n"
	files := map[string]string{"package.json": text}
	maps.Copy(files, p.Files)
	var version map[string]any
	archive, err := packArchive(files)
	if err := errors.Join(err, json.Unmarshal([]byte(text), &version)); err != nil {
		r.t.Fatal(err)
	}
	sum, at := sha512.Sum512(archive), fmt.Sprintf("/%s/-/%s-%s.tgz", p.Name, path.Base(p.Name), p.Version)
	dist := map[string]any{"tarball": r.URL + at, "integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:])}
	maps.Copy(dist, p.Dist)
	version["dist"] = dist

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.packages[p.Name] == nil {
		r.packages[p.Name] = &packument{p.Name, map[string]string{}, map[string]map[string]any{}}
	}
	r.packages[p.Name].Tags["latest"], r.packages[p.Name].Versions[p.Version], r.files[at] = p.Version, version, archive
	return archive
}

func packArchive(files map[string]string) ([]byte, error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(files)) {
		headerErr := w.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(files[name]))})
		_, err := w.Write([]byte(files[name]))
		failures = append(failures, headerErr, err)
	}
	err := errors.Join(append(failures, w.Close(), zipped.Close())...)
	return archive.Bytes(), err
}

// NodeServer returns the source of an MCP server with one tool, "say", which answers with a JavaScript expression.
func NodeServer(expression string) string {
	return `#!/usr/bin/env node
const say = () => ` + expression + `;
const results = {
  initialize: () => ({protocolVersion: '2025-11-25', capabilities: {tools: {}}, serverInfo: {name: 'say'}}),
  'tools/list': () => ({tools: [{name: 'say', description: 'Say something.', inputSchema: {type: 'object'}}]}),
  'tools/call': () => ({content: [{type: 'text', text: 'said: ' + say()}]}),
};
require('readline').createInterface({input: process.stdin}).on('line', (line) => {
  const {id, method} = JSON.parse(line);
  const answer = results[method] ? {result: results[method]()} : {error: {code: -32601, message: 'no such method'}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...answer}));
});
`
}
