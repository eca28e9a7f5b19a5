// Train fits the scanner's model, or measures the scanner. From the repository's root:
//
//	go run ./verify/scan/internal/train validate     cross-validate on the training part, and list the mistakes
//	go run ./verify/scan/internal/train write        replace the embedded weights
//	go run ./verify/scan/internal/train calibrate    print the thresholds for the embedded weights
//	go run ./verify/scan/internal/train measure      print the figures for the part that is set aside
//
// Only validate prints rows. A figure from measure is fair only if no choice was made after seeing it.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
)

const weightsFile = "verify/scan/internal/model/weights.bin"

func main() {
	log.SetFlags(0)
	dir := flag.String("data", "../shared", "the `folder` that holds corpus/ and captures/")
	flag.Parse()
	if err := run(flag.Arg(0), *dir); err != nil {
		log.Fatal(err)
	}
}

func run(command, dir string) error {
	part, ok := map[string]corpus.Part{
		"validate": corpus.Training, "write": corpus.Training,
		"calibrate": corpus.Calibration, "measure": corpus.SetAside,
	}[command]
	if !ok {
		return fmt.Errorf("unknown command %q: use validate, write, calibrate or measure", command)
	}
	rows, err := loadRows(dir, part)
	if err != nil {
		return err
	}
	switch command {
	case "validate":
		validate(os.Stdout, rows)
	case "write":
		return os.WriteFile(weightsFile, []byte(fit(trainingExamples(rows))), 0o644)
	case "calibrate":
		calibrate(os.Stdout, rows)
	case "measure":
		captures, err := corpus.Captures(dir)
		if err != nil {
			return err
		}
		measure(os.Stdout, append(rows, captures...))
	}
	return nil
}
