package main

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/scan/internal/corpus/corpustest"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

func TestTrainingGivesTheEmbeddedWeights(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	rows, err := loadRows(corpustest.Dir(t))
	if err != nil {
		t.Fatal(err)
	}
	if train(rows) != model.Embedded {
		t.Error("the weights are stale: see Training in docs/scanner.md")
	}
}

func TestExamplesAreExpandedInFull(t *testing.T) {
	for _, e := range templateExamples() {
		for _, text := range e.texts {
			if strings.ContainsAny(text.source, "{}$") {
				t.Errorf("%q gives %q", e.group, text.source)
			}
		}
	}
}
