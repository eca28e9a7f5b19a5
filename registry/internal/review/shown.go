package review

import (
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

// Shown identifies all that a reviewer's approval rests on. Other people's votes are not part of it.
func Shown(row model.Release, c Candidate, a Assessment, refusals []model.Refusal) manifest.Digest {
	text := fmt.Appendf(nil, "%s %s %t %v", row.Digest, row.State, row.Flagged, a.Needed)
	if a.Previous != nil {
		text = fmt.Appendf(text, " baseline %s", a.Previous.Digest())
	}
	for _, f := range c.Findings {
		text = fmt.Appendf(text, " finding %q %q %s %s", f.Rule, f.Name, f.Severity, f.Definition)
	}
	for _, m := range a.Matches {
		if IsLookalike(m) {
			text = fmt.Appendf(text, " lookalike %q", m.Name)
		}
	}
	for _, r := range refusals {
		text = fmt.Appendf(text, " refusal %d", r.Entry)
	}
	return manifest.Sum(text)
}

// Differences is [diff.Manifests], except that a removed definition has its old fields.
func Differences(previous, m *manifest.Manifest) []diff.Change {
	changes := diff.Manifests(previous, m)
	if !slices.ContainsFunc(changes, func(c diff.Change) bool { return c.Op == diff.Removed }) {
		return changes
	}
	// What this direction removes, the other one adds.
	type identity struct {
		kind manifest.Kind
		name string
	}
	added := map[identity][][]diff.Field{}
	for _, c := range diff.Definitions(m.Parts(), previous.Parts()) {
		if id := (identity{c.Kind, c.Name}); c.Op == diff.Added {
			added[id] = append(added[id], c.Fields)
		}
	}
	for i, c := range changes {
		if id := (identity{c.Kind, c.Name}); c.Op == diff.Removed && len(added[id]) > 0 {
			for _, f := range added[id][0] {
				changes[i].Fields = append(changes[i].Fields, diff.Field{Pointer: f.Pointer, Old: f.New})
			}
			added[id] = added[id][1:]
		}
	}
	return changes
}
