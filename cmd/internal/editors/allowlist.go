package editors

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
)

// An allowedGuard is one command of an editor's managed allowlist.
type allowedGuard struct {
	name manifest.Name
	argv []string
}

// Allowlist returns managed settings that let an editor run only the guards of these servers. If path names a file,
// its other settings and its comments are kept.
func Allowlist(e Editor, names []manifest.Name, path string) (f *File, err error) {
	write := e.profile().allowlist
	if write == nil {
		return nil, fmt.Errorf("%s has no managed list of commands that Assay can write; choose one of %s",
			e, AllowlistNames)
	}
	var guards []allowedGuard
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		argv, err := Argv(name)
		if err != nil {
			return nil, err
		}
		guards = append(guards, allowedGuard{name, argv})
	}
	if path == "" {
		f, err = parse(Place{Editor: e}, nil)
	} else if path, err = filepath.Abs(path); err == nil {
		f, err = ReadOrNew(Place{Path: path, Editor: e})
	}
	if err != nil {
		return nil, err
	}
	return f, write(f, guards)
}

func commandList(f *File, guards []allowedGuard) *hujson.Array {
	indent, _ := f.root.layout()
	list := &hujson.Array{}
	for _, guard := range guards {
		entry := object{Object: &hujson.Object{}, inline: true}
		entry.set("serverCommand", stringList(guard.argv))
		newLine := hujson.Extra(f.root.eol + indent + f.root.unit)
		list.Elements = append(list.Elements, hujson.Value{BeforeExtra: newLine, Value: entry.Object})
		list.AfterExtra = hujson.Extra(f.root.eol + indent)
	}
	return list
}

func allowManagedServers(f *File, guards []allowedGuard) error {
	f.root.set("allowedMcpServers", commandList(f, guards))
	// Otherwise a user's or a repository's settings add to the list.
	f.root.set("allowManagedMcpServersOnly", hujson.Bool(true))
	return nil
}

func allowChatServers(f *File, guards []allowedGuard) error {
	f.root.set("ChatAllowedMcpServers", commandList(f, guards))
	return nil
}

// allowCodexServers writes requirements.toml. Codex looks an entry up by its key, so each server is listed under the
// key that "assay install" gives it. Servers that share that key are listed under their whole names.
func allowCodexServers(f *File, guards []allowedGuard) error {
	users := map[string]int{}
	for _, guard := range guards {
		users[keyFor(guard.name)]++
	}
	servers, taken := &hujson.Object{}, map[string]manifest.Name{}
	for _, guard := range guards {
		key := keyFor(guard.name)
		if users[key] > 1 {
			key = slug(string(guard.name))
		}
		if other, ok := taken[key]; ok {
			return fmt.Errorf("both %s and %s would have the key %q; name the servers to list", other, guard.name, key)
		}
		taken[key] = guard.name
		// A plain string for the command would allow any arguments.
		args := &hujson.Array{}
		for _, word := range guard.argv[1:] {
			match := newMember("match", 0, hujson.String("exact"))
			exact := objectWith(match, newMember("value", 0, hujson.String(word)))
			args.Elements = append(args.Elements, hujson.Value{Value: exact})
		}
		command := objectWith(newMember("executable", 0, hujson.String(guard.argv[0])), newMember("args", 0, args))
		identity := objectWith(newMember("identity", 0, objectWith(newMember("command", 0, command))))
		servers.Members = append(servers.Members, newMember(key, 0, identity))
	}
	f.root.set("mcp_servers", servers)
	return nil
}

func objectWith(members ...hujson.ObjectMember) *hujson.Object {
	return &hujson.Object{Members: members}
}

// WriteManaged writes the file that [Allowlist] returned. Every user must be able to read a new one.
func (f *File) WriteManaged() error {
	data, err := f.Bytes()
	if err := cmp.Or(err, f.Writable()); err != nil {
		return err
	}
	return f.write(data, 0o644)
}
