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
	"github.com/assay-mcp/assay/verify/lock"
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
	values := s.guardVariables(setup)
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
			e.ensureChild("env").set(variable, hujson.String(values[variable]))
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

// refuseReservedVariables returns an error if a repository's entry sets a reserved variable, which could bypass the
// guard.
func (s *Server) refuseReservedVariables(lockfile string) error {
	if s.Root == "" {
		return nil
	}
	const reason = "which decides what runs or what the guard trusts; a repository's file must leave that to each user"
	for _, m := range s.entry.child("env").members() {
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
		servers = servers.ensureChild(group[0])
	}
	s = &Server{Place: f.Place, Key: key, group: group, entry: servers.ensureChild(key)}
	if f.Editor == VSCode || f.Editor == ClaudeCode || f.Editor == Copilot || f.Editor == Cursor {
		s.entry.set("type", hujson.String("stdio"))
	}
	s.entry.set("command", hujson.String(program))
	s.entry.set("args", stringList(nil))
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
			s.entry.ensureChild("env").set(variable, hujson.String(spelled))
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

// localName returns an unused name for an unsigned pin of the entry.
func (s *Server) localName(pins []lock.Pin) manifest.Name {
	name := manifest.Name("local/" + slug(s.Key))
	for n := 2; ; n++ {
		if _, taken := lock.Lookup(pins, name); !taken {
			return name
		}
		name = manifest.Name(fmt.Sprintf("local/%s-%d", slug(s.Key), n))
	}
}

// Allowlist returns managed settings that let an editor run only the guards of these servers. If path names a file,
// its other settings and its comments are kept.
func Allowlist(e Editor, names []manifest.Name, path string) (_ *File, err error) {
	f, _ := parse(Place{Editor: e}, nil)
	if path != "" {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		if f, err = ReadOrNew(Place{Path: path, Editor: e}); err != nil {
			return nil, err
		}
	}
	indent, _ := f.root.layout()
	list := &hujson.Array{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		argv, err := Argv(name)
		if err != nil {
			return nil, err
		}
		entry := object{Object: &hujson.Object{}, inline: true}
		entry.set("serverCommand", stringList(argv))
		newLine := hujson.Extra(f.root.eol + indent + f.root.unit)
		list.Elements = append(list.Elements, hujson.Value{BeforeExtra: newLine, Value: entry.Object})
		list.AfterExtra = hujson.Extra(f.root.eol + indent)
	}
	switch e {
	case ClaudeCode, Copilot:
		f.root.set("allowedMcpServers", list)
		// Otherwise a user's or a repository's settings add to the list.
		f.root.set("allowManagedMcpServersOnly", hujson.Bool(true))
	case VSCode:
		f.root.set("ChatAllowedMcpServers", list)
	default:
		return nil, fmt.Errorf("%s has no managed list of commands that Assay can write; choose %s, %s or %s",
			e, ClaudeCode, Copilot, VSCode)
	}
	return f, nil
}

// WriteManaged writes the file that [Allowlist] returned. Every user must be able to read a new one.
func (f *File) WriteManaged() error {
	data, err := f.Bytes()
	if err := cmp.Or(err, f.Writable()); err != nil {
		return err
	}
	return f.write(data, 0o644)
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
