package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/verify/sandbox/internal/egress"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

// entries returns the command's file system. The folders exist in it, even if they are empty there.
func (l *layout) entries(folders []string, bundles map[string][]byte) []jail.Entry {
	all := sandboxEntries(bundles)
	add := func(kind jail.Kind, paths ...string) {
		for _, path := range paths {
			all = append(all, jail.Entry{Kind: kind, Path: path, Source: path})
		}
	}
	for _, path := range folders {
		if real := l.follow(path); !jail.WithinAny(real, kernelFolders()) {
			add(jail.Folder, real)
		}
	}
	add(jail.ReadOnly, l.code...)
	for _, path := range l.read {
		if !jail.WithinAny(path, l.rules.Granted) {
			add(jail.ReadOnly, path)
		}
	}
	for _, path := range l.rules.Granted {
		if l.rules.Protects(path) {
			add(jail.ReadOnly, path)
		} else {
			add(jail.Writable, path)
		}
	}
	// The broker does not see calls such as chmod, so what is known to be protected is also mounted read-only.
	for _, path := range l.rules.Protected {
		if jail.WithinAny(path, l.rules.Granted) && !jail.WithinAny(path, l.hidden) && exists(path) {
			add(jail.ReadOnly, path)
		}
	}
	shown := slices.Concat(l.code, l.read, l.rules.Granted)
	for _, path := range l.hidden {
		if info, err := os.Stat(path); err != nil || !jail.WithinAny(path, shown) {
			continue
		} else if info.IsDir() {
			add(jail.Hidden, path)
		} else {
			all = append(all, jail.Entry{Kind: jail.ReadOnly, Path: path, Source: os.DevNull})
		}
	}
	if l.install != "" {
		add(jail.Writable, l.install)
	}
	if l.data != "" {
		all = append(all, jail.Entry{Kind: jail.Writable, Path: insideHome, Source: l.data})
	}
	for _, k := range l.links {
		all = append(all, jail.Entry{Kind: jail.Link, Path: k.path, Source: k.target})
	}
	return withoutRepeats(append(all, parentsInTemp(all)...))
}

// sandboxEntries returns what every sandbox has.
func sandboxEntries(bundles map[string][]byte) []jail.Entry {
	resolver := egress.Resolver().Addr()
	all := []jail.Entry{
		{Kind: jail.Folder, Path: "/proc"},
		{Kind: jail.Link, Path: "/dev/fd", Source: "/proc/self/fd"},
		{Kind: jail.File, Path: "/etc/hosts", Data: []byte("127.0.0.1 localhost\n")},
		{Kind: jail.File, Path: "/etc/nsswitch.conf", Data: []byte("hosts: files dns\n")},
		{Kind: jail.File, Path: "/etc/resolv.conf", Data: fmt.Appendf(nil, "nameserver %s\n", resolver)},
	}
	for _, path := range []string{"/tmp", "/dev/shm", insideTemp, insideHome} {
		all = append(all, jail.Entry{Kind: jail.Memory, Path: path})
	}
	for _, name := range []string{"null", "zero", "random", "urandom"} {
		all = append(all, jail.Entry{Kind: jail.Device, Path: "/dev/" + name, Source: "/dev/" + name})
	}
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		all = append(all, jail.Entry{Kind: jail.Link, Path: "/dev/" + name, Source: fmt.Sprint("/proc/self/fd/", fd)})
	}
	for name, data := range bundles {
		all = append(all, jail.Entry{Kind: jail.File, Path: filepath.Join(insideFiles, name), Data: data})
	}
	for _, path := range egress.SystemBundles() {
		all = append(all, jail.Entry{Kind: jail.Link, Path: path, Source: filepath.Join(insideFiles, fullBundle)})
	}
	return all
}

// parentsInTemp makes the folders read-only that only lead to a mount below /tmp. A write there would otherwise seem
// to succeed, and be lost.
func parentsInTemp(all []jail.Entry) (parents []jail.Entry) {
	isMounted := func(path string) bool {
		return slices.ContainsFunc(all, func(e jail.Entry) bool {
			return e.Kind >= jail.Writable && jail.Within(path, e.Path)
		})
	}
	for _, e := range all {
		rest, inTemp := strings.CutPrefix(e.Path, "/tmp/")
		first, _, deeper := strings.Cut(rest, "/")
		if inTemp && (deeper || e.Kind == jail.Folder) && !isMounted("/tmp/"+first) {
			parents = append(parents, jail.Entry{Kind: jail.Hidden, Path: "/tmp/" + first})
		}
	}
	return parents
}

// withoutRepeats sorts the entries, and drops each that the mount around it already provides.
func withoutRepeats(all []jail.Entry) (kept []jail.Entry) {
	slices.SortStableFunc(all, func(a, b jail.Entry) int {
		return cmp.Or(strings.Compare(a.Path+"/", b.Path+"/"), cmp.Compare(a.Kind, b.Kind))
	})
	var around []jail.Entry
	for _, e := range all {
		around = slices.DeleteFunc(around, func(m jail.Entry) bool { return !jail.Within(e.Path, m.Path) })
		if n := len(around); n > 0 {
			m := around[n-1]
			mirrorsMachine := m.Kind >= jail.Writable && m.Source == m.Path
			provided := mirrorsMachine && (e.Kind < jail.Memory || e.Kind == m.Kind && e.Source == e.Path)
			if provided || e.Kind == m.Kind && e.Path == m.Path && e.Source == m.Source {
				continue
			}
		}
		if kept = append(kept, e); e.Kind >= jail.Memory {
			around = append(around, e)
		}
	}
	return kept
}
