package test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestEachPersonHasTheirOwnDataFolder(t *testing.T) {
	t.Parallel()
	rig.Slow(t)
	u, issuer := rig.NewUser(t), newGatewayIssuer(t)
	u.Env = append(u.Env, "MEMORY_FILE_PATH=/run/assay/home/memory.jsonl")
	script := must(filepath.EvalSymlinks(rig.NPM(t, "mcp-server-memory")))
	modules, _, _ := strings.Cut(script, "/@modelcontextprotocol/")
	startWith := func(lockfile string) string {
		u.Assay("pin", "memory", "--lock", lockfile, "--unsigned", "--yes", "--read", modules,
			"--env", "MEMORY_FILE_PATH", "--", "node", script)
		return issuer.start(t, u, "--lock", lockfile)
	}
	entities := json.RawMessage(`{"entities": [{"name": "Private", "entityType": "x", "observations": []}]}`)
	ada := issuer.connect(t, startWith("first.lock"), "ada", "")
	contains(t, callText(t, ada, "memory.create_entities", entities), "Private")

	// Another run, with another pin in another lockfile, finds the same folders.
	url := startWith("second.lock")
	graphOf := func(person string) string {
		return callText(t, issuer.connect(t, url, person, ""), "memory.read_graph", struct{}{})
	}
	contains(t, graphOf("ada"), "Private")
	if got := graphOf("bob"); strings.Contains(got, "Private") || !strings.Contains(got, "entities") {
		t.Errorf("Bob reads %s", got)
	}
}
