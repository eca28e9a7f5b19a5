package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/sandbox/internal/jail"
)

// A layout says which of the machine's paths a command reaches. They are absolute, and lead through no link.
type layout struct {
	// code and read exist, and can be read.
	code, read []string
	hidden     []string
	// rules has the granted folders that can be written. The data folder and the install can be written too.
	rules         jail.WriteRules
	data, install string
	// links lead to the paths above.
	links links
}

// A grant is a folder that the permissions name, before its links are resolved.
type grant struct {
	path  string
	write bool
	// base is the folder that a relative path starts from.
	base string
}

func newLayout(c command, spec *Spec) (*layout, error) {
	l := &layout{}
	for _, path := range spec.Hidden {
		l.hidden = append(l.hidden, l.protect(absolute(c.dir, path)))
	}
	for _, path := range slices.Concat(spec.Protected, editorFolders()) {
		l.protectWithLinks(absolute(c.dir, path))
	}
	code := slices.Concat(systemPaths(), spec.Code, c.codePaths(spec.Code))
	for _, path := range slices.Compact(slices.Sorted(slices.Values(code))) {
		// A path that does not exist is protected too, or the command could put a link there for its next start.
		if real := l.protect(path); exists(real) {
			l.code = append(l.code, l.follow(path))
		}
	}
	if err := l.addGrants(c.grants(spec)); err != nil {
		return nil, err
	}
	if err := l.protectInGrants(); err != nil {
		return nil, fmt.Errorf("the protected files in a granted folder cannot be found (%s); "+
			"make that folder readable", err.Error())
	}
	if spec.DataDir != "" {
		if err := os.MkdirAll(spec.DataDir, 0o700); err != nil {
			return nil, err
		}
		l.data, _ = resolve(absolute(c.dir, spec.DataDir))
	}
	if spec.Install != "" {
		l.install = l.follow(absolute(c.dir, spec.Install))
		// A script may change its own code here, which is what it is for.
		l.code = slices.DeleteFunc(l.code, func(path string) bool { return jail.Within(path, l.install) })
	}
	return l, nil
}

// follow returns where a path leads, and keeps the links on the way for the command to use.
func (l *layout) follow(path string) string {
	real, followed := resolve(path)
	l.links = append(l.links, followed...)
	return real
}

// protect keeps the command from changing what a path leads to, or where it leads.
func (l *layout) protect(path string) (real string) {
	real, followed := resolve(path)
	l.rules.Protected = append(l.rules.Protected, real)
	l.rules.Fixed = append(l.rules.Fixed, followed.paths()...)
	return real
}

// protectWithLinks also protects what the links in a folder lead to. A hook of git is often a link to a script.
func (l *layout) protectWithLinks(path string) {
	real := l.protect(path)
	entries, _ := os.ReadDir(real)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			l.protect(filepath.Join(real, entry.Name()))
		}
	}
}

