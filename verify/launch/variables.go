package launch

import (
	"fmt"
	"slices"
	"strings"
)

var variableName = pattern(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Environment returns the variables that the package declares, including those that it gives to Docker with -e.
func (p Package) Environment() []Input {
	// A name's first entry counts, so one with a value comes before one without.
	all := slices.Concat(p.Variables, p.runtime().variables)
	var variables []Input
	at := map[string]int{}
	for _, in := range all {
		i, seen := at[in.Name]
		if !seen {
			at[in.Name], variables = len(variables), append(variables, in)
		} else if variables[i].Value == "" && in.Value != "" {
			in.Required = in.Required || variables[i].Required
			variables[i] = in
		}
	}
	return variables
}

// OpenVariables returns the variables of [Package.Environment] whose values the user may give.
func (p Package) OpenVariables() []Input {
	return slices.DeleteFunc(p.Environment(), func(in Input) bool { return !in.isUsers() })
}

// Many real documents write "{key}" or "Bearer {key}" and forget to declare the key. They do not mean that as text.
var undeclaredKey = pattern(`^(\w+ )?\$?\{[\w-]+\}$`)

// isUsers reports whether the user gives the value of a variable or a header.
func (in Input) isUsers() bool {
	value, fixed := in.Fixed()
	return !fixed || in.Secret || undeclaredKey().MatchString(value)
}

// A variable is an environment variable or a header, with the value that the document fixes.
type variable struct{ name, value string }

func (v variable) option() Option { return envOption(v.name + "=" + v.value) }

func (p Package) fixedVariables() []variable { return fixedValues(p.Environment()) }

func fixedValues(inputs []Input) (fixed []variable) {
	for _, in := range inputs {
		if value, _ := in.Fixed(); !in.isUsers() && in.Name != "" && !strings.ContainsAny(in.Name, "=\x00") {
			fixed = append(fixed, variable{in.Name, value})
		}
	}
	return fixed
}

// Environ returns env, a list of NAME=value, with the values that the package fixes. The user's own value stays
// only for a variable that the launch names. A runner's setting is never taken from a document.
func (p Package) Environ(env, named []string) []string {
	if !p.isStdio() {
		return env
	}
	env = slices.Clone(env)
	for _, v := range p.fixedVariables() {
		isNamed := slices.Contains(named, v.name)
		// A container gets a value through the command, unless the launch passes that variable by name.
		if IsRunnerSetting(v.name) || isNamed && lookup(env, v.name) != "" || p.Registry == OCI && !isNamed {
			continue
		}
		env = slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, v.name+"=") })
		env = append(env, v.name+"="+v.value)
	}
	return env
}

func lookup(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

var runnerSetting = pattern(`(?i)^((NPM_CONFIG|UV|PIP|PIPX|DOCKER|LD|DYLD|XDG|ASSAY|SSL_CERT)_.*|` +
	`(HTTP|HTTPS|ALL|NO)_PROXY|PATH|PATHEXT|COMSPEC|SHELL|BASH_ENV|HOME|USERPROFILE|APPDATA|LOCALAPPDATA|PROGRAMDATA|NETRC|` +
	`NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_REJECT_UNAUTHORIZED)|PYTHON(PATH|HOME)|(REQUESTS|CURL)_CA_BUNDLE)$`)

// IsRunnerSetting reports whether a variable decides which program runs, where a package comes from, or whom the
// runner trusts.
func IsRunnerSetting(name string) bool { return runnerSetting().MatchString(name) }

func runnerSettingError(name string) error {
	return fmt.Errorf("it sets the variable %.80q, which could make other code run than its package", name)
}
