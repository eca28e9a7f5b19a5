package editors

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
)

// A Setup has what a guard needs when an editor starts it with an almost empty environment.
type Setup struct {
	// Lockfile holds the pin.
	Lockfile string
	// Settings are ASSAY_* variables. They are personal, so only a user's file gets them.
	Settings map[string]string
}

// addGuard changes the entry to run the guard, and returns the names of the variables that it added. t is the entry's
// translation, or nil if the entry is guarded already.
func (s *Server) addGuard(name manifest.Name, t *translation, setup Setup) (gained []string, err error) {
	argv, err := Argv(name)
	if err != nil {
		return nil, err
	}
	e := s.entry
	if !s.hasArgv(name) {
		s.setWords(argv)
	}
	if kind := e.text("type"); kind != "" && kind != "local" {
		e.set("type", hujson.String(cmp.Or(s.Editor.profile().localType, "stdio")))
	}
	values := s.guardVariables(setup)
	if t != nil {
		inPin := strings.Join([]string{"cwd", s.shape.urls, s.shape.headers, s.shape.remoteOnly}, " ")
		for member := range strings.FieldsSeq(inPin) {
			e.remove(member)
		}
		for _, variable := range t.vars.added {
			if _, set := values[variable]; !set && slices.Contains(t.launch.Variables(), variable) {
				values[variable] = t.vars.env[variable]
			}
		}
	}
	for _, variable := range slices.Sorted(maps.Keys(values)) {
		if s.setVariable(variable, values[variable]) {
			gained = append(gained, variable)
		}
	}
	s.Guards = manifest.Ref{Name: name}
	return gained, nil
}

func (s *Server) guardVariables(setup Setup) map[string]string {
	values := map[string]string{}
	if s.Root == "" {
		maps.Copy(values, setup.Settings)
		name := s.pathName()
		values[name] = searchPath(s.env().text(name))
		return values
	}
	// Codex passes on only the variables that an entry names.
	if s.Editor == Codex {
		for name := range strings.FieldsSeq("ASSAY_HOME ASSAY_REGISTRY ASSAY_TOKEN XDG_CONFIG_HOME") {
			values[name] = s.Editor.referTo(name)
		}
	}
	// Cursor does not promise to start a server in the project's folder.
	if relative, err := filepath.Rel(s.Root, setup.Lockfile); err == nil && s.Editor == Cursor {
		values["ASSAY_LOCK"] = "${workspaceFolder}/" + filepath.ToSlash(relative)
	}
	return values
}

// pathName returns PATH as the entry spells it, since Windows ignores the case.
func (s *Server) pathName() string {
	for _, m := range s.env().members() {
		if os.PathListSeparator == ';' && strings.EqualFold(nameOf(m), "PATH") {
			return nameOf(m)
		}
	}
	return "PATH"
}

// refuseReservedVariables returns an error if a repository's entry sets a reserved variable, which could bypass the
// guard.
func (s *Server) refuseReservedVariables(lockfile string) error {
	if s.Root == "" {
		return nil
	}
	const reason = "which decides what runs or what the guard trusts; a repository's file must leave that to each user"
	for _, m := range s.env().members() {
		name, value := nameOf(m), textOf(m.Value.Value)
		isOwnLockfile := name == "ASSAY_LOCK" && value != "" &&
			value == s.guardVariables(Setup{Lockfile: lockfile})[name]
		if strings.ContainsAny(name, "=\x00") {
			return errNameHidesVariable
		}
		if isReservedVariable(name) && !isOwnLockfile && !s.passesOn(name, value) {
			return fmt.Errorf("it sets %.80s, %s", name, reason)
		}
	}
	values, err := s.envFile()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if isReservedVariable(name) {
			return fmt.Errorf("it sets %.80s in its envFile, %s", name, reason)
		}
	}
	return err
}

// errNameHidesVariable is about a name such as "PATH=bin:", which a process reads as PATH.
var errNameHidesVariable = errors.New(`a name in its env has "=" or a null character, ` +
	`and so could set another variable`)

// ErrTaken is wrapped by the error of [Plan.Install] for a key that another server has.
var ErrTaken = errors.New("has another server under that name")

// add returns the entry that guards a pin, and creates it if there is none. A new entry tells the editor to pass on
// the needed variables. unset names those that the editor cannot pass on.
func (f *File) add(key string, name manifest.Name, needed []string) (s *Server, unset []string, err error) {
	c := f.Editor.profile()
	group := []string{cmp.Or(c.group, "mcpServers")}
	if f.Editor == Gemini && f.document != nil && f.root.get(group[0]) == nil {
		group = []string{"mcp_servers"}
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
		servers = servers.ensureChild(group[0])
	}
	if servers.get(key) != nil {
		return nil, nil, fmt.Errorf("%s %w, %q", f.Place, ErrTaken, key)
	}
	s = f.newServer(group, key, servers.ensureChild(key))
	if f.Editor == Goose {
		s.entry.set("enabled", hujson.Bool(true))
		s.entry.set("name", hujson.String(key))
	}
	if c.localType != "" {
		s.entry.set("type", hujson.String(c.localType))
	}
	s.setWords([]string{program})
	if f.Editor == Copilot {
		s.entry.set("tools", stringList([]string{"*"}))
	}
	for _, variable := range needed {
		if isReservedVariable(variable) {
			continue
		}
		if spelled := f.Editor.referTo(variable); spelled == "" {
			unset = append(unset, variable)
		} else {
			s.setVariable(variable, spelled)
		}
	}
	return s, unset, nil
}

// keyFor returns the name under which an editor shows a server. It has only characters that all editors accept.
func keyFor(name manifest.Name) string {
	_, product, _ := strings.Cut(string(name), "/")
	return slug(product)
}

func slug(text string) string {
	text = strings.Trim(notAlphanumeric().ReplaceAllString(text, "-"), "-")
	if text == "" {
		return "server"
	}
	return text[:min(len(text), 64)]
}

// searchPath returns old, followed by the folders of this process's PATH that it lacks. If none of those holds this
// program, the program's own folder is added. Relative folders are left out, because a project could put its own
// program there.
func searchPath(old string) string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	if _, err := exec.LookPath(program); err != nil {
		if self, err := os.Executable(); err == nil {
			dirs = append(dirs, filepath.Dir(self))
		}
	}
	return appendFolders(old, dirs)
}

func appendFolders(path string, dirs []string) string {
	all := filepath.SplitList(path)
	for _, dir := range dirs {
		if info, err := os.Stat(dir); err == nil && info.IsDir() && filepath.IsAbs(dir) && !slices.Contains(all, dir) {
			all = append(all, dir)
		}
	}
	return strings.Join(all, string(os.PathListSeparator))
}

func pathFile(home string) string { return filepath.Join(home, "search-path") }

// RememberPath saves the terminal's PATH in ASSAY_HOME. It is for entries in a repository, which must not set PATH.
func RememberPath(home string) error {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(pathFile(home), []byte(searchPath("")+"\n"), 0o600)
}

// WithRememberedPath returns a Verifier whose launches also search the remembered folders, after their own PATH.
func WithRememberedPath(v *verify.Verifier) *verify.Verifier {
	data, err := readBytes(pathFile(v.Home()))
	if err != nil {
		return v
	}
	path := appendFolders(v.Env().Get("PATH"), filepath.SplitList(strings.TrimSpace(string(data))))
	return v.WithVariables(map[string]string{"PATH": path})
}
