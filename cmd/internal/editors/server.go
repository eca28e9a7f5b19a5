package editors

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
)

// A Server is one entry in an editor's file.
type Server struct {
	Place
	// Key is the name that the editor shows.
	Key  string
	Line int
	// Guards is the pin that the entry's guard asks for. Its name is empty if the entry is not guarded.
	Guards manifest.Ref
	// Disabled says that the editor does not start it.
	Disabled bool

	// group is the path to the object that holds the entry.
	group []string
	entry object
	// flags and pinned are what a guard is given beside its name: before "--", and after.
	flags, pinned []string
}

// groups returns the paths at which one editor or another keeps servers. Editors read each other's
// files, so every file is searched for all of them.
func (f *File) groups() [][]string {
	groups := [][]string{{"mcpServers"}, {"servers"}, {"mcp", "servers"}, {"mcp.servers"}, {"settings", "mcp", "servers"}, {"customizations", "vscode", "mcp", "servers"}}
	for _, m := range f.root.child("projects").members() {
		groups = append(groups, []string{"projects", nameOf(m), "mcpServers"})
	}
	return groups
}

// bare reports whether the file may have servers at its top level, as Copilot CLI allows.
func (f *File) bare() bool {
	return f.Root != "" && (f.Editor == Copilot || filepath.Base(f.Path) == ".mcp.json")
}

func (f *File) findServers() error {
	for _, group := range f.groups() {
		parent, name := f.root.child(group[:len(group)-1]...), group[len(group)-1]
		servers := parent.child(name)
		if i := parent.index(name); i >= 0 && servers.Object == nil && parent.get(name).Kind() != 'n' {
			return f.errorf(parent.Members[i].Name.StartOffset, "%s must be an object with a member for each server", name)
		}
		if err := f.unique(parent, name); err != nil {
			return err
		}
		for _, m := range servers.members() {
			if err := f.addServer(group, servers, m); err != nil {
				return err
			}
		}
	}
	for _, m := range f.root.members() {
		if entry := f.root.child(nameOf(m)); f.bare() && entry.text("command")+entry.text("url") != "" {
			if err := f.addServer(nil, f.root, m); err != nil {
				return err
			}
		}
	}
	return nil
}

// unique refuses a name that stands twice: a reviewer reads the first, and an editor the last.
func (f *File) unique(o object, names ...string) error {
	seen := map[string]bool{}
	for _, m := range o.members() {
		name := nameOf(m)
		if seen[name] && (names == nil || slices.Contains(names, name)) {
			return f.errorf(m.Name.StartOffset, "%.80q stands twice; keep one of the two", name)
		}
		seen[name] = true
	}
	return nil
}

func (f *File) addServer(group []string, servers object, m hujson.ObjectMember) error {
	key := nameOf(m)
	s := &Server{Place: f.Place, Key: key, Line: f.line(m.Name.StartOffset), group: group, entry: servers.child(key)}
	if s.entry.Object == nil {
		return f.errorf(m.Name.StartOffset, "the server %.80q must be an object", key)
	}
	if err := cmp.Or(f.unique(servers, key), f.unique(s.entry), f.unique(s.entry.child("env")), f.unique(s.entry.child("headers"))); err != nil {
		return err
	}
	for _, member := range s.entry.Members {
		if want := misshapen(nameOf(member), member.Value.Value); want != "" {
			return f.errorf(member.Name.StartOffset, "%s of the server %.80q must be %s", nameOf(member), key, want)
		}
	}
	s.Disabled = f.Editor == AmazonQ && s.entry.text("disabled") == "true"
	s.findGuard()
	f.Servers = append(f.Servers, s)
	return nil
}

// misshapen returns what a member should have been, or "".
func misshapen(name string, v hujson.ValueTrimmed) string {
	a, isList := v.(*hujson.Array)
	switch kind := v.Kind(); {
	case kind == 'n':
	case slices.Contains([]string{"command", "url", "httpUrl", "cwd", "envFile", "type"}, name) && kind != '"':
		return "a string"
	case (name == "env" || name == "headers") && kind != '{':
		return "an object"
	case name == "args" && (!isList || slices.ContainsFunc(a.Elements, func(e hujson.Value) bool { return strings.ContainsRune("{[n", rune(e.Value.Kind())) })):
		return "a list of strings"
	}
	return ""
}

func (s *Server) url() string { return cmp.Or(s.entry.text("httpUrl"), s.entry.text("url")) }

// findGuard takes a path to the program only from a user's file: a repository can ship any program under that name.
func (s *Server) findGuard() {
	command, args := s.entry.text("command"), s.entry.list("args")
	if command != program && (s.Root != "" || launch.ProgramName(command) != program) || len(args) < 2 || args[0] != "guard" || s.url() != "" {
		return
	}
	args = args[1:]
	if dash := slices.Index(args, "--"); dash >= 0 {
		args, s.pinned = args[:dash], args[dash+1:]
	}
	for i, word := range args {
		isValue := i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.Contains(args[i-1], "=") &&
			!slices.Contains([]string{"--allow-exec", "--observe", "--offline", "--global", "--server-stderr", "--json"}, args[i-1])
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
	return err == nil && slices.Equal(argv, append([]string{s.entry.text("command")}, s.entry.list("args")...))
}
