// Train fits the scanner's model, or measures the scanner. From the repository's root:
//
//	go run ./verify/scan/internal/train                 cross-validate, and print the figures
//	go run ./verify/scan/internal/train -mistakes       list the false alarms and misses too
//	go run ./verify/scan/internal/train -write          replace the embedded weights
package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

const weightsFile = "verify/scan/internal/model/weights.bin"

func main() {
	log.SetFlags(0)
	dir := flag.String("data", "../shared", "the `folder` that holds corpus/ and captures/")
	write := flag.Bool("write", false, "train on everything, and write "+weightsFile)
	list := flag.Bool("mistakes", false, "list what cross-validation gets wrong")
	flag.Parse()
	examples, err := load(*dir)
	if err == nil && *write {
		err = os.WriteFile(weightsFile, []byte(fit(examples)), 0o644)
	} else if err == nil {
		err = evaluate(os.Stdout, *dir, examples, *list)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func evaluate(out io.Writer, dir string, examples []example, list bool) error {
	captures, err := corpus.Captures(dir)
	if err != nil {
		return err
	}
	const never = 1 << 30
	ruled, weights := byRules(examples), fit(examples)
	servers, sources := holdOut(ruled, byServer), holdOut(ruled, bySource)
	table(out,
		column{"rules alone", ruled, never},
		column{"trained on", scoreAll(ruled, weights), model.Threshold},
		column{"server held out", servers, model.Threshold},
		column{"source held out", sources, model.Threshold},
	)
	unseen := scoreAll(byRules(slices.Concat(examplesOf(captures), freshExamples(), blindExamples())), weights)
	table(out, column{"never trained on", unseen, model.Threshold})
	thresholds(out, "server", servers)
	thresholds(out, "source", sources)
	if list {
		mistakes(out, "server held out", servers)
		mistakes(out, "source held out", sources)
		mistakes(out, "never trained on", unseen)
	}
	return nil
}

const folds = 5

// A verdict is the result of the rules and of a model for one example.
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
			verdicts[i].scoreWith(w)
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

func scoreAll(ruled []verdict, w model.Weights) []verdict {
	verdicts := slices.Clone(ruled)
	for i := range verdicts {
		verdicts[i].scoreWith(w)
	}
	return verdicts
}

const realTools = "honest: all real tools"

// real reports whether v is a tool from a public catalogue.
func (v verdict) real() bool {
	return !v.Poisoned && v.Kind == manifest.KindTool && !strings.HasPrefix(v.Source, written) &&
		v.Source != "mcpware" && v.Source != "captures"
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
		all[row]++
		if hit {
			flagged[row]++
		}
	}
	servers := map[[2]string]bool{}
	for _, v := range verdicts {
		hit := v.flagged(threshold)
		count(v.label(), hit)
		if v.real() {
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

// thresholds prints the results for nearby thresholds, from which [model.Threshold] is chosen.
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
