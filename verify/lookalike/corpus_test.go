package lookalike

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// A row has the members that these tests read from any file of the corpus.
type row struct{ Squat, Target, Name, Server string }

func corpus(t testing.TB, file string) []row {
	t.Helper()
	data, err := os.ReadFile("../../../shared/corpus/" + file)
	if errors.Is(err, fs.ErrNotExist) && os.Getenv("CI") != "true" {
		t.Skipf("../shared/corpus/%s is missing", file)
	}
	if err != nil {
		t.Fatal(err)
	}
	var rows []row
	for line := range strings.Lines(string(data)) {
		var r row
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		rows = append(rows, r)
	}
	return rows
}

func flagged(matches []Match) bool { return len(matches) > 0 && matches[0].Level == Lookalike }

func percent(t *testing.T, what string, n, of int) float64 {
	t.Helper()
	share := 100 * float64(n) / float64(of)
	t.Logf("%s: %d of %d, %.1f%%", what, n, of, share)
	return share
}

func TestCorpusTyposquats(t *testing.T) {
	undelimited := strings.NewReplacer("-", "", "_", "", ".", "")
	rows := corpus(t, "typosquats.jsonl")
	var caught, hard, hardCaught int
	for _, r := range rows {
		var x Index
		x.Add("com.vendor/" + r.Target)
		isHard := undelimited.Replace(r.Squat) != undelimited.Replace(r.Target)
		if isHard {
			hard++
		}
		if !flagged(x.Check("org.newcomer/" + r.Squat)) {
			t.Logf("missed %s for %s", r.Squat, r.Target)
			continue
		}
		caught++
		if isHard {
			hardCaught++
		}
	}
	if percent(t, "pairs", caught, len(rows)) < 92 {
		t.Error("want at least 92% of the pairs")
	}
	if percent(t, "pairs that differ by more than delimiters", hardCaught, hard) < 80 {
		t.Error("want at least 80% of those")
	}
}

func registryNames(t *testing.T) []string {
	var names []string
	for _, r := range corpus(t, "server-documents.jsonl") {
		names = append(names, r.Name)
	}
	return names
}

// falseAlarms checks each name against all the others.
func falseAlarms(t *testing.T, names []string) float64 {
	slices.Sort(names)
	names = slices.Compact(names)
	var x Index
	for _, name := range names {
		x.Add(name)
	}
	alarms := 0
	for _, name := range names {
		if matches := x.Check(name); flagged(matches) {
			alarms++
			t.Logf("flagged %s for %s (%s)", name, matches[0].Name, matches[0].Technique)
		}
	}
	return percent(t, "real names", alarms, len(names))
}

func TestCorpusRealNames(t *testing.T) {
	if falseAlarms(t, registryNames(t)) > 5 {
		t.Error("want at most 5% of real names")
	}
}

// False alarms grow with the catalog. This one also has the "@owner/product" entries of other
// directories, as if each were published from GitHub.
func TestCorpusLargerCatalog(t *testing.T) {
	names := registryNames(t)
	for _, r := range corpus(t, "benign.jsonl") {
		if rest, ok := strings.CutPrefix(r.Server, "@"); ok && strings.Contains(rest, "/") {
			names = append(names, "io.github."+rest)
		}
	}
	if falseAlarms(t, names) > 5 {
		t.Error("want at most 5% of the larger catalog")
	}
}
