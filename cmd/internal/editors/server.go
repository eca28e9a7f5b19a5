package editors

import (
	"cmp"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Server is one entry in an editor's file.
type Server struct {
	Place
	// Key is the name that the editor shows.
	Key  string
	Line int
	// Guards is the pin that the entry's guard asks for. Its name is empty if the entry is not guarded.
	Guards manifest.Ref
	// Disabled is set if the editor does not start the server.
	Disabled bool

	// group is the path to the object that holds the entry.
	group []string
	shapedEntry
	// flags are the guard's flags, and pinned is the command after "--".
	flags, pinned []string
}

// groups returns the paths at which the file may keep servers. Editors read each other's files, so most files are
// searched for the usual paths of all of them.
func (f *File) groups() [][]string {
	if c := f.Editor.profile(); c.shape != nil {
		return [][]string{{c.group}}
	}
	return [][]string{{"mcpServers"}, {"mcp_servers"}, {"servers"}, {"context_servers"}, {"mcp", "servers"},
		{"mcp.servers"}, {"settings", "mcp", "servers"}, {"customizations", "vscode", "mcp", "servers"}}
}

func (f *File) shapeOf(group []string) *shape {
	if slices.Equal(group, []string{Zed.profile().group}) {
		return &zedShape
	}
	return cmp.Or(f.Editor.profile().shape, &usualShape)
}

// allowsTopLevelServers reports whether the file may have servers at its top level, as Copilot CLI allows.
func (f *File) allowsTopLevelServers() bool {
	return f.Root != "" && (f.Editor == Copilot || filepath.Base(f.Path) == ".mcp.json")
}

// refuseReferencesInNames is for opencode, which fills in references before it parses the file. A name could so become
// any other.
func (f *File) refuseReferencesInNames() error {
	for v := range f.tree.All() {
		for _, m := range objectOf(v.Value).members() {
			if f.Editor.references().MatchString(nameOf(m)) {
				return f.errorf(m.Name.StartOffset, "a name must not have a reference, since that hides what it sets")
			}
		}
	}
	return nil
}

func (f *File) findServers() error {
	if f.Editor == OpenCode {
		if err := f.refuseReferencesInNames(); err != nil {
			return err
		}
	}
	for _, group := range f.groups() {
		if err := f.addGroup(group, f.root.child(group[:len(group)-1]...)); err != nil {
			return err
		}
	}
	for m, project := range f.root.child("projects").children() {
		if err := f.addGroup([]string{"projects", nameOf(m), "mcpServers"}, project); err != nil {
			return err
		}
	}
	if !f.allowsTopLevelServers() {
		return nil
	}
	before := len(f.Servers)
	for m, entry := range f.root.children() {
		if entry.text("command")+entry.text("url") != "" {
			if err := f.addServer(nil, m, entry); err != nil {
				return err
			}
		}
	}
	if len(f.Servers) > before {
		return f.refuseDuplicates(f.root)
	}
	return nil
}

// addGroup adds the servers at a path. parent is the object that has the last member of the path.
func (f *File) addGroup(group []string, parent object) error {
	name := group[len(group)-1]
	servers := parent.child(name)
	if i := parent.index(name); i >= 0 && servers.Object == nil && parent.get(name).Kind() != 'n' {
		return f.errorf(parent.Members[i].Name.StartOffset, "%s must be an object with a member for each server", name)
	}
	if err := cmp.Or(f.refuseDuplicates(parent, name), f.refuseDuplicates(servers)); err != nil {
		return err
	}
	for m, entry := range servers.children() {
		if err := f.addServer(group, m, entry); err != nil {
			return err
		}
	}
	return nil
}

// refuseDuplicates refuses a repeated name, because a reviewer reads the first one and an editor uses the last.
func (f *File) refuseDuplicates(o object, names ...string) error {
	seen := map[string]bool{}
	for _, m := range o.members() {
		name := nameOf(m)
		if seen[name] && (names == nil || slices.Contains(names, name)) {
			return f.errorf(m.Name.StartOffset, "%.80q appears twice; keep one of the two", name)
		}
		seen[name] = true
	}
	return nil
}

func (f *File) newServer(group []string, key string, entry object) *Server {
	s := &Server{Place: f.Place, Key: key, group: group}
	s.shapedEntry = shapedEntry{editor: f.Editor, shape: f.shapeOf(group), entry: entry, body: entry}
	if command := entry.child("command"); s.shape == &zedShape && command.Object != nil {
		s.body, s.shape = command, &oldZedShape
	}
	return s
}

func (f *File) addServer(group []string, m hujson.ObjectMember, entry object) error {
	s := f.newServer(group, nameOf(m), entry)
	s.Line = f.line(m.Name.StartOffset)
	if entry.Object == nil {
		return f.errorf(m.Name.StartOffset, "the server %.80q must be an object", s.Key)
	}
	for _, o := range []object{entry, s.body, s.env(), entry.child(s.shape.headers)} {
		if err := f.refuseDuplicates(o); err != nil {
			return err
		}
	}
	for _, member := range s.body.Members {
		if want := s.shape.wantedType(nameOf(member), member.Value.Value); want != "" {
			return f.errorf(member.Name.StartOffset, "%s of the server %.80q must be %s", nameOf(member), s.Key, want)
		}
	}
	if off := f.Editor.profile().off; off[0] != "" {
		s.Disabled = sameValue(entry.get(off[0]), hujson.Literal(off[1]))
	}
	s.findGuard()
	if !s.isBuiltIn() {
		f.Servers = append(f.Servers, s)
	}
	return nil
}

// project returns the folder of the project that the entry is for, or "" if it is for all projects.
func (s *Server) project() string {
	if len(s.group) > 0 && s.group[0] == "projects" {
		return s.group[1]
	}
	return s.Root
}

// findGuard recognises an entry that runs a guard. Only a user's file may give a path to the program, because a
// repository can contain any program under that name.
func (s *Server) findGuard() {
	command, args := s.words()[0], s.words()[1:]
	isAssay := command == program || s.Root == "" && launch.ProgramName(command) == program
	if !isAssay || len(args) < 2 || args[0] != "guard" || s.url() != "" {
		return
	}
	args = args[1:]
	if dash := slices.Index(args, "--"); dash >= 0 {
		args, s.pinned = args[:dash], args[dash+1:]
	}
	switches := strings.Fields("--allow-exec --observe --offline --global --server-stderr --json")
	for i, word := range args {
		isValue := i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.Contains(args[i-1], "=") &&
			!slices.Contains(switches, args[i-1])
		switch name, _, _ := strings.Cut(word, "@"); {
		case strings.HasPrefix(word, "-"):
			flag, _, _ := strings.Cut(word, "=")
			s.flags = append(s.flags, flag)
		case isValue || s.Guards.Name != "":
		case strings.Contains(name, "/"):
			s.Guards, _ = manifest.ParseRef(word)
		default:
			s.Guards, _ = manifest.ParseRef("local/" + word)
		}
	}
}

// hasArgv reports whether the entry's command is exactly [Argv] of that name.
func (s *Server) hasArgv(name manifest.Name) bool {
	argv, err := Argv(name)
	return err == nil && slices.Equal(argv, s.words())
}

// LostProgram reports whether the entry's own path or PATH no longer leads to its program, as after a move to another
// package manager. It cannot know the PATH of the editor itself.
func (s *Server) LostProgram() bool {
	command, path := s.words()[0], s.env().text("PATH")
	runs := func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, command))
		return err == nil
	}
	if filepath.IsAbs(command) {
		return !runs("")
	}
	return path != "" && !strings.Contains(path, "$") && !slices.ContainsFunc(filepath.SplitList(path), runs)
}

