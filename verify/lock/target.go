package lock

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/secret"
)

// An Environment has the variables from which a launch is filled. The zero value is this process's environment.
type Environment struct {
	// overrides are NAME=value pairs that take precedence over this process's variables. The last one wins.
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
		if other, value, _ := strings.Cut(pair, "="); sameVariable(runtime.GOOS, name, other) {
			return value
		}
	}
	return os.Getenv(name)
}

// filter returns each variable whose name keep accepts, once, as NAME=value. It never returns nil, which os/exec
// would read as "inherit everything".
func (e Environment) filter(keep func(name string) bool) []string {
	pairs := os.Environ()
	for _, override := range e.overrides {
		name, _, _ := strings.Cut(override, "=")
		pairs = slices.DeleteFunc(pairs, func(pair string) bool {
			other, _, _ := strings.Cut(pair, "=")
			return sameVariable(runtime.GOOS, name, other)
		})
		pairs = append(pairs, override)
	}
	kept := []string{}
	for _, pair := range pairs {
		if name, _, _ := strings.Cut(pair, "="); keep(name) {
			kept = append(kept, pair)
		}
	}
	return kept
}

// Passable returns, sorted, the names of all variables that a launch may pass to its server, except Assay's own.
func (e Environment) Passable() (names []string) {
	for _, pair := range e.filter(variableName.MatchString) {
		if name, _, _ := strings.Cut(pair, "="); !strings.HasPrefix(strings.ToUpper(name), "ASSAY_") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// sameVariable compares two names. Windows ignores their case.
func sameVariable(goos, a, b string) bool {
	return a == b || goos == "windows" && strings.EqualFold(a, b)
}

// baseVariables are the variables that every server gets. Real servers need them, and they hold no credential.
var baseVariables = strings.Fields(`
	PATH HOME USER LOGNAME SHELL TERM TZ TMPDIR TMP TEMP LANG LANGUAGE DISPLAY WAYLAND_DISPLAY
	XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
	SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
	NPM_CONFIG_CACHE NPM_CONFIG_OFFLINE NPM_CONFIG_PREFER_OFFLINE NPM_CONFIG_USERCONFIG NPM_CONFIG_GLOBALCONFIG
	NPM_CONFIG_CAFILE NPM_CONFIG_IGNORE_SCRIPTS NPM_CONFIG_BEFORE
	UV_CONFIG_FILE UV_NO_CONFIG UV_INDEX_STRATEGY UV_KEYRING_PROVIDER UV_NATIVE_TLS UV_SYSTEM_CERTS UV_INSECURE_HOST
	UV_OFFLINE UV_CACHE_DIR UV_TOOL_DIR UV_EXCLUDE_NEWER UV_CONSTRAINT UV_PYTHON_DOWNLOADS UV_PYTHON_INSTALL_DIR
	PIP_CONFIG_FILE PIP_NO_INDEX PIP_CERT NETRC XDG_CONFIG_DIRS
	DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY
	SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES
	PROGRAMFILES(X86) USERPROFILE USERNAME HOMEDRIVE HOMEPATH PROCESSOR_ARCHITECTURE`)

// indexSettings say where packages come from. Without them, a private package's name would be looked up in the public
// index. Their URLs may hold passwords, which a command gets only if it starts one of the programs.
var indexSettings = []struct {
	name     *regexp.Regexp
	programs []string
}{
	{regexp.MustCompile(`(?i)^NPM_CONFIG_(@[^:]+:)?REGISTRY$`), strings.Fields("npx npm pnpm pnpx yarn bun bunx")},
	{
		regexp.MustCompile(`(?i)^UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|PYTHON_INSTALL_MIRROR)$`),
		[]string{"uvx", "uv"},
	},
	{regexp.MustCompile(`(?i)^PIP_(INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS)$`), []string{"pipx", "pip", "pip3"}},
}

var (
	urlLogin = regexp.MustCompile(`://[^/\s]*@`)
	// urlUntilAt matches a URL up to its last "@", which may end a login or stand in the path.
	urlUntilAt = regexp.MustCompile(`://\S*@`)
)

// withoutLogins removes the user and the password from each URL in text, also a password that has "/" in it.
func withoutLogins(text string) string {
	return urlUntilAt.ReplaceAllStringFunc(text, func(start string) string {
		start = urlLogin.ReplaceAllString(start, "://")
		if len(secret.URLPasswords("https"+start)) > 0 {
			return "://"
		}
		return start
	})
}

// TargetIn fills in the placeholders from env. A command runs relative to dir. It gets only the variables that every
// program needs, and those that the launch names.
func (l Launch) TargetIn(env Environment, dir string) (capture.Target, error) {
	var missing string
	expand := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(match string) string {
			name := match[2 : len(match)-1]
			value := env.Get(name)
			if value == "" && !slices.Contains(l.Optional, name) {
				missing = name
			}
			return value
		})
	}
	label := Launch{Command: l.Command, URL: l.URL}.String()
	t := capture.Target{Label: label, URL: expand(l.URL), Header: http.Header{}}
	for _, h := range l.Headers {
		if expand(placeholder.FindString(h.Value)) != "" || !placeholder.MatchString(h.Value) {
			t.Header.Add(h.Name, expand(h.Value))
		}
	}
	for _, word := range l.Command {
		t.Command = append(t.Command, expand(word))
	}
	if missing != "" {
		return capture.Target{}, fmt.Errorf("the launch needs the environment variable %s, which is not set", missing)
	}
	t.Dir = filepath.Join(dir, filepath.FromSlash(l.Dir))
	t.Env = env.filter(func(name string) bool {
		isBase := strings.HasPrefix(name, "LC_") || slices.Contains(baseVariables, strings.ToUpper(name))
		return isBase || l.passes(runtime.GOOS, name)
	})
	t.Env = append(t.Env, l.indexEnvironment(env)...)
	return t, nil
}

// indexEnvironment returns the index settings, except those that the launch names and so gets whole.
func (l Launch) indexEnvironment(env Environment) (pairs []string) {
	for _, s := range indexSettings {
		isUnnamed := func(name string) bool { return s.name.MatchString(name) && !l.passes(runtime.GOOS, name) }
		for _, pair := range env.filter(isUnnamed) {
			if !launch.Uses(l.Command, s.programs...) {
				pair = withoutLogins(pair)
			}
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

// passes reports whether the launch names a variable.
func (l Launch) passes(goos, name string) bool {
	return slices.ContainsFunc(l.Env, func(named string) bool { return sameVariable(goos, named, name) })
}

// Inherited returns all variables except Assay's own secrets, for a command that the user has just typed.
func (e Environment) Inherited() []string {
	return e.filter(func(name string) bool { return !isAssaySecret(name) })
}
