package editors

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// A translation splits an entry into a launch that a lockfile may hold, and the variables that stay in the editor's
// file. Secrets and the editor's own references become such variables, so the editor still fills them in.
type translation struct {
	launch lock.Launch
	vars   *entryVariables
	// notes has what the user should know before the entry is changed.
	notes []string
}

// translate returns the launch of an unguarded entry, for a lockfile in lockDir.
// The error says why a guard cannot replace the entry.
func (s *Server) translate(lockDir string) (*translation, error) {
	// A secret may appear first as a plain word, and later behind a flag that shows what it is.
	// The first pass therefore only collects the secrets, and the second pass reports what is wrong.
	var secrets []string
	if first, _ := s.translateWith(nil, lockDir); first != nil {
		secrets = first.vars.secrets
	}
	t, err := s.translateWith(secrets, lockDir)
	if err != nil {
		return nil, err
	}
	for _, name := range t.vars.added {
		if value := t.vars.env[name]; strings.Contains(value, "\x00") && value != s.Editor.referTo(name) {
			return nil, fmt.Errorf("%s can pass a variable to the guard only as a whole value, under its own name",
				s.Editor)
		}
	}
	t.findOptional()
	return t, cmp.Or(t.launch.Check(), t.launch.RefuseEvidentSecrets())
}

// findOptional marks the launch's placeholders that the entry allows to be empty.
func (t *translation) findOptional() {
	s, placeholders := t.vars.server, t.launch
	placeholders.Env = nil
	optional := slices.Clone(t.launch.Optional)
	for _, name := range placeholders.Variables() {
		value := t.vars.env[name]
		isOptionalHeader := func(h entryHeader) bool { return h.optional && h.value == value }
		if s.isReference(value) && mayBeEmpty(value) || slices.ContainsFunc(s.headers(), isOptionalHeader) {
			optional = append(optional, name)
		}
	}
	t.launch.Optional = slices.Compact(slices.Sorted(slices.Values(optional)))
}

func (s *Server) translateWith(secrets []string, lockDir string) (*translation, error) {
	vars, err := s.variables()
	if err != nil {
		return nil, err
	}
	vars.secrets = append(vars.secrets, secrets...)
	t := &translation{vars: vars}
	for _, name := range slices.Sorted(maps.Keys(vars.env)) {
		if !strings.HasPrefix(name, "ASSAY_") && !strings.EqualFold(name, "PATH") {
			t.launch.Env = append(t.launch.Env, name)
		}
	}
	switch command := s.words()[0]; {
	case command != "" && s.url() != "":
		err = errors.New("it has both a command and a URL; keep one of the two")
	case s.url() != "":
		err = t.remote()
	case command != "":
		err = t.local(append(s.splitCommand(command), s.words()[1:]...), lockDir)
	default:
		err = errors.New("it has neither a command nor a URL")
	}
	return t, err
}

func (t *translation) remote() error {
	s := t.vars.server
	looksLikeSSE := !strings.HasPrefix(s.urlMember(), "http") && strings.HasSuffix(s.url(), "/sse")
	switch kind := s.entry.text("type"); {
	case kind == "sse" || kind == "ws" ||
		kind == "" && s.Editor.profile().untypedIsSSE ||
		(kind == "" || kind == "remote") && looksLikeSSE:
		return errors.New("the guard speaks Streamable HTTP, and this server is set up for another transport; " +
			"use its http address")
	case s.entry.get("headersHelper") != nil || s.entry.get("authProviderType") != nil ||
		s.entry.get("http_headers_helper") != nil:
		return errors.New("the editor computes its credentials, which the guard cannot do; " +
			"give a header with a variable instead")
	}
	clean := &sanitizer{vars: t.vars}
	t.launch = lock.Launch{URL: clean.url(clean.mark(s.withListedReferences(s.url())), false)}
	for _, h := range s.headers() {
		if h.value != headerScheme().FindString(h.value) {
			header := lock.Header{Name: h.name, Value: clean.headerValue(h.name, clean.mark(h.value))}
			t.launch.Headers = append(t.launch.Headers, header)
		}
	}
	return clean.err
}