// NamesLockfile reports whether the entry selects a lockfile other than the default one or the global one in home.
func (s *Server) NamesLockfile(home string) bool {
	home, _ = filepath.Abs(home)
	env := s.env()
	return slices.Contains(s.flags, "--lock") || slices.Contains(s.flags, "--home") ||
		!slices.Contains([]string{"", filepath.Join(home, lock.FileName)}, env.text("ASSAY_LOCK")) ||
		!slices.Contains([]string{"", home}, env.text("ASSAY_HOME"))
}

// NamesGlobalLockfile reports whether the entry's guard looks only in the global lockfile of home.
func (s *Server) NamesGlobalLockfile(home string) bool {
	home, _ = filepath.Abs(home)
	return s.env().text("ASSAY_LOCK") == filepath.Join(home, lock.FileName)
}

// An Invocation is how an editor would run an entry's guard.
type Invocation struct {
	// Args are the arguments that follow "assay guard".
	Args []string
	// Settings are the entry's ASSAY_* variables.
	Settings map[string]string
	// Dir is the guard's working folder. It is empty if that depends on what the editor has open.
	Dir string
	// Unknown names the variables that these refer to, and that have no value here.
	Unknown []string
}

// Invocation returns the call of a guarded entry, with the editor's references filled in.
func (s *Server) Invocation() Invocation {
	call := Invocation{Settings: map[string]string{}, Dir: s.Root}
	expand := func(text string) string {
		value, missing := s.expand(text)
		if missing != "" {
			call.Unknown = append(call.Unknown, missing)
		}
		return value
	}
	for _, arg := range s.words()[2:] {
		call.Args = append(call.Args, expand(arg))
	}
	vars, err := s.variables()
	if err != nil {
		call.Unknown = append(call.Unknown, "the variables of its envFile")
	}
	for name, value := range vars.env {
		// The guard inherits a variable that the editor only passes on.
		switch {
		case !strings.HasPrefix(name, "ASSAY_"):
		case vars.literal[name]:
			call.Settings[name] = value
		case !s.passesOn(name, value):
			call.Settings[name] = expand(value)
		}
	}
	if dir := expand(s.entry.text("cwd")); filepath.IsAbs(dir) {
		call.Dir = dir
	} else if s.Root != "" {
		call.Dir = filepath.Join(s.Root, dir)
	}
	return call
}
