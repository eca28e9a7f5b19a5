package editors

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/lock"
)

// A translation splits an entry into a launch that a lockfile may hold, and the variables that stay
// in the editor's file. Secrets and the editor's own references become such variables, so the
// editor goes on filling them in.
type translation struct {
	Launch lock.Launch
	// Notes says what the person should know before the entry is changed.
	Notes []string

	server *Server
	// env has the variables as the entry spells them, and added names those that the entry does not have yet.
	env   map[string]string
	added []string
	// literal names the variables from the envFile, in which the editor fills in nothing.
	literal map[string]bool
	// secrets are the values that must not appear in a pin or a manifest.
	secrets []string
	// marked has the references that the marks stand for.
	marked []string
	// err is set if a part of the entry can be neither kept nor hidden.
	err error
}

// newTranslation starts with the entry's variables: its envFile, and over that its env.
// The translation can be used even with an error, which is about the envFile.
func (s *Server) newTranslation() (*translation, error) {
	t := &translation{server: s, env: map[string]string{}, literal: map[string]bool{}}
	fromFile, err := s.envFile()
	for name, value := range fromFile {
		if patterns().name.MatchString(name) {
			t.env[name], t.literal[name] = value, true
		}
	}
	for _, m := range s.entry.child("env").members() {
		if m.Value.Value.Kind() != 'n' {
			t.env[nameOf(m)], t.literal[nameOf(m)] = textOf(m.Value.Value), false
		}
	}
	for name := range t.env {
		if value, _ := t.valueOf(name); !steers(name) {
			t.rememberVariable(name, value)
		}
	}
	return t, err
}

// translate returns the launch of an entry that is not guarded, for a lockfile in lockDir.
// The error says why the guard cannot stand in for it.
func (s *Server) translate(lockDir string) (*translation, error) {
	// A secret may stand once without a sign of what it is, and later with one. So a first pass collects them.
	first, err := s.translateKnowing(nil, lockDir)
	if err != nil {
		return nil, err
	}
	t, err := s.translateKnowing(first.secrets, lockDir)
	if err != nil {
		return nil, err
	}
	return t, cmp.Or(t.err, t.Launch.Check(), t.Launch.RefuseSecrets())
}

func (s *Server) translateKnowing(secrets []string, lockDir string) (*translation, error) {
	t, err := s.newTranslation()
	if err != nil {
		return nil, err
	}
	t.secrets = append(t.secrets, secrets...)
	for _, name := range slices.Sorted(maps.Keys(t.env)) {
		if !strings.HasPrefix(name, "ASSAY_") && !strings.EqualFold(name, "PATH") {
			t.Launch.Env = append(t.Launch.Env, name)
		}
	}
	switch command := s.entry.text("command"); {
	case command != "" && s.url() != "":
		err = errors.New("it has both a command and a URL; keep one of the two")
	case s.url() != "":
		err = t.remote()
	case command != "":
		err = t.local(append([]string{command}, s.entry.list("args")...), lockDir)
	default:
		err = errors.New("it has neither a command nor a URL")
	}
	return t, err
}

func (t *translation) remote() error {
	s := t.server
	switch kind := s.entry.text("type"); {
	case kind == "sse" || kind == "ws" || kind == "" && s.entry.text("httpUrl") == "" && strings.HasSuffix(s.url(), "/sse"):
		return errors.New("the guard speaks Streamable HTTP, and this server is set up for another transport; use its http address")
	case s.entry.get("headersHelper") != nil || s.entry.get("authProviderType") != nil:
		return errors.New("the editor computes its credentials, which the guard cannot do; give a header with a variable instead")
	}
	t.Launch = lock.Launch{URL: t.url(t.mark(s.url()), false)}
	for _, m := range s.entry.child("headers").members() {
		value, scheme := textOf(m.Value.Value), ""
		if first, rest, found := strings.Cut(value, " "); found && headerScheme().MatchString(value) {
			scheme, value = first+" ", rest
		}
		if value != "" {
			header := lock.Header{Name: nameOf(m), Value: scheme + t.hide(nameOf(m), t.mark(value))}
			t.Launch.Headers = append(t.Launch.Headers, header)
		}
	}
	return nil
}

func (t *translation) local(words []string, lockDir string) error {
	s := t.server
	if len(words) > 2 && programName(words[0]) == "cmd" && strings.EqualFold(words[1], "/c") && programName(words[2]) == "npx" {
		words = words[2:]
	}
	if programName(words[0]) == program && slices.Contains(words, "guard") {
		return errors.New(`it is not quite the guard's command, which is "assay guard NAME" with no path`)
	}
	docker := programName(words[0]) == "docker"
	marked := make([]string, len(words))
	for i, word := range words {
		if docker && i > 0 && (words[i-1] == "-e" || words[i-1] == "--env") {
			word = t.containerVariable(word)
		}
		// A relative path works for everybody, and without the editor.
		rest, found := strings.CutPrefix(word, "${workspaceFolder}")
		if found && s.Root != "" && !docker && s.entry.text("cwd") == "" && (rest == "" || rest[0] == '/') {
			word = "." + rest
		}
		// VS Code fills in a tilde in an argument, but not in a variable.
		if rest, found := strings.CutPrefix(word, "~/"); found && s.Editor == VSCode {
			word = "${userHome}/" + rest
		}
		marked[i] = t.mark(word)
	}
	t.Launch.Command = t.command(marked)
	t.Launch.Env = slices.Compact(slices.Sorted(slices.Values(t.Launch.Env)))
	if s.entry.text("sandboxEnabled") == "true" {
		t.Notes = append(t.Notes, "the guard runs inside the sandbox too: let it write to ASSAY_HOME and reach the registry")
	}
	dir, err := s.dir()
	if dir == "" || err != nil {
		return err
	}
	if dir, err = filepath.Rel(lockDir, dir); dir != "." {
		t.Launch.Dir = filepath.ToSlash(dir)
	}
	return err
}

// containerVariable returns the word to stand after docker's -e. Where it can, it moves the value to
// the entry's env, from where docker reads it.
func (t *translation) containerVariable(word string) string {
	name, value, assigned := strings.Cut(word, "=")
	if !patterns().name.MatchString(name) || assigned && (!t.free(name, value) || steers(name)) {
		return word
	}
	if assigned {
		t.add(name, value)
		expanded, _ := t.valueOf(name)
		t.rememberVariable(name, expanded)
	}
	t.Launch.Env = append(t.Launch.Env, name)
	return name
}

// dir returns the folder in which the editor starts the command, or "" if that varies.
func (s *Server) dir() (string, error) {
	base := s.Root
	if len(s.group) > 0 && s.group[0] == "projects" {
		base = s.group[1]
	}
	cwd, missing := s.expand(s.entry.text("cwd"))
	switch {
	case missing != "" || cwd != "" && base == "" && !filepath.IsAbs(cwd):
		return "", errors.New("its cwd differs from one project to the next, and a pin has one folder; move the entry to the project's file")
	case filepath.IsAbs(cwd):
		return filepath.Clean(cwd), nil
	}
	return filepath.Join(base, cwd), nil
}
