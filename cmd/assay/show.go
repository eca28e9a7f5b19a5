package main

import (
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

func countKinds(m *manifest.Manifest) map[manifest.Kind]int {
	counts := map[manifest.Kind]int{}
	for _, kind := range manifest.ListKinds() {
		counts[kind] = 0
	}
	for _, d := range m.Contents().Definitions {
		counts[d.Kind]++
	}
	return counts
}

// summary returns, for example, "13 tools, 4 prompts, instructions".
func summary(m *manifest.Manifest) string {
	var parts []string
	counts := countKinds(m)
	for _, kind := range manifest.ListKinds() {
		switch {
		case slices.Contains(m.Contents().Dynamic, kind):
			parts = append(parts, "dynamic "+kind.List()+" (not signed)")
		case counts[kind] > 0 || kind == manifest.KindTool:
			parts = append(parts, plural(counts[kind], strings.Replace(string(kind), "Template", " template", 1)))
		}
	}
	if slices.ContainsFunc(m.Contents().Greetings, func(g manifest.Greeting) bool { return g.Instructions != "" }) {
		parts = append(parts, "instructions")
	}
	return strings.Join(parts, ", ")
}

func when(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// provenance returns the rows that say who stands behind a release.
func provenance(r *verify.Release) [][]string {
	m := r.Manifest()
	rows := [][]string{{"  digest", m.Digest().String()}}
	if a := r.Approval(); a == nil {
		rows = append(rows, []string{"  publisher", "none: unsigned, and no registry has reviewed it"})
	} else {
		by := "by " + strings.Join(a.Reviewers, ", ")
		if len(a.Reviewers) == 0 {
			by = "under the policy " + string(a.Policy)
		}
		if len(a.Waivers) > 0 {
			by += ", with " + plural(len(a.Waivers), "waiver")
		}
		rows = append(rows,
			[]string{"  publisher", asPublisher(a.Publisher, a.Curated) + ", " + a.Identity.String()},
			[]string{"  registry", string(a.Origin)},
			[]string{"  approved", when(a.Time) + " " + by})
	}
	if !r.AsOf().IsZero() {
		rows = append(rows, []string{"  status", "not withdrawn as of " + when(r.AsOf())})
	}
	return append(rows, []string{"  contents", summary(m)})
}

func asPublisher(id ledger.PublisherID, curated bool) string {
	if curated {
		return string(id) + " (a curator, not the server's maker)"
	}
	return string(id)
}

func (o *output) matches(subject string, matches []lookalike.Match) {
	for _, m := range matches {
		o.line("%s: %s resembles %s (%s): %s", m.Level, subject, m.Name, m.Technique, m.Message)
	}
}

func (o *output) changes(changes []diff.Change) {
	for _, c := range changes {
		o.change("", c)
	}
}

func (o *output) finding(prefix string, f scan.Finding) {
	o.line("%s%s %s: %s %q at %s: %s", prefix, f.Severity, f.Rule, f.Kind, f.Name, f.Pointer, f.Message)
	if f.Excerpt != "" {
		o.line("    %s", f.Excerpt)
	}
}
