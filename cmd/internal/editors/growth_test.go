package editors

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/verify"
)

// repeated returns n copies of a text, each with its own number in place of "#".
func repeated(n int, text, separator string) string {
	copies := make([]string, n)
	for i := range copies {
		copies[i] = strings.ReplaceAll(text, "#", fmt.Sprint(i))
	}
	return strings.Join(copies, separator)
}

// catalogOf returns a catalog of n servers, none of which the entries below run.
func catalogOf(n int) *catalogIndex {
	const document = `{"packages": [{"registryType": "npm", "identifier": "other#", "version": "1.0.0"}],
		"remotes": [{"type": "streamable-http", "url": "https://{team}.a.example/other#/mcp"}]}`
	var records []client.Record
	for text := range strings.SplitSeq(repeated(n, document, "|"), "|") {
		records = append(records, client.Record{Document: []byte(text)})
	}
	return newCatalogIndex(records)
}

// The work is counted in allocations, which do not depend on how busy the machine is.
func TestWrapAndCheckAreLinear(t *testing.T) {
	if testing.Short() {
		t.Skip("it wraps thousands of entries")
	}
	const local, remote = `{"command": "npx", "args": ["notes#"]}`, `{"url": "https://a.example/#/mcp"}`
	for name, c := range map[string]struct {
		editor                   Editor
		start, entry, comma, end string
	}{
		"packages":     {ClaudeCode, `{"mcpServers": {`, `"s#": ` + local, ",", "}}"},
		"remotes":      {ClaudeCode, `{"mcpServers": {`, `"s#": ` + remote, ",", "}}"},
		"similar keys": {ClaudeCode, `{"mcpServers": {`, `"` + strings.Repeat("s", 64) + `#": ` + local, ",", "}}"},
		"TOML":         {Codex, "", "[mcp_servers.s#]\ncommand = 'npx'\nargs = ['notes#']\n", "", ""},
		"YAML":         {Goose, "extensions:\n", "  s#:\n    uri: https://a.example/#/mcp\n", "", ""},
	} {
		root := t.TempDir()
		place, setup := must(Primary(c.editor, "")), Setup{Lockfile: filepath.Join(root, "mcp-tools.lock")}
		work := func(n int) float64 {
			return testing.AllocsPerRun(1, func() {
				f := must(parse(place, []byte(c.start+repeated(n, c.entry, c.comma)+c.end)))
				must(0, new(Check).Add(f, setup.Lockfile))
				plan := NewPlan(must(verify.New(verify.Options{Home: root})))
				plan.catalog = catalogOf(n)
				must(0, plan.Wrap(t.Context(), f, setup))
				plan.Edit()
				if got := strings.Count(string(must(f.Bytes())), "guard"); got < n {
					t.Fatalf("%s: %d of %d entries are guarded", name, got, n)
				}
			})
		}
		if ratio := work(400) / work(100); ratio > 4.8 {
			t.Errorf("%s: four times the entries take %.1f times the work", name, ratio)
		}
	}
}
