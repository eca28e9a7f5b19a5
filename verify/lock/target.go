package lock

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/capture"
)

// baseVariables keep real servers working, and hold no credential of their own.
var baseVariables = strings.Fields(`
	PATH HOME USER LOGNAME SHELL TERM TZ TMPDIR TMP TEMP LANG LANGUAGE DISPLAY WAYLAND_DISPLAY
	XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
	SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
	NPM_CONFIG_REGISTRY NPM_CONFIG_CACHE NPM_CONFIG_OFFLINE
	DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY
	SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES
	PROGRAMFILES(X86) USERPROFILE USERNAME HOMEDRIVE HOMEPATH PROCESSOR_ARCHITECTURE`)

// Target fills the placeholders from this process's environment. A command runs relative to dir,
// and gets only the base and the variables that the launch names.
func (l Launch) Target(dir string) (capture.Target, error) {
	var missing string
	expand := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(match string) string {
			name := match[2 : len(match)-1]
			value := os.Getenv(name)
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
	t.Env = environment(func(name string) bool {
		return l.passes(runtime.GOOS, name) || strings.HasPrefix(name, "LC_") || slices.Contains(baseVariables, strings.ToUpper(name))
	})
	return t, nil
}

// passes reports whether the launch names a variable. Windows has one variable for all spellings.
func (l Launch) passes(goos, name string) bool {
	return slices.ContainsFunc(l.Env, func(named string) bool { return named == name || goos == "windows" && strings.EqualFold(named, name) })
}

// Inherited returns this process's environment without Assay's own secrets,
// for a command that the user has just typed.
func Inherited() []string {
	return environment(func(name string) bool { return !ownSecret(name) })
}

// environment never returns nil, which would mean "inherit everything".
func environment(keep func(name string) bool) []string {
	env := []string{}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); keep(name) {
			env = append(env, pair)
		}
	}
	return env
}
