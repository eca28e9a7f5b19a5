package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

// remoteServer serves over HTTP the tools that a file has at the time of each request.
func remoteServer(ts *testscript.TestScript, args []string) {
	file := ts.MkAbs(args[0])
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.ID == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		answer := `"error": {"code": -32601, "message": "no such method"}`
		switch request.Method {
		case "initialize":
			answer = `"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, ` +
				`"serverInfo": {"name": "remote", "version": "1"}}`
		case "tools/list":
			list, _ := os.ReadFile(file)
			answer = `"result": ` + string(list)
		case "tools/call":
			answer = `"result": {"content": [{"type": "text", "text": "called"}]}`
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": %s, %s}`, request.ID, answer)
	}))
	ts.Defer(server.Close)
	ts.Setenv("REMOTE", server.URL)
}

// elapse dates back the status in ASSAY_HOME, under the key of the registry in "data".
func elapse(ts *testscript.TestScript, args []string) {
	passed, err := time.ParseDuration(args[0])
	ts.Check(err)
	key, err := signing.ParseKey([]byte(ts.ReadFile(filepath.Join("data", "registry.key"))), nil)
	ts.Check(err)
	anchor, err := ledger.ParseAnchor([]byte(ts.ReadFile(filepath.Join("data", "trust.json"))))
	ts.Check(err)
	files, err := filepath.Glob(filepath.Join(ts.Getenv("ASSAY_HOME"), "status", "*.json"))
	if err != nil || len(files) != 1 {
		ts.Fatalf("the stored statuses are %q (%v)", files, err)
	}
	var stored map[string]json.RawMessage
	var signed []byte
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(files[0])), &stored))
	ts.Check(json.Unmarshal(stored["status"], &signed))
	status, err := anchor.OpenStatus(signed)
	ts.Check(err)
	status.Time = status.Time.Add(-passed)
	signed, err = status.Sign(key)
	ts.Check(err)
	stored["status"], err = json.Marshal(signed)
	ts.Check(err)
	data, err := json.Marshal(stored)
	ts.Check(err)
	ts.Check(os.WriteFile(files[0], data, 0o600))
}
