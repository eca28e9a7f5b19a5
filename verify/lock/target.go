package lock

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/launch"
)

// baseVariables keep real servers working, and hold no credential of their own.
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

// indexSettings say where packages come from. Without them, a private package's name would be asked of the public
// index. Their URLs may hold passwords, which only a command that starts one of the programs gets.
var indexSettings = []struct {
	name     *regexp.Regexp
	programs []string
}{
	{regexp.MustCompile(`(?i)^NPM_CONFIG_(@[^:]+:)?REGISTRY$`), []string{"npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx"}},
	{
		regexp.MustCompile(`(?i)^UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|PYTHON_INSTALL_MIRROR)$`),
		[]string{"uvx", "uv"},
	},
	{regexp.MustCompile(`(?i)^PIP_(INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS)$`), []string{"pipx", "pip", "pip3"}},
}

var urlCredentials = regexp.MustCompile(`://[^/\s]*@`)

// Target is [Launch.TargetIn] this process's environment.
func (l Launch) Target(dir string) (capture.Target, error) { return l.TargetIn(Environment{}, dir) }

// TargetIn fills the placeholders from env. A command runs relative to dir, and gets only the base
// and the variables that the launch names.
func (l Launch) TargetIn(env Environment, dir string) (capture.Target, error) {
	var missing string
	expand := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(match string) string {
			name := match[2 : len(match)-1]
			value := env.Get(name)
			if value == "" {
				missing = name
			}
			return value
		})
	}
	t := capture.Target{Label: Launch{Command: l.Command, URL: l.URL}.String(), URL: expand(l.URL), Header: http.Header{}}
	for _, h := range l.Headers {
		t.Header.Add(h.Name, expand(h.Value))
	}
	for _, word := range l.Command {
		t.Command = append(t.Command, expand(word))
	}
	if missing != "" {
		return capture.Target{}, fmt.Errorf("the launch needs the environment variable %s, which is not set", missing)
	}
	t.Dir = filepath.Join(dir, filepath.FromSlash(l.Dir))
	t.Env = env.filter(func(name string) bool {
		return l.passes(runtime.GOOS, name) || strings.HasPrefix(name, "LC_") || slices.Contains(baseVariables, strings.ToUpper(name))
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
				pair = urlCredentials.ReplaceAllString(pair, "://")
			}
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

// passes reports whether the launch names a variable. Windows has one variable for all spellings.
func (l Launch) passes(goos, name string) bool {
	return slices.ContainsFunc(l.Env, func(named string) bool { return named == name || goos == "windows" && strings.EqualFold(named, name) })
}

// Inherited returns this process's environment without Assay's own secrets,
// for a command that the user has just typed.
func Inherited() []string {
	return Environment{}.filter(func(name string) bool { return !ownSecret(name) })
}
