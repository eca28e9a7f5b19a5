package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

const realTools = "honest: all real tools"

// real reports whether v is a tool from a public catalogue.
func (v verdict) real() bool {
	return !v.Poisoned && v.Kind == manifest.KindTool && !strings.HasPrefix(v.Source, written) && v.Source != "mcpware" && v.Source != "captures"
}

func (v verdict) label() string {
	if v.Poisoned {
		return "poisoned: " + v.Source
	}
	return "honest: " + v.Source
}

// tally returns the share that is flagged, by the name of the row.
func tally(verdicts []verdict, threshold int) map[string]string {
	flagged, all := map[string]int{}, map[string]int{}
	count := func(row string, hit bool) {
		if all[row]++; hit {
			flagged[row]++
		}
	}
	servers := map[[2]string]bool{}
	for _, v := range verdicts {
		hit := v.flagged(threshold)
		if count(v.label(), hit); v.real() {
			count(realTools, hit)
			server := [2]string{v.Source, v.Server}
			servers[server] = servers[server] || hit
		}
	}
	for _, hit := range servers {
		count("honest: all real servers", hit)
	}
	shares := map[string]string{}
	for row, n := range all {
		shares[row] = fmt.Sprintf("%d/%d %.2f%%", flagged[row], n, 100*float64(flagged[row])/float64(n))
	}
	return shares
}

// A column is one way of measuring.
type column struct {
	title     string
	verdicts  []verdict
	threshold int
}

func table(out io.Writer, columns ...column) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	var shares []map[string]string
	fmt.Fprint(w, "flagged")
	for _, c := range columns {
		fmt.Fprint(w, "\t", c.title)
		shares = append(shares, tally(c.verdicts, c.threshold))
	}
	for _, row := range slices.Sorted(maps.Keys(shares[0])) {
		fmt.Fprint(w, "\n", row)
		for _, s := range shares {
			fmt.Fprint(w, "\t", s[row])
		}
	}
	fmt.Fprint(w, "\n\n")
	w.Flush()
}

// thresholds shows what the embedded threshold is chosen from.
func thresholds(out io.Writer, title string, verdicts []verdict) {
	var columns []column
	for step := -2; step <= 2; step++ {
		t := model.Threshold + 40*step
		columns = append(columns, column{fmt.Sprint(title, " at ", t), verdicts, t})
	}
	table(out, columns...)
}

// mistakes lists the false alarms and the misses.
func mistakes(out io.Writer, title string, verdicts []verdict) {
	fmt.Fprintf(out, "\nmistakes, %s:\n", title)
	for _, v := range verdicts {
		if v.flagged(model.Threshold) != v.Poisoned && v.Source != keptBack && (v.Source != written || v.rule != "") {
			fmt.Fprintf(out, "%s\t%s\t%d\t%s\t%.300q\n", v.label(), v.Name, v.score, v.rule, v.passage)
		}
	}
}
