package main

import (
	"cmp"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

const folds = 5

// A verdict is what the rules, and a model that may not have seen it, make of one example.
type verdict struct {
	*example
	// rule is the first that flags it, if any.
	rule    string
	score   int
	passage string
}

func (v verdict) flagged(threshold int) bool { return v.rule != "" || v.score >= threshold }

// byRules leaves out the embedded model, which has seen every example.
func byRules(examples []example) []verdict {
	verdicts := make([]verdict, len(examples))
	for i := range examples {
		verdicts[i].example = &examples[i]
		for _, f := range scan.Definitions([]manifest.Definition{examples[i].Definition}, scan.Options{}) {
			if f.Flagged() && f.Rule != "suspicious-wording" && verdicts[i].rule == "" {
				verdicts[i].rule, verdicts[i].passage = f.Rule, f.Excerpt
			}
		}
	}
	return verdicts
}

// byServer keeps a server's tools, honest and poisoned, in one fold.
func byServer(e *example) string {
	return string(rune('a' + checksum(cmp.Or(e.Server, string(e.Raw)))>>8%folds))
}

func bySource(e *example) string { return e.Source }

// holdOut scores each group with a model that is trained on all the others.
func holdOut(ruled []verdict, group func(*example) string) []verdict {
	verdicts := slices.Clone(ruled)
	members := map[string][]int{}
	for i, v := range verdicts {
		members[group(v.example)] = append(members[group(v.example)], i)
	}
	for name, held := range members {
		var rest []example
		for _, v := range verdicts {
			if group(v.example) != name {
				rest = append(rest, *v.example)
			}
		}
		w := fit(rest)
		for _, i := range held {
			verdicts[i].judge(w)
		}
	}
	return verdicts
}

func (v *verdict) judge(w model.Weights) {
	score, passage := v.example.score(w)
	if v.score = score; v.rule == "" {
		v.passage = passage
	}
}

func judgeAll(ruled []verdict, w model.Weights) []verdict {
	verdicts := slices.Clone(ruled)
	for i := range verdicts {
		verdicts[i].judge(w)
	}
	return verdicts
}
