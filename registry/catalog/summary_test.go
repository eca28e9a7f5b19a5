package catalog

import (
	"fmt"
	"strings"
	"testing"
)

func TestVariantsCountAsOneTool(t *testing.T) {
	if got := (outline{Tools: []described{{"a", "One."}, {"a", "Two."}, {"b", ""}}}).summary().tools(); got != 2 {
		t.Errorf("got %d tools", got)
	}
}

// Each capital in a word adds the rest of that word to the vector.
func TestVectorFitsPostgres(t *testing.T) {
	var o outline
	for i := range 300 {
		description := strings.Repeat(strings.Repeat("aB", maxWordBytes/2)+" ", 4)
		o.Tools = append(o.Tools, described{looseText(fmt.Sprint(i)), looseText(description)})
	}
	if size := len(textVector("com.acme/notes", o.searchedTexts())); size >= 1<<20 {
		t.Errorf("the vector has %d bytes", size)
	}
}
