package editors

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Setup has what a guard needs to know when an editor starts it with next to no environment.
type Setup struct {
	// Lockfile holds the pin.
	Lockfile string
	// Settings are ASSAY_* variables. They are personal, so only a user's file gets them.
	Settings map[string]string
}

// guard turns the entry into the guard's command, and returns the names of the variables that it gained.
// t is the entry's translation, or nil if it is guarded already.
func (s *Server) guard(name manifest.Name, t *translation, setup Setup) (gained []string, err error) {
	argv, err := Argv(name)
	if err != nil {
		return nil, err
	}
	e := s.entry
	if !s.hasArgv(name) {
		at := max(e.index("url"), e.index("httpUrl"))
		if at < 0 {
			at = len(e.Members)
		}
		e.setAt(at, "command", hujson.String(argv[0]))
		e.setAt(e.index("command")+1, "args", stringList(argv[1:]))
	}
	if kind := e.text("type"); kind != "" && kind != "local" {
		e.set("type", hujson.String("stdio"))
	}
	values := s.startingVariables(setup)
	if t != nil {
		for member := range strings.FieldsSeq("url httpUrl headers oauth auth cwd") {
			e.remove(member)
		}
		for _, variable := range t.vars.added {
			if _, set := values[variable]; !set && slices.Contains(t.launch.Variables(), variable) {
				values[variable] = t.vars.env[variable]
			}
		}
	}
	for _, variable := range slices.Sorted(maps.Keys(values)) {
		if e.child("env").text(variable) != values[variable] {
			e.make("env").set(variable, hujson.String(values[variable]))
			gained = append(gained, variable)
		}
	}
	s.Guards = manifest.Ref{Name: name}
	return gained, nil
}

func (s *Server) startingVariables(setup Setup) map[string]string {
	values := map[string]string{}
	if s.Root == "" {
		maps.Copy(values, setup.Settings)
		name := s.pathName()
		values[name] = searchPath(s.entry.child("env").text(name))
		return values
	}
	// Cursor does not promise to start a server in the project's folder.
	if relative, err := filepath.Rel(s.Root, setup.Lockfile); err == nil && s.Editor == Cursor {
		values["ASSAY_LOCK"] = "${workspaceFolder}/" + filepath.ToSlash(relative)
	}
	return values
}

// pathName returns PATH as the entry spells it, since Windows ignores the case.
func (s *Server) pathName() string {
	for _, m := range s.entry.child("env").members() {
		if os.PathListSeparator == ';' && strings.EqualFold(nameOf(m), "PATH") {
			return nameOf(m)
		}
	}
	return "PATH"
}

// steering returns an error if a repository's entry sets a variable by which it could get round the guard.
func (s *Server) steering(lockfile string) error {
	if s.Root == "" {
		return nil
	}
	const reason = "which decides what runs or what the guard trusts; a repository's file must leave that to each user"
	for _, m := range s.entry.child("env").members() {
		name, value := nameOf(m), textOf(m.Value.Value)
		isOwnLockfile := name == "ASSAY_LOCK" && value != "" && value == s.startingVariables(Setup{Lockfile: lockfile})[name]
		if strings.ContainsAny(name, "=\x00") {
			return errNameHidesVariable
		}
		if steers(name) && !isOwnLockfile && !s.passesOn(name, value) {
			return fmt.Errorf("it sets %.80s, %s", name, reason)
		}
	}
	values, err := s.envFile()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if steers(name) {
			return fmt.Errorf("it sets %.80s in its envFile, %s", name, reason)
		}
	}
	return err
}

// errNameHidesVariable is about a name such as "PATH=bin:", which a process reads as PATH.
var errNameHidesVariable = errors.New(`a name in its env has "=" or a null character, and so could set another variable`)

// ErrTaken is wrapped by the error of [Plan.Install] for a key that another server has.
var ErrTaken = errors.New("has another server under that name")

// add returns the entry that guards a pin, and makes it if there is none. The editor is told to pass
// on the needed variables; unset names those that it cannot pass on.
func (f *File) add(key string, name manifest.Name, needed []string) (s *Server, unset []string, err error) {
	group := []string{"mcpServers"}
	if f.Editor == VSCode {
		group = []string{"servers"}
	}
	for _, old := range f.Servers {
		if len(old.group) == 0 && f.root.get(group[0]) == nil {
			group = nil
			break
		}
	}
	for _, old := range f.Servers {
		if !slices.Equal(old.group, group) {
			continue
		}
		if old.Guards.Name.Lower() == name.Lower() {
			return old, nil, nil
		}
		if old.Key == key {
			err = fmt.Errorf("%s %w, %q, in line %d", f.Place, ErrTaken, key, old.Line)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	servers := f.root
	if group != nil {
		servers = servers.make(group[0])
	}
	s = &Server{Place: f.Place, Key: key, group: group, entry: servers.make(key)}
	if f.Editor == VSCode || f.Editor == ClaudeCode || f.Editor == Copilot || f.Editor == Cursor {
		s.entry.set("type", hujson.String("stdio"))
	}
	s.entry.set("command", hujson.String(program))
	s.entry.set("args", stringList(nil))
	if f.Editor == Copilot {
		s.entry.set("tools", stringList([]string{"*"}))
	}
	for _, variable := range needed {
		if spelled := f.Editor.referTo(variable); steers(variable) {
			continue
		} else if spelled == "" {
			unset = append(unset, variable)
		} else {
			s.entry.make("env").set(variable, hujson.String(spelled))
		}
	}
	return s, unset, nil
}

// keyFor returns the name under which an editor shows a server, in the characters that all of them take.
func keyFor(name manifest.Name) string {
	_, product, _ := strings.Cut(string(name), "/")
	return slug(product)
}

func slug(text string) string {
	text = strings.Trim(patterns().notName.ReplaceAllString(text, "-"), "-")
	if text == "" {
		return "server"
	}
	return text[:min(len(text), 64)]
}

// localName returns the name for an unsigned pin of the entry that none of the pins has.
func (s *Server) localName(pins []lock.Pin) manifest.Name {
	name := manifest.Name("local/" + slug(s.Key))
	for n := 2; ; n++ {
		if _, taken := lock.Lookup(pins, name); !taken {
			return name
		}
		name = manifest.Name(fmt.Sprintf("local/%s-%d", slug(s.Key), n))
	}
}
