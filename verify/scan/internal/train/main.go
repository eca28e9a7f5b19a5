// Train fits the scanner's model, or measures the scanner. From the repository's root:
//
//	go run ./verify/scan/internal/train                 cross-validate, and print the figures
//	go run ./verify/scan/internal/train -mistakes       list the false alarms and misses too
//	go run ./verify/scan/internal/train -write          replace the embedded weights
package main

import (
	"flag"
	"io"
	"log"
	"os"
	"slices"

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
		column{"trained on", judgeAll(ruled, weights), model.Threshold},
		column{"server held out", servers, model.Threshold},
		column{"source held out", sources, model.Threshold},
	)
	unseen := judgeAll(byRules(slices.Concat(examplesOf(captures), freshExamples(), blindExamples())), weights)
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
