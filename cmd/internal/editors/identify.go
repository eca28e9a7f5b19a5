package editors

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/assay-mcp/assay/signing/lazy"
)

// Identify finds the editor and the project that a path belongs to. A file in another place is recognised by its
// entries or its name, or else treated like a project's .mcp.json.
func Identify(path string) Place {
	path, _ = filepath.Abs(path)
	if place, known := knownPlace(path); known {
		return place
	}
	byName := Place{path, ClaudeCode, filepath.Dir(path)}
	switch name := strings.ToLower(filepath.Base(path)); {
	case strings.HasPrefix(name, "opencode"):
		byName.Editor = OpenCode
	case filepath.Ext(name) == ".toml":
		byName.Editor = Codex
	case filepath.Ext(name) == ".yaml" || filepath.Ext(name) == ".yml":
		byName.Editor = Goose
	}
	candidates := []Editor{byName.Editor, ClaudeCode}
	for _, c := range profiles {
		if c.shape != nil && c.editor != byName.Editor {
			candidates = append(candidates, c.editor)
		}
	}
	// A file that cannot be read has no servers here. Its reader reports the error.
	raw, _ := readBytes(path)
	hasLaunch := func(s *Server) bool { return s.words()[0]+s.url() != "" }
	for _, e := range slices.Compact(candidates) {
		place := Place{path, e, byName.Root}
		if f, err := parse(place, raw); err == nil && slices.ContainsFunc(f.Servers, hasLaunch) {
			return place
		}
	}
	return byName
}

// knownPlace recognises an absolute path that only one editor reads.
func knownPlace(path string) (Place, bool) {
	var roots []string
	for dir := path; dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		roots = append(roots, dir)
	}
	// The user's files come first, and then those of the outermost project that fits.
	for _, root := range slices.Backward(append(roots, "")) {
		for _, c := range profiles {
			if slices.ContainsFunc(c.locations(root), func(l location) bool { return l.has(path) }) {
				return Place{path, c.editor, root}, true
			}
		}
	}
	switch strings.ToLower(filepath.Base(path)) {
	case desktopFile:
		return Place{Path: path, Editor: ClaudeDesktop}, true
	case clineFile:
		return Place{Path: path, Editor: Cline}, true
	}
	return Place{}, false
}

// CheckFormat fails for a file in an unusual place that does not seem to have its editor's format. Servers in such a
// file would go unseen.
func (f *File) CheckFormat() error {
	if place, known := knownPlace(f.Path); known && place.Editor == f.Editor {
		return nil
	}
	const advice = "name its editor with --editor, if that is one of "
	if m, found := f.unreadServers(); found {
		return f.errorf(m.Name.StartOffset, "%.80q seems to have servers that are not in the format of %s; %s%s",
			nameOf(m), f.Editor, advice, Names)
	}
	// An agent's front matter need not mention servers.
	isAgent := strings.EqualFold(filepath.Ext(f.Path), ".md")
	if len(f.Servers) > 0 || len(f.root.Members) == 0 || isAgent || f.hasKnownMember() {
		return nil
	}
	return f.errorf(0, "it has no servers and no MCP settings in the format of %s; %s%s", f.Editor, advice, Names)
}

// listsServers matches the names under which editors keep their servers.
var listsServers = lazy.Regexp(`(?i)mcp|^(servers|context_servers|extensions)$`)

// unreadServers returns a top-level member that seems to have a server which is not among the file's servers.
func (f *File) unreadServers() (hujson.ObjectMember, bool) {
	read := map[*hujson.Object]bool{}
	for _, s := range f.Servers {
		entry := hujson.Value{Value: s.entry.Object}
		for v := range entry.All() {
			read[objectOf(v.Value).Object] = true
		}
	}
	namesLaunch := func(m hujson.ObjectMember) bool { return hasWord("command cmd uri "+usualShape.urls, nameOf(m)) }
	for _, m := range f.root.members() {
		if !listsServers().MatchString(nameOf(m)) {
			continue
		}
		for v := range m.Value.All() {
			if o := objectOf(v.Value); !read[o.Object] && slices.ContainsFunc(o.members(), namesLaunch) {
				return m, true
			}
		}
	}
	return hujson.ObjectMember{}, false
}

// hasKnownMember reports whether the file has a list of servers, or a setting that a [Check] reads.
func (f *File) hasKnownMember() bool {
	paths := append(f.groups(), []string{"mcp"}, []string{"env"}, []string{"permissions"}, []string{"locations"},
		[]string{"projects"})
	for _, rule := range approvalRules() {
		paths = append(paths, rule.path)
	}
	return slices.ContainsFunc(paths, func(path []string) bool { return findMembers(f.root, path) != nil })
}
