package lock

import (
	"slices"
	"testing"
)

func TestOnlyWindowsIgnoresTheCaseOfAVariable(t *testing.T) {
	l := Launch{Env: []string{"NOTES_TOKEN"}}
	if !l.passes("windows", "Notes_Token") || l.passes("linux", "Notes_Token") || !l.passes("linux", "NOTES_TOKEN") || l.passes("windows", "NOTES") {
		t.Error("the wrong spellings pass")
	}
}

func TestNoServerGetsACollectorsCredentials(t *testing.T) {
	t.Setenv("ASSAY_COLLECTOR_HEADERS", "Authorization=x")
	named := Launch{Command: []string{"server"}, Env: []string{"ASSAY_COLLECTOR_HEADERS"}}
	if named.Check() == nil || slices.Contains(Inherited(), "ASSAY_COLLECTOR_HEADERS=Authorization=x") {
		t.Error("a server gets them")
	}
}
