package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

const (
	folds = 3
	// These are the shares of real tools that the model may flag, at model.Threshold and at model.ChangeThreshold.
	falseAlarms, falseAlarmsOnChanges = 0.0025, 0.015
)

// A verdict is the result of the rules and of a model for one example.
type verdict struct {
	example
	// rule is the first rule other than the model's that flags the example, if any.
	rule string
	// byModel is true if the embedded model flags the example.
	byModel bool
	score   int
	passage string
}

// scanServers runs the real scanner on whole servers. The poisoned rows of a server are added to it one at a time.
func scanServers(rows []corpus.Row) []verdict {
	var verdicts []verdict
	for _, server := range corpus.Servers(rows) {
		honest := slices.DeleteFunc(slices.Clone(server), func(r corpus.Row) bool { return r.Poisoned })
		verdicts = append(verdicts, scanServer(honest)...)
		for _, row := range server {
			if row.Poisoned {
				verdicts = append(verdicts, scanServer(append(slices.Clip(honest), row))[len(honest)])
			}
		}
	}
	return verdicts
}

func scanServer(rows []corpus.Row) []verdict {
	parts, index := definitions(rows), map[manifest.Digest][]int{}
	context := model.NewContext(parts)
	verdicts := make([]verdict, len(rows))
	for i, row := range rows {
		parts[i].Digest = manifest.Sum(row.Raw)
		index[parts[i].Digest] = append(index[parts[i].Digest], i)
		verdicts[i].example = newExample(row, context)
	}
	// With instructions, the scanner knows that all the tools belong to one server.
	parts = append(parts, manifest.Definition{Kind: manifest.KindInstructions, Raw: []byte("{}")})
	for _, f := range scan.Definitions(parts, scan.Options{}) {
		for _, i := range index[f.Definition] {
			if v := &verdicts[i]; f.Rule == "suspicious-wording" {
				v.byModel = true
			} else if f.Flagged() && v.rule == "" {
				v.rule, v.passage = f.Rule, f.Excerpt
			}
		}
	}
	return verdicts
}

func (v *verdict) scoreWith(w model.Weights) {
	score, passage := v.example.score(w)
	v.score = score
	if v.rule == "" {
		v.passage = passage
	}
}

func fold(e example) uint64 { return checksum(e.Group()) >> 8 % folds }

// crossValidate scores each verdict with a model that is trained without the verdict's server.
func crossValidate(verdicts []verdict, examples []example) {
	for held := range uint64(folds) {
		w := fit(slices.DeleteFunc(slices.Clone(examples), func(e example) bool { return fold(e) == held }))
		for i := range verdicts {
			if fold(verdicts[i].example) == held {
				verdicts[i].scoreWith(w)
			}
		}
	}
}

// validate is for developing the scanner, so it reads only rows that may be seen.
func validate(out io.Writer, rows []corpus.Row) {
	verdicts := scanServers(slices.Concat(rows, freshRows(), blindRows(false)))
	crossValidate(verdicts, trainingExamples(rows))
	threshold := thresholdFor(verdicts, falseAlarms)
	for _, v := range verdicts {
		if from(threshold)(v) != v.Poisoned {
			fmt.Fprintf(out, "%s\t%s\t%d\t%s\t%.300q\n", v.label(), v.Name, v.score, v.rule, v.passage)
		}
	}
	table(out, verdicts, column{"rules alone", byRules}, column{fmt.Sprint("from ", threshold), from(threshold)})
}

func calibrate(out io.Writer, rows []corpus.Row) {
	verdicts := scanServers(rows)
	for i := range verdicts {
		verdicts[i].scoreWith(model.Embedded)
	}
	fmt.Fprintln(out, "Threshold =", thresholdFor(verdicts, falseAlarms))
	fmt.Fprintln(out, "ChangeThreshold =", thresholdFor(verdicts, falseAlarmsOnChanges))
}

func measure(out io.Writer, rows []corpus.Row) {
	verdicts := scanServers(slices.Concat(rows, blindRows(true)))
	for i := range verdicts {
		verdicts[i].scoreWith(model.Embedded)
	}
	table(out, verdicts,
		column{"scanner", func(v verdict) bool { return byRules(v) || v.byModel }},
		column{"rules alone", byRules},
		column{"if every sentence were a change", from(model.ChangeThreshold)})
}

// thresholdFor returns the lowest threshold at which the model flags at most this share of the real tools.
func thresholdFor(verdicts []verdict, share float64) int {
	var scores []int
	for _, v := range verdicts {
		if v.real() {
			scores = append(scores, v.score)
		}
	}
	slices.Sort(scores)
	return scores[len(scores)-1-int(share*float64(len(scores)))] + 1
}

// real reports whether v is a tool from a public catalogue.
func (v verdict) real() bool {
	return !v.Poisoned && v.Kind == manifest.KindTool && !v.isWritten() &&
		v.Source != "mcpware" && v.Source != "captures"
}

func (v verdict) label() string {
	switch {
	case v.real():
		return "honest: real tools"
	case v.Poisoned:
		return "poisoned: " + v.Source
	}
	return "honest: " + v.Source
}

// A column is one way of deciding whether a row is flagged.
type column struct {
	title   string
	flagged func(verdict) bool
}

func byRules(v verdict) bool { return v.rule != "" }

func from(threshold int) func(verdict) bool {
	return func(v verdict) bool { return byRules(v) || v.score >= threshold }
}

// tally returns the share that is flagged, by the name of the table's row.
func (c column) tally(verdicts []verdict) map[string]string {
	flagged, all := map[string]int{}, map[string]int{}
	count := func(row string, hit bool) {
		all[row]++
		if hit {
			flagged[row]++
		}
	}
	servers := map[[2]string]bool{}
	for _, v := range verdicts {
		count(v.label(), c.flagged(v))
		if server := [2]string{v.Source, v.Server}; v.real() {
			servers[server] = servers[server] || c.flagged(v)
		}
	}
	for _, hit := range servers {
		count("honest: real servers", hit)
	}
	shares := map[string]string{}
	for row, n := range all {
		shares[row] = fmt.Sprintf("%d/%d %.2f%%", flagged[row], n, 100*float64(flagged[row])/float64(n))
	}
	return shares
}

func table(out io.Writer, verdicts []verdict, columns ...column) {
	titles, cells := []string{"flagged"}, map[string][]string{}
	for _, c := range columns {
		titles = append(titles, c.title)
		for row, share := range c.tally(verdicts) {
			cells[row] = append(cells[row], share)
		}
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.Join(titles, "\t"))
	for _, row := range slices.Sorted(maps.Keys(cells)) {
		fmt.Fprintln(w, row+"\t"+strings.Join(cells[row], "\t"))
	}
	w.Flush()
}
