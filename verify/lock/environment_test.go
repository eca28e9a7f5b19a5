package lock

import (
	"os"
	"slices"
	"testing"
)

func TestALaunchIsFilledFromItsOwnEnvironment(t *testing.T) {
	t.Setenv("NAMED", "of the process")
	env := Environment{}.With(map[string]string{"NAMED": "first"}).With(map[string]string{"NAMED": "second", "ARG": "a"})
	target, err := Launch{Command: []string{"server", "${ARG}"}, Env: []string{"NAMED"}}.TargetIn(env, "")
	if err != nil || target.Command[1] != "a" {
		t.Fatalf("got %+v, %v", target, err)
	}
	if !slices.Contains(target.Env, "NAMED=second") || slices.Contains(target.Env, "NAMED=of the process") {
		t.Errorf("the server would get %q", target.Env)
	}
	if os.Getenv("ARG") != "" || (Environment{}).Get("NAMED") != "of the process" {
		t.Error("the process's environment has changed")
	}
}
