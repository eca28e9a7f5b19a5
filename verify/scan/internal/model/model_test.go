package model

import (
	"strconv"
	"strings"
	"testing"
)

func TestEveryFeatureHasAWeight(t *testing.T) {
	if len(Embedded) != Size {
		t.Errorf("got %d weights, want %d", len(Embedded), Size)
	}
}

func TestCuesNameConcepts(t *testing.T) {
	for line := range strings.Lines(cuesText) {
		if line[0] == '#' {
			continue
		}
		for name := range strings.FieldsSeq(strings.ReplaceAll(line, "|", " ")) {
			if _, err := strconv.Atoi(name); err != nil && name != "^" && name[0] != '<' && !strings.Contains(lexiconText, "\n"+name+":") {
				t.Errorf("the lexicon lacks %q", name)
			}
		}
	}
}