// protectInGrants protects the entries at the top of each granted folder by their paths too, since one may be a link.
// It fails if it may not look. An earlier run could have taken that right away with chmod, and this one give it back.
func (l *layout) protectInGrants() error {
	for _, dir := range l.rules.Granted {
		for _, folder := range []string{dir, filepath.Join(dir, ".git")} {
			entries, err := os.ReadDir(folder)
			if errors.Is(err, fs.ErrPermission) {
				return err
			}
			for _, entry := range entries {
				if path := filepath.Join(folder, entry.Name()); jail.HasProtectedName(path) {
					l.protectWithLinks(path)
				}
			}
		}
	}
	for _, path := range l.rules.Protected {
		if !jail.WithinAny(path, l.rules.Granted) {
			continue
		}
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// editorFolders are the places of editors' files that [jail.ProtectedNames] does not cover.
func editorFolders() []string {
	folders := []string{os.Getenv("CLAUDE_CONFIG_DIR"), os.Getenv("COPILOT_HOME"), os.Getenv("CODEX_HOME")}
	if home, err := os.UserHomeDir(); err == nil {
		folders = append(folders, filepath.Join(home, ".aws", "amazonq"))
		xdg := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
		for _, name := range []string{"opencode", "zed", "devin", "goose", "git"} {
			folders = append(folders, filepath.Join(xdg, name))
		}
	}
	if config, err := os.UserConfigDir(); err == nil {
		for _, name := range []string{"Claude", "Code", "Code - Insiders"} {
			folders = append(folders, filepath.Join(config, name))
		}
	}
	return slices.DeleteFunc(folders, func(path string) bool { return path == "" })
}

// grants replaces the roles with this machine's folders.
func (c command) grants(spec *Spec) (all []grant) {
	project := absolute(c.dir, spec.Project)
	home, _ := os.UserHomeDir()
	for i, folder := range slices.Concat(spec.Permissions.Write, spec.Permissions.Read) {
		write := i < len(spec.Permissions.Write)
		switch rest, inHome := strings.CutPrefix(string(folder)+"/", "~/"); {
		case folder == manifest.Project:
			if !holdsHome(project) {
				all = append(all, grant{path: project, write: write})
			}
		case folder == manifest.Arguments:
			for _, word := range FolderArguments(c.args, c.dir) {
				if g := newGrant(c.dir, word, write); filepath.IsAbs(word) || !holdsHome(g.path) {
					all = append(all, g)
				}
			}
		case inHome && home != "":
			all = append(all, grant{path: filepath.Join(home, rest), write: write})
		default:
			all = append(all, newGrant(project, filepath.FromSlash(string(folder)), write))
		}
	}
	return all
}

// holdsHome reports whether a folder is the user's home or lies above it. An editor without a project starts its
// servers there, so neither such a project nor an argument such as "." means that the user has chosen the folder.
func holdsHome(dir string) bool {
	home, err := os.UserHomeDir()
	return err == nil && jail.Within(realPath(home), realPath(dir))
}

func newGrant(dir, path string, write bool) grant {
	if filepath.IsLocal(path) {
		return grant{filepath.Join(dir, path), write, dir}
	}
	return grant{path: absolute(dir, path), write: write}
}

func realPath(path string) string {
	real, _ := resolve(path)
	return real
}

// FolderArguments returns the arguments of a command that name folders, also as in --option=FOLDER.
func FolderArguments(command []string, dir string) (folders []string) {
	for _, word := range command[min(1, len(command)):] {
		if option, value, joined := strings.Cut(word, "="); joined && strings.HasPrefix(option, "-") {
			word = value
		}
		if info, err := os.Stat(absolute(dir, word)); word != "" && err == nil && info.IsDir() {
			folders = append(folders, word)
		}
	}
	return folders
}

func (l *layout) addGrants(grants []grant) error {
	var writable []string
	for _, g := range grants {
		if g.write {
			writable = append(writable, realPath(g.path))
		}
	}
	for _, g := range grants {
		if err := l.checkGrant(g, writable); err != nil {
			return fmt.Errorf("%q cannot be granted, since %s", g.path, err.Error())
		}
		real, followed := resolve(g.path)
		l.links = append(l.links, followed...)
		l.rules.Fixed = append(append(l.rules.Fixed, real), followed.paths()...)
		if g.write {
			l.rules.Granted = append(l.rules.Granted, real)
		} else {
			l.read = append(l.read, real)
		}
	}
	return nil
}

func (l *layout) checkGrant(g grant, writable []string) error {
	real, followed := resolve(g.path)
	isSystem := slices.Contains([]string{"/", "/etc", "/run"}, real) || jail.WithinAny(real, kernelFolders())
	switch {
	case !exists(real):
		return errors.New("it does not exist")
	case isSystem:
		return errors.New("it belongs to the system")
	case jail.WithinAny(real, l.hidden):
		return errors.New("it holds Assay's own files")
	}
	// Whoever can write in a folder can put a link there: the server itself, or the author of a commit.
	if g.base != "" {
		writable = append(slices.Clone(writable), realPath(g.base))
	}
	for _, dir := range writable {
		isInside := func(k link) bool { return jail.Within(k.path, dir) }
		if slices.ContainsFunc(followed, isInside) && !jail.Within(real, dir) {
			return fmt.Errorf("a link leads from there to %q; grant that path if you mean it", real)
		}
	}
	return nil
}

func kernelFolders() []string { return []string{"/dev", "/proc", "/sys"} }

// shows reports whether the command can read a path.
func (l *layout) shows(real string) bool {
	granted := jail.WithinAny(real, l.read) || jail.WithinAny(real, l.rules.Granted)
	inInstall := l.install != "" && jail.Within(real, l.install)
	return jail.WithinAny(real, l.code) || inInstall || granted && !jail.WithinAny(real, l.hidden)
}

// IsEditorFile reports whether every sandbox protects an absolute path, as it must each file that an editor reads.
func IsEditorFile(path string) bool {
	return jail.WriteRules{Protected: editorFolders()}.Protects(path)
}
