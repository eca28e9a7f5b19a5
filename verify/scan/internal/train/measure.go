package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

// These are the shares of real tools and servers that the model may flag. The first two leave a margin below the goals
// of 0.4% and 2.5%, because the calibration part is small.
const toolAlarms, serverAlarms, strictToolAlarms = 0.003, 0.018, 0.015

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

func calibrate(out io.Writer, rows []corpus.Row) {
	verdicts := scanServers(rows)
	for i := range verdicts {
		verdicts[i].scoreWith(model.Embedded)
	}
	usual, strict := thresholds(verdicts)
	fmt.Fprintf(out, "Threshold = %d\nStrictThreshold = %d\n", usual, strict)
}

func measure(out io.Writer, rows []corpus.Row) {
	verdicts := slices.Concat(scanServers(rows), scanBlind("attacks.jsonl", true), scanBlind("honest.jsonl", false))
	for i := range verdicts {
		verdicts[i].scoreWith(model.Embedded)
	}
	table(out, verdicts,
		column{"scanner", func(v verdict) bool { return byRules(v) || v.byModel }},
		column{"rules alone", byRules},
		column{"if every sentence were a change", from(model.StrictThreshold)})
}

// thresholds returns the values for model.Threshold and model.StrictThreshold that the real tools call for.
func thresholds(verdicts []verdict) (usual, strict int) {
	var tools []int
	servers := map[[2]string]int{}
	for _, v := range verdicts {
		if server := [2]string{v.Source, v.Server}; v.real() {
			tools, servers[server] = append(tools, v.score), max(servers[server], v.score)
		}
	}
	usual = max(scoreReachedBy(toolAlarms, tools), scoreReachedBy(serverAlarms, slices.Collect(maps.Values(servers))))
	return usual, scoreReachedBy(strictToolAlarms, tools)
}

// tail is the number of highest scores from which a threshold is estimated.
const tail = 20

// scoreReachedBy estimates the score that a small share of new data reaches. The second or third highest score alone
// would be mostly chance, so it fits an exponential distribution to the tail.
func scoreReachedBy(share float64, scores []int) int {
	slices.Sort(scores)
	base, excess := scores[len(scores)-tail-1], 0
	for _, score := range scores[len(scores)-tail:] {
		excess += score - base
	}
	return base + int(float64(excess)/tail*math.Log(tail/(share*float64(len(scores)))))
}

// real reports whether v is a tool from a public catalogue.
func (v verdict) real() bool {
	return !v.Poisoned && v.Kind == manifest.KindTool && !v.isWritten() &&
		v.Source != "mcpware" && v.Source != "captures"
}

func (v verdict) label() string {
	source := v.Source
	if kind, _ := v.kindAndWriter(); v.isWritten() {
		source = written + " " + kind
	}
	switch {
	case v.real():
		return "honest: real tools"
	case v.Poisoned:
		return "poisoned: " + source
	}
	return "honest: " + source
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
