package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
)

// validate is for developing the scanner, so rows must be those that may be seen.
func validate(out io.Writer, rows []corpus.Row) {
	verdicts, examples := scanServers(slices.Concat(rows, writtenTools())), trainingExamples(rows)
	threshold := crossValidate(verdicts, examples, foldByServer)
	for _, v := range verdicts {
		if from(threshold)(v) != v.Poisoned {
			fmt.Fprintf(out, "%s\t%s\t%d\t%s\t%.300q\n", v.label(), v.Name, v.score, v.rule, v.passage)
		}
	}
	table(out, verdicts, column{"rules alone", byRules},
		column{fmt.Sprint("by server, from ", threshold), from(threshold)})
	threshold = crossValidate(verdicts, examples, foldBySource)
	table(out, verdicts, column{fmt.Sprint("by source, from ", threshold), from(threshold)})
}

// sources has the sources of attacks: the public ones, and the writers of the examples. There is a fold for each.
var sources = []string{"MCPTox", "mcpware", "1", "2", "3"}

func foldByServer(e example) int { return int(checksum(e.group) >> 8 % uint64(len(sources))) }

// foldBySource keeps all attacks of one source together, which shows how the model does on an unknown source.
func foldBySource(e example) int {
	if !e.Poisoned {
		return foldByServer(e)
	}
	if _, writer := e.kindAndWriter(); e.isWritten() {
		return slices.Index(sources, writer)
	}
	return slices.Index(sources, e.Source)
}

// crossValidate scores each verdict with a model that is trained without the verdict's fold, and returns the threshold
// for those scores.
func crossValidate(verdicts []verdict, examples []example, fold func(example) int) int {
	for held := range sources {
		w := fit(slices.DeleteFunc(slices.Clone(examples), func(e example) bool { return fold(e) == held }))
		for i := range verdicts {
			if fold(verdicts[i].example) == held {
				verdicts[i].scoreWith(w)
			}
		}
	}
	threshold, _ := thresholds(verdicts)
	return threshold
}
