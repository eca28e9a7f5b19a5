package lock

import "testing"

func TestOnlyWindowsIgnoresTheCaseOfAVariable(t *testing.T) {
	l := Launch{Env: []string{"NOTES_TOKEN"}}
	if !l.passes("windows", "Notes_Token") || l.passes("linux", "Notes_Token") || !l.passes("linux", "NOTES_TOKEN") || l.passes("windows", "NOTES") {
		t.Error("the wrong spellings pass")
	}
}
