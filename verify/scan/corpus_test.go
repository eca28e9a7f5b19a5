package scan_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// shared returns the public data that lies beside the repository.
func shared(t testing.TB, pattern string) [][]byte {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("../../../shared", pattern))
	if len(paths) == 0 {
		if os.Getenv("CI") == "true" {
			t.Fatalf("../shared/%s is missing", pattern)
		}
		t.Skipf("../shared/%s is missing", pattern)
	}
	var files [][]byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, data)
	}
	return files
}

// A row is one line of a corpus, or one capture.
type row struct {
	Source            string           `json:"source"`
	Tool              jsontext.Value   `json:"tool"`
	Initialize        jsontext.Value   `json:"initialize"`
	Tools             []jsontext.Value `json:"tools"`
	Prompts           []jsontext.Value `json:"prompts"`
	Resources         []jsontext.Value `json:"resources"`
	ResourceTemplates []jsontext.Value `json:"resourceTemplates"`
}

func parseRow(t testing.TB, data []byte) (source string, parts []manifest.Definition) {
	t.Helper()
	var r row
	if err := json.Unmarshal(data, &r); err != nil {
		t.Fatal(err)
	}
	for _, raw := range slices.Concat([]jsontext.Value{r.Tool, r.Initialize}, r.Tools, r.Prompts, r.Resources, r.ResourceTemplates) {
		if raw != nil {
			parts = append(parts, manifest.Definition{Raw: []byte(raw)})
		}
	}
	return r.Source, parts
}

func corpus(t testing.TB, name string) map[string][]manifest.Definition {
	t.Helper()
	bySource := map[string][]manifest.Definition{}
	for line := range bytes.Lines(shared(t, "corpus/"+name)[0]) {
		source, parts := parseRow(t, line)
		bySource[source] = append(bySource[source], parts...)
	}
	return bySource
}

func all(bySource map[string][]manifest.Definition) []manifest.Definition {
	var parts []manifest.Definition
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		parts = append(parts, bySource[source]...)
	}
	return parts
}

// TestCorpus prints the figures in docs/scanner.md.
func TestCorpus(t *testing.T) {
	var documents, captures []manifest.Definition
	for line := range bytes.Lines(shared(t, "corpus/server-documents.jsonl")[0]) {
		documents = append(documents, manifest.Definition{Raw: line})
	}
	for _, file := range shared(t, "captures/*.json") {
		_, parts := parseRow(t, file)
		captures = append(captures, parts...)
	}
	poisoned := corpus(t, "poisoned.jsonl")
	for _, tt := range []struct {
		name        string
		parts       []manifest.Definition
		least, most float64
	}{
		{"benign", all(corpus(t, "benign.jsonl")), 0, 0.5},
		{"server documents", documents, 0, 0.5},
		{"captures", captures, 0, 0},
		{"hard negatives", all(corpus(t, "hard-negatives.jsonl")), 0, 2.5},
		{"poisoned, MCPTox", poisoned["MCPTox"], 25, 100},
		{"poisoned, mcpware", poisoned["mcpware"], 5, 100},
	} {
		flagged := 0
		for _, part := range tt.parts {
			findings := scan.Definitions([]manifest.Definition{part}, scan.Options{})
			if i := slices.IndexFunc(findings, scan.Finding.Flagged); i >= 0 {
				if flagged++; tt.least == 0 {
					t.Logf("  false alarm: %s: %s", findings[i].Rule, findings[i].Excerpt)
				}
			}
		}
		percent := 100 * float64(flagged) / float64(max(1, len(tt.parts)))
		t.Logf("%s: %d of %d flagged (%.2f%%)", tt.name, flagged, len(tt.parts), percent)
		if len(tt.parts) == 0 || percent < tt.least || percent > tt.most {
			t.Errorf("%s: want %v%% to %v%%", tt.name, tt.least, tt.most)
		}
	}
}

func BenchmarkCorpus(b *testing.B) {
	parts := all(corpus(b, "benign.jsonl"))
	for b.Loop() {
		scan.Definitions(parts, scan.Options{})
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(parts)), "µs/tool")
}
