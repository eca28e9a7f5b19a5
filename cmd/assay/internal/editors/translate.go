package editors

import (
	"cmp"
	"errors"
	"maps"
	"os"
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

	server  *Server
	env     map[string]string
	added   []string
	secrets []string
}

// translate returns the launch of an entry that is not guarded, for a lockfile in lockDir.
// The error says why the guard cannot stand in for it.
func (s *Server) translate(lockDir string) (*translation, error) {
	t := &translation{server: s, env: map[string]string{}}
	maps.Copy(t.env, s.envFile())
	for _, m := range s.entry.child("env").members() {
		if m.Value.Value.Kind() != 'n' {
			t.env[nameOf(m)] = textOf(m.Value.Value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.env)) {
		value, _ := s.expand(t.env[name])
		if _, err := os.Stat(value); err != nil && !steers(name) && (signs().name.MatchString(name) || tokenLike(value) || (lock.Launch{URL: value}).RefuseSecrets() != nil) {
			t.remember(value)
		}
		if !strings.HasPrefix(name, "ASSAY_") && !strings.EqualFold(name, "PATH") {
			t.Launch.Env = append(t.Launch.Env, name)
		}
	}
	var err error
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
	if err != nil {
		return nil, err
	}
	return t, cmp.Or(t.Launch.Check(), t.Launch.RefuseSecrets())
}

func (t *translation) remote() error {
	s := t.server
	switch kind := s.entry.text("type"); {
	case kind == "sse" || kind == "ws" || kind == "" && s.entry.text("httpUrl") == "" && strings.HasSuffix(s.url(), "/sse"):
		return errors.New("the guard speaks Streamable HTTP, and this server is set up for another transport; use its http address")
	case s.entry.get("headersHelper") != nil || s.entry.get("authProviderType") != nil:
		return errors.New("the editor computes its credentials, which the guard cannot do; give a header with a variable instead")
	}
	t.Launch = lock.Launch{URL: t.url(s.url())}
	for _, m := range s.entry.child("headers").members() {
		value, scheme := textOf(m.Value.Value), ""
		if first, rest, found := strings.Cut(value, " "); found && slices.Contains([]string{"bearer", "basic", "token"}, strings.ToLower(first)) {
			scheme, value = first+" ", rest
		}
		if value != "" {
			t.Launch.Headers = append(t.Launch.Headers, lock.Header{Name: nameOf(m), Value: scheme + t.hide(nameOf(m), value)})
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
	// A secret may stand once with a flag that gives it away, and earlier without.
	scout := &translation{server: s, env: map[string]string{}}
	for i, word := range words {
		scout.word(flagBefore(words, i), word)
	}
	t.secrets = append(t.secrets, scout.secrets...)
	docker := programName(words[0]) == "docker"
	for i, word := range words {
		before := flagBefore(words, i)
		if name, value, found := strings.Cut(word, "="); docker && found && (before == "-e" || before == "--env") && t.free(name, value) && !steers(name) {
			// Docker then reads the value from its environment.
			word = name
			t.add(name, value)
			t.Launch.Env = append(t.Launch.Env, name)
			if expanded, _ := s.expand(value); signs().name.MatchString(name) || tokenLike(expanded) {
				t.remember(expanded)
			}
		} else if docker && !found && (before == "-e" || before == "--env") {
			t.Launch.Env = append(t.Launch.Env, word)
		}
		// A relative path works for everybody, and without the editor.
		if rest, found := strings.CutPrefix(word, "${workspaceFolder}"); found && s.Root != "" && !docker && s.entry.text("cwd") == "" && (rest == "" || rest[0] == '/') {
			word = "." + rest
		}
		t.Launch.Command = append(t.Launch.Command, t.word(before, word))
	}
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