var commandWord = lazy.Regexp(`(?:"[^"]*"|'[^']*'|\S)+`)
var quotedPart = lazy.Regexp(`"([^"]*)"|'([^']*)'`)

// splitCommand splits a program and its arguments that are written as one string. It leaves alone a path with spaces,
// and a command line that only a shell could run.
func (s *Server) splitCommand(command string) []string {
	words := commandWord().FindAllString(command, -1)
	isFile := func(spelled string) bool {
		path, _ := s.expand(spelled)
		if dir, _ := s.dir(); !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		info, err := os.Stat(path)
		return err == nil && !info.IsDir()
	}
	if len(words) < 2 || isFile(command) || strings.ContainsAny(quotedPart().ReplaceAllString(command, ""), ";&|<>") {
		return []string{command}
	}
	_, isRunner := runnerOf(words[0])
	if strings.ContainsAny(words[0], `/\`) && !isRunner && !isFile(words[0]) && !quotedWord().MatchString(words[0]) &&
		!strings.HasPrefix(words[1], "-") {
		return []string{command}
	}
	for i, word := range words {
		words[i] = quotedPart().ReplaceAllString(word, "$1$2")
	}
	return words
}

func (t *translation) local(words []string, lockDir string) error {
	s := t.vars.server
	if len(words) > 2 && launch.ProgramName(words[0]) == "cmd" && strings.EqualFold(words[1], "/c") &&
		launch.ProgramName(words[2]) == "npx" {
		words = words[2:]
	}
	if launch.ProgramName(words[0]) == program && slices.Contains(words, "guard") {
		return errors.New(`it seems to run a guard, but the command must be exactly "assay guard NAME", with no path`)
	}
	docker := launch.ProgramName(words[0]) == "docker"
	clean := &sanitizer{vars: t.vars}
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
		marked[i] = clean.mark(word)
	}
	clean.passed = t.launch.Env
	t.launch.Command = clean.command(marked)
	t.launch.Env = slices.Compact(slices.Sorted(slices.Values(t.launch.Env)))
	if s.entry.text("sandboxEnabled") == "true" {
		t.notes = append(t.notes, "the guard runs inside the sandbox too: "+
			"let it write to ASSAY_HOME and reach the registry")
	}
	dir, err := s.dir()
	if dir == "" || err != nil {
		return cmp.Or(err, clean.err)
	}
	if dir, err = filepath.Rel(lockDir, dir); dir != "." {
		t.launch.Dir = filepath.ToSlash(dir)
	}
	return cmp.Or(err, clean.err)
}

// containerVariable returns the word that follows docker's -e. If it can, it moves the value into the entry's env,
// where docker reads it.
func (t *translation) containerVariable(word string) string {
	name, value, assigned := strings.Cut(word, "=")
	if !validVariable().MatchString(name) || assigned && (!t.vars.canSet(name, value) || isReservedVariable(name)) {
		return word
	}
	if assigned {
		t.vars.add(name, value)
		expanded, _ := t.vars.valueOf(name)
		t.vars.recordSecretsIn(name, expanded)
	}
	t.launch.Env = append(t.launch.Env, name)
	return name
}

// dir returns the folder in which the editor starts the command, or "" if that varies.
func (s *Server) dir() (string, error) {
	base := s.project()
	cwd, missing := s.expand(s.entry.text("cwd"))
	switch {
	case missing != "" || cwd != "" && base == "" && !filepath.IsAbs(cwd):
		return "", errors.New("its cwd differs from one project to the next, and a pin has one folder; " +
			"move the entry to the project's file")
	case filepath.IsAbs(cwd):
		return filepath.Clean(cwd), nil
	}
	return filepath.Join(base, cwd), nil
}
