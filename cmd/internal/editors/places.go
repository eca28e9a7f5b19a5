package editors

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Place is a file that an editor reads.
type Place struct {
	// Path is absolute.
	Path   string
	Editor Editor
	// Root is the project folder that the file is for. It is empty for a user's file.
	Root string
}

// String returns the path, relative to the working folder if it lies below that.
func (p Place) String() string {
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, p.Path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return p.Path
}

// A shelf has an editor's files in one folder, as patterns. New servers go into the first.
type shelf struct {
	editor   Editor
	dir      string
	patterns string
}

const amazonQFiles = "mcp.json default.json agents/*.json cli-agents/*.json"

func projectShelves() []shelf {
	return []shelf{
		{ClaudeCode, "", ".mcp.json .claude/settings.json .claude/settings.local.json"},
		{Cursor, ".cursor", "mcp.json permissions.json cli.json"},
		{VSCode, "", ".vscode/mcp.json .vscode/settings.json *.code-workspace .devcontainer.json .devcontainer/devcontainer.json"},
		{Copilot, ".github", "mcp.json"},
		{Gemini, ".gemini", "settings.json"},
		{AmazonQ, ".amazonq", amazonQFiles},
	}
}

func userShelves() []shelf {
	home, err := os.UserHomeDir()
	config, configErr := os.UserConfigDir()
	if err != nil || configErr != nil {
		return nil
	}
	const profile = "mcp.json settings.json profiles/*/mcp.json profiles/*/settings.json"
	claude := os.Getenv("CLAUDE_CONFIG_DIR")
	return []shelf{
		{ClaudeCode, cmp.Or(claude, home), ".claude.json"},
		{ClaudeCode, cmp.Or(claude, filepath.Join(home, ".claude")), "settings.json"},
		{ClaudeDesktop, filepath.Join(config, "Claude"), "claude_desktop_config.json"},
		{Cursor, filepath.Join(home, ".cursor"), "mcp.json permissions.json cli-config.json"},
		{VSCode, filepath.Join(config, "Code", "User"), profile},
		{VSCode, filepath.Join(config, "Code - Insiders", "User"), profile},
		{Copilot, cmp.Or(os.Getenv("COPILOT_HOME"), filepath.Join(home, ".copilot")), "mcp-config.json permissions-config.json"},
		{Gemini, filepath.Join(home, ".gemini"), "settings.json"},
		{AmazonQ, filepath.Join(home, ".aws", "amazonq"), amazonQFiles},
	}
}

func existing(shelves []shelf, root string) (places []Place) {
	for _, s := range shelves {
		dir, _ := filepath.Abs(filepath.Join(root, s.dir))
		for pattern := range strings.FieldsSeq(s.patterns) {
			// The folder's own name is no pattern.
			matches, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, match := range matches {
				places = append(places, Place{filepath.Join(dir, match), s.editor, root})
			}
		}
	}
	return places
}

// OfUser returns the files that this user has.
func OfUser() []Place { return existing(userShelves(), "") }

// ProjectRoot returns the root of the repository that dir lies in, or else dir and false.
// A home folder that is kept in git is no project.
func ProjectRoot(dir string) (string, bool) {
	dir, _ = filepath.Abs(dir)
	home, _ := os.UserHomeDir()
	for at := dir; at != home && at != filepath.Dir(at); at = filepath.Dir(at) {
		if _, err := os.Lstat(filepath.Join(at, ".git")); err == nil {
			return at, true
		}
	}
	return dir, false
}

// InProject returns the files in every folder of dir's repository or, outside one, in dir.
// It does not look in assayHome, in dependencies or in other repositories.
func InProject(dir, assayHome string) (places []Place, err error) {
	root, inRepository := ProjectRoot(dir)
	home, _ := os.UserHomeDir()
	assayHome, _ = filepath.Abs(assayHome)
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, d fs.DirEntry, err error) error {
		// Git keeps no such mode: this is a container's volume or the like, which no pull request can bring.
		if errors.Is(err, fs.ErrPermission) && name != "." {
			return fs.SkipDir
		}
		if err != nil {
			return fmt.Errorf("cannot look for editors' files in %s: %w", root, err)
		}
		if !d.IsDir() {
			return nil
		}
		at := filepath.Join(root, name)
		if at != root {
			_, err := os.Lstat(filepath.Join(at, ".git"))
			if !inRepository || err == nil || at == home || at == assayHome || slices.Contains([]string{".git", "node_modules", ".venv"}, d.Name()) {
				return fs.SkipDir
			}
		}
		places = append(places, existing(projectShelves(), at)...)
		return nil
	})
	own := OfUser()
	return slices.DeleteFunc(places, func(p Place) bool {
		return slices.ContainsFunc(own, func(o Place) bool { return o.Path == p.Path })
	}), err
}

// Below returns those files of dir's repository that lie in dir or deeper.
func Below(dir, assayHome string) ([]Place, error) {
	dir, _ = filepath.Abs(dir)
	places, err := InProject(dir, assayHome)
	return slices.DeleteFunc(places, func(p Place) bool {
		relative, err := filepath.Rel(dir, p.Path)
		return err != nil || !filepath.IsLocal(relative)
	}), err
}

// Primary returns the file that takes an editor's new servers, in a project or, with no root, for
// this user. It need not exist.
func Primary(e Editor, root string) (Place, error) {
	shelves := userShelves()
	if root != "" {
		shelves = projectShelves()
	}
	for _, s := range shelves {
		if s.editor == e {
			path, err := filepath.Abs(filepath.Join(root, s.dir, strings.Fields(s.patterns)[0]))
			return Place{path, e, root}, err
		}
	}
	if root != "" {
		return Place{}, fmt.Errorf("%s has no file for a project; add --global", e)
	}
	return Place{}, errors.New("there is no home folder to hold an editor's file; set HOME")
}

// Identify says whose file a path is. One that no editor is known to read counts as
// a project's .mcp.json under another name.
func Identify(path string) Place {
	path, _ = filepath.Abs(path)
	places := OfUser()
	// No file lies deeper than this below its project's folder. The outermost reading wins.
	one := filepath.Dir(path)
	for _, root := range []string{filepath.Dir(filepath.Dir(one)), filepath.Dir(one), one} {
		places = append(places, existing(projectShelves(), root)...)
		// One that is yet to be made is known by its name.
		for _, s := range projectShelves() {
			if place, _ := Primary(s.editor, root); place.Path == path {
				places = append(places, place)
			}
		}
	}
	if i := slices.IndexFunc(places, func(p Place) bool { return p.Path == path }); i >= 0 {
		return places[i]
	}
	if filepath.Base(path) == "claude_desktop_config.json" {
		return Place{Path: path, Editor: ClaudeDesktop}
	}
	return Place{path, ClaudeCode, one}
}
