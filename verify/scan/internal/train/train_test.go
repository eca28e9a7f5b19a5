package main

import (
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/scan/internal/corpus/corpustest"
	"github.com/assay-mcp/assay/verify/scan/internal/model"
)

func TestTrainingGivesTheEmbeddedWeights(t *testing.T) {
	examples, err := load(corpustest.Dir(t))
	if err != nil {
		t.Fatal(err)
	}
	if fit(examples) != model.Embedded {
		t.Error("the weights are stale: run go run ./verify/scan/internal/train -write, and raise scan.Version")
	}
}

func TestExamplesAreExpandedInFull(t *testing.T) {
	for _, e := range writtenExamples() {
		for _, text := range e.texts {
			if strings.ContainsAny(text.source, "{}$") {
				t.Errorf("%q gives %q", e.Server, text.source)
			}
		}
	}
}
