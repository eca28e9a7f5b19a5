// Train fits the scanner's model, or measures the scanner. From the repository's root:
//
//	go run ./verify/scan/internal/train COMMAND DATA
//
// DATA is the folder that holds the public data, in corpus/ and captures/. The commands are:
//
//	validate     cross-validate on the training part, and list the mistakes
//	write        replace the embedded weights
//	calibrate    print the thresholds for the embedded weights
//	measure      print the figures for the part that is set aside, and for the blind examples
//
// Only validate prints rows. A figure from measure is fair only if no choice was made after seeing it.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
)

const weightsFile = "verify/scan/internal/model/weights.bin"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: train validate|write|calibrate|measure DATA")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(command, dir string) error {
	rows, err := loadRows(dir)
	if err != nil {
		return err
	}
	switch command {
	case "validate":
		validate(os.Stdout, corpus.Select(rows, corpus.Training))
	case "write":
		return os.WriteFile(weightsFile, []byte(train(rows)), 0o644)
	case "calibrate":
		calibrate(os.Stdout, corpus.Select(rows, corpus.Calibration))
	case "measure":
		captures, err := corpus.Captures(dir)
		if err != nil {
			return err
		}
		measure(os.Stdout, append(corpus.Select(rows, corpus.SetAside), captures...))
	default:
		return fmt.Errorf("unknown command %q: use validate, write, calibrate or measure", command)
	}
	return nil
}
