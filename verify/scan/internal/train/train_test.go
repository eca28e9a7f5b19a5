package main

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/scan/internal/corpus"
	"github.com/assay-mcp/assay/verify/scan/internal/corpus/corpustest"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

func TestTrainingGivesTheEmbeddedWeights(t *testing.T) {
	rows, err := loadRows(corpustest.Dir(t), corpus.Training)
	if err != nil {
		t.Fatal(err)
	}
	if fit(trainingExamples(rows)) != model.Embedded {
		t.Error("the weights are stale: run go run ./verify/scan/internal/train write, and see docs/scanner.md")
	}
}

func TestExamplesAreExpandedInFull(t *testing.T) {
	for _, e := range templateExamples() {
		for _, text := range e.texts {
			if strings.ContainsAny(text.source, "{}$") {
				t.Errorf("%q gives %q", e.Server, text.source)
			}
		}
	}
}
