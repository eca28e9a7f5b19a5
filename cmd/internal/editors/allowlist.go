package editors

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/manifest"
)

// Allowlist returns managed settings under which an editor runs nothing but the guards of these
// servers. If path names a file, its other settings and its comments are kept.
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
		list.Elements = append(list.Elements, hujson.Value{BeforeExtra: hujson.Extra(f.root.eol + indent + f.root.unit), Value: entry.Object})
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
		return nil, fmt.Errorf("%s has no managed list of commands that Assay can write; choose %s, %s or %s", e, ClaudeCode, Copilot, VSCode)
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
