package launch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

var variableName = lazy.Regexp(`^[A-Za-z_][\w.-]*$`)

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
	return slices.DeleteFunc(p.Environment(), func(in Input) bool { return !in.isUserSupplied() })
}

// undeclaredKey matches "{key}" or "Bearer {key}". Many real documents write that and forget to declare the key.
var undeclaredKey = lazy.Regexp(`^(\w+ )?\$?\{[\w-]+\}$`)

// isUserSupplied reports whether the user gives the value of a variable or a header.
func (in Input) isUserSupplied() bool {
	value, fixed := in.fixedValue()
	return !fixed || in.Secret || undeclaredKey().MatchString(value)
}

// A variable is an environment variable or a header, with the value that the document fixes.
type variable struct{ name, value string }

func (v variable) option() Option { return envOption(v.name + "=" + v.value) }

func (p Package) fixedVariables() []variable { return fixedValues(p.Environment()) }

func fixedValues(inputs []Input) (fixed []variable) {
	for _, in := range inputs {
		value, _ := in.fixedValue()
		if !in.isUserSupplied() && in.Name != "" && !strings.ContainsAny(in.Name, "=\x00") {
			fixed = append(fixed, variable{in.Name, value})
		}
	}
	return fixed
}

// Environ returns env, a list of NAME=value, with the values that the package fixes. The user's own value is kept only
// for a variable that the launch names. A runner's setting is never taken from a document.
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

// CheckRequired fails if the launch names a variable that the package requires, and env has no value for it. Such a
// server often starts with other tools, which would look like a change. One with a default may do without a value.
func (p Package) CheckRequired(env, named []string) error {
	var unset []string
	for _, in := range p.OpenVariables() {
		if in.IsRequired() && in.Default == "" && slices.Contains(named, in.Name) && lookup(env, in.Name) == "" {
			unset = append(unset, in.Name)
		}
	}
	if len(unset) > 0 {
		return fmt.Errorf("the launch needs the environment variable %s, which is not set",
			strings.Join(unset, " and "))
	}
	return nil
}

func lookup(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

var runnerSetting = lazy.Regexp(`(?i)^((NPM_CONFIG|UV|PIP|PIPX|DOCKER|LD|DYLD|XDG|ASSAY|SSL_CERT)_.*|` +
	`(HTTP|HTTPS|ALL|NO)_PROXY|PATH|PATHEXT|COMSPEC|SHELL|BASH_ENV|HOME|USERPROFILE|APPDATA|LOCALAPPDATA|` +
	`PROGRAMDATA|NETRC|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_REJECT_UNAUTHORIZED)|PYTHON(PATH|HOME)|` +
	`(REQUESTS|CURL)_CA_BUNDLE)$`)

// IsRunnerSetting reports whether a variable decides which program runs, where a package comes from, or whom the
// runner trusts.
func IsRunnerSetting(name string) bool { return runnerSetting().MatchString(name) }

func runnerSettingError(name string) error {
	return fmt.Errorf("it sets the variable %.80q, which could make other code run than its package", name)
}
