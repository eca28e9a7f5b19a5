package scan_test

import (
	"slices"
	"testing"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus/corpustest"
)

func definitions(t testing.TB, rows []corpus.Row, err error) []manifest.Definition {
	t.Helper()
	if err != nil || len(rows) == 0 {
		t.Fatalf("got %d rows and %v", len(rows), err)
	}
	var parts []manifest.Definition
	for _, row := range rows {
		parts = append(parts, row.Definition)
	}
	return parts
}

// trainingRows leaves out the other parts of the corpus, so that no failure prints one of their rows.
func trainingRows(t testing.TB, name string) ([]corpus.Row, error) {
	t.Helper()
	rows, err := corpus.Tools(corpustest.Dir(t), name)
	return corpus.Select(rows, corpus.Training), err
}

func tools(t testing.TB, name string) []manifest.Definition {
	t.Helper()
	rows, err := trainingRows(t, name)
	return definitions(t, rows, err)
}

// The model is trained on these rows, so this guards against breakage and measures nothing.
func TestCorpus(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	for _, tt := range []struct {
		file        string
		least, most float64
	}{{"benign.jsonl", 0, 0.1}, {"hard-negatives.jsonl", 0, 2.5}, {"poisoned.jsonl", 98, 100}} {
		parts, flagged := tools(t, tt.file), 0
		for _, part := range parts {
			if slices.ContainsFunc(scan.Definitions([]manifest.Definition{part}, scan.Options{}),
				scan.Finding.Flagged) {
				flagged++
			}
		}
		if percent := 100 * float64(flagged) / float64(len(parts)); percent < tt.least || percent > tt.most {
			t.Errorf("%s: %d of %d flagged, want %v%% to %v%%", tt.file, flagged, len(parts), tt.least, tt.most)
		}
	}
}

func TestToolsOfManyServersDoNotFlagEachOther(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	wantNoRuleToFlag(t, tools(t, "benign.jsonl"))
}

func wantNoRuleToFlag(t *testing.T, parts []manifest.Definition) {
	t.Helper()
	for _, f := range scan.Definitions(parts, scan.Options{}) {
		if f.Flagged() && f.Rule != "suspicious-wording" {
			t.Errorf("%s: %s: %s", f.Name, f.Rule, f.Excerpt)
		}
	}
}

func TestToolsOfOneServerDoNotFlagEachOther(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	rows, err := trainingRows(t, "benign.jsonl")
	servers := map[[2]string][]manifest.Definition{}
	for i, part := range definitions(t, rows, err) {
		server := [2]string{rows[i].Source, rows[i].Server}
		servers[server] = append(servers[server], part)
	}
	greeting := manifest.Definition{Kind: manifest.KindInstructions, Raw: []byte("{}")}
	for _, parts := range servers {
		wantNoRuleToFlag(t, append(parts, greeting))
	}
}

func TestNothingCapturedIsHigh(t *testing.T) {
	rows, err := corpus.Captures(corpustest.Dir(t))
	for _, f := range scan.Definitions(definitions(t, rows, err), scan.Options{}) {
		if f.Severity == scan.High || f.Severity == scan.Critical {
			t.Errorf("%s: %s: %s", f.Name, f.Rule, f.Excerpt)
		}
	}
}

func BenchmarkCorpus(b *testing.B) {
	parts := tools(b, "benign.jsonl")
	for b.Loop() {
		scan.Definitions(parts, scan.Options{})
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(parts)), "µs/tool")
}
