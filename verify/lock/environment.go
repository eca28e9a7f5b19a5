package lock

import (
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
)

// An Environment has the variables from which a launch is filled. The zero value is this process's environment.
type Environment struct {
	// overrides are NAME=value pairs that count before this process's. A later one counts before an earlier one.
	overrides []string
}

// With returns an environment that also has these variables.
func (e Environment) With(values map[string]string) Environment {
	overrides := slices.Clone(e.overrides)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		overrides = append(overrides, name+"="+values[name])
	}
	return Environment{overrides}
}

// Get returns a variable's value, or "" if it is not set.
func (e Environment) Get(name string) string {
	for _, pair := range slices.Backward(e.overrides) {
		if other, value, _ := strings.Cut(pair, "="); sameVariable(name, other) {
			return value
		}
	}
	return os.Getenv(name)
}

// List returns each variable once, as NAME=value.
func (e Environment) List() []string {
	pairs := os.Environ()
	for _, override := range e.overrides {
		name, _, _ := strings.Cut(override, "=")
		pairs = slices.DeleteFunc(pairs, func(pair string) bool {
			other, _, _ := strings.Cut(pair, "=")
			return sameVariable(name, other)
		})
		pairs = append(pairs, override)
	}
	return pairs
}

// filter returns the variables whose name keep accepts. It never returns nil, which would mean "inherit everything".
func (e Environment) filter(keep func(name string) bool) []string {
	kept := []string{}
	for _, pair := range e.List() {
		if name, _, _ := strings.Cut(pair, "="); keep(name) {
			kept = append(kept, pair)
		}
	}
	return kept
}

// sameVariable compares two names. Windows has one variable for all spellings.
func sameVariable(a, b string) bool {
	return a == b || runtime.GOOS == "windows" && strings.EqualFold(a, b)
}
