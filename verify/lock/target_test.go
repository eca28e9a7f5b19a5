package lock

import (
	"os"
	"slices"
	"testing"
)

func TestOnlyWindowsIgnoresTheCaseOfAVariable(t *testing.T) {
	l := Launch{Env: []string{"NOTES_TOKEN"}}
	if !l.passes("windows", "Notes_Token") || l.passes("linux", "Notes_Token") || !l.passes("linux", "NOTES_TOKEN") ||
		l.passes("windows", "NOTES") {
		t.Error("the wrong spellings pass")
	}
}

func TestNoServerGetsACollectorsCredentials(t *testing.T) {
	t.Setenv("ASSAY_COLLECTOR_HEADERS", "Authorization=x")
	named := Launch{Command: []string{"server"}, Env: []string{"ASSAY_COLLECTOR_HEADERS"}}
	if named.Check() == nil || slices.Contains((Environment{}).Inherited(), "ASSAY_COLLECTOR_HEADERS=Authorization=x") {
		t.Error("a server gets them")
	}
}

func TestIndexSettingsReachTheRunnerAndTheirPasswordsNoOtherProgram(t *testing.T) {
	const index, bare = "private=https://me:p@ss@index.example/simple", "private=https://index.example/simple"
	t.Setenv("UV_INDEX", index)
	t.Setenv("UV_CONFIG_FILE", "uv.toml")
	t.Setenv("UV_PUBLISH_TOKEN", "secret")
	t.Setenv("npm_config_@acme:registry", "https://npm.example")
	for want, launches := range map[string][]Launch{
		index: {
			{Command: []string{"uvx", "notes==1.0"}},
			{Command: []string{"sh", "-c", "/usr/bin/uv tool run notes"}},
			{Command: []string{"./start"}, Env: []string{"UV_INDEX"}},
		},
		bare: {{Command: []string{"npx", "notes"}}, {Command: []string{"./start"}}},
	} {
		for _, l := range launches {
			target, err := l.TargetIn(Environment{}, "")
			if err != nil {
				t.Fatal(err)
			}
			for _, pair := range []string{"UV_INDEX=" + want, "UV_CONFIG_FILE=uv.toml",
				"npm_config_@acme:registry=https://npm.example"} {
				if !slices.Contains(target.Env, pair) {
					t.Errorf("%s does not get %s", l, pair)
				}
			}
			if slices.Contains(target.Env, "UV_PUBLISH_TOKEN=secret") || want == bare &&
				slices.Contains(target.Env, "UV_INDEX="+index) {
				t.Errorf("%s gets a secret", l)
			}
		}
	}
}

func TestALaunchIsFilledFromItsOwnEnvironment(t *testing.T) {
	t.Setenv("NAMED", "of the process")
	env := Environment{}.With(map[string]string{"NAMED": "first"}).With(
		map[string]string{"NAMED": "second", "ARG": "a"},
	)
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
