// Package editors reads and changes the files in which MCP clients keep their servers.
//
// [InProject] and [OfUser] find the files, and [Read] lists the servers in one. A [Plan] puts guards in front of
// servers, and a [Check] reports entries that lack one. A change touches only its own entries, and [Backups.Revert]
// undoes it. docs/editors.md lists the files and the rules.
//
// The files hold secrets, so no exported field and no error contains a value from one, apart from names. An editor is
// not asked how it reads a file: its rules are written down here, and an entry that cannot be understood is refused.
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

	"github.com/assay-mcp/assay/signing/manifest"
)

// An Editor is an MCP client.
type Editor string

// The editors.
const (
	ClaudeCode    Editor = "claude-code"
	ClaudeDesktop Editor = "claude-desktop"
	Cursor        Editor = "cursor"
	VSCode        Editor = "vscode"
	Copilot       Editor = "copilot"
	Gemini        Editor = "gemini"
	AmazonQ       Editor = "amazon-q"
)

// Names lists the editors, for help and errors.
const Names = "claude-code, claude-desktop, cursor, vscode, copilot, gemini, amazon-q"

// ParseEditor accepts one of [Names], or the spelling of the product, such as "VS Code" or "gemini-cli".
func ParseEditor(s string) (Editor, error) {
	letters := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	given := strings.TrimSuffix(letters(strings.ToLower(s)), "cli")
	for name := range strings.SplitSeq(Names, ", ") {
		if letters(name) == given || given == "claude" && Editor(name) == ClaudeCode {
			return Editor(name), nil
		}
	}
	return "", fmt.Errorf("%.40q is not an editor: want one of %s", s, Names)
}

const program = "assay"

// Argv returns the command that starts a server's guard. It is the same in every file and allowlist.
func Argv(name manifest.Name) ([]string, error) {
	if strings.HasPrefix(string(name), "-") {
		return nil, fmt.Errorf("%s cannot be guarded in an editor: a command line would read its name as a flag", name)
	}
	return []string{program, "guard", string(name)}, nil
}

// List returns the servers in the files of dir's repository and of this user,
// and an error for each file that cannot be read. home is ASSAY_HOME.
func List(dir, home string) (servers []*Server, errs []error) {
	places, err := InProject(dir, home)
	if err != nil {
		errs = append(errs, err)
	}
	for _, place := range append(places, OfUser()...) {
		f, err := Read(place)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		servers = append(servers, f.Servers...)
	}
	return servers, errs
}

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

// A location lists an editor's files in one folder, as patterns. New servers go into the first file.
type location struct {
	editor   Editor
	dir      string
	patterns string
}

const amazonQFiles = "mcp.json default.json agents/*.json cli-agents/*.json"

func projectLocations() []location {
	return []location{
		{ClaudeCode, "", ".mcp.json .claude/settings.json .claude/settings.local.json"},
		{Cursor, ".cursor", "mcp.json permissions.json cli.json"},
		{VSCode, "", ".vscode/mcp.json .vscode/settings.json *.code-workspace .devcontainer.json " +
			".devcontainer/devcontainer.json"},
		{Copilot, ".github", "mcp.json"},
		{Gemini, ".gemini", "settings.json"},
		{AmazonQ, ".amazonq", amazonQFiles},
	}
}

func userLocations() []location {
	home, err := os.UserHomeDir()
	config, configErr := os.UserConfigDir()
	if err != nil || configErr != nil {
		return nil
	}
	const profile = "mcp.json settings.json profiles/*/mcp.json profiles/*/settings.json"
	claude := os.Getenv("CLAUDE_CONFIG_DIR")
	return []location{
		{ClaudeCode, cmp.Or(claude, home), ".claude.json"},
		{ClaudeCode, cmp.Or(claude, filepath.Join(home, ".claude")), "settings.json"},
		{ClaudeDesktop, filepath.Join(config, "Claude"), "claude_desktop_config.json"},
		{Cursor, filepath.Join(home, ".cursor"), "mcp.json permissions.json cli-config.json"},
		{VSCode, filepath.Join(config, "Code", "User"), profile},
		{VSCode, filepath.Join(config, "Code - Insiders", "User"), profile},
		{Copilot, cmp.Or(os.Getenv("COPILOT_HOME"), filepath.Join(home, ".copilot")),
			"mcp-config.json permissions-config.json"},
		{Gemini, filepath.Join(home, ".gemini"), "settings.json"},
		{AmazonQ, filepath.Join(home, ".aws", "amazonq"), amazonQFiles},
	}
}

func existing(locations []location, root string) (places []Place) {
	for _, s := range locations {
		dir, _ := filepath.Abs(filepath.Join(root, s.dir))
		for pattern := range strings.FieldsSeq(s.patterns) {
			// Glob inside the folder, so that its own name is not read as a pattern.
			matches, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, match := range matches {
				places = append(places, Place{filepath.Join(dir, match), s.editor, root})
			}
		}
	}
	return places
}

// OfUser returns the files that this user has.
func OfUser() []Place { return existing(userLocations(), "") }

// ProjectRoot returns the root of the repository that contains dir. Outside a repository it returns dir and false. A
// home folder that is kept in git does not count as a project.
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
		// Git cannot store an unreadable folder, so no pull request added this one. It may be a container's volume.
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
			if !inRepository || err == nil || at == home || at == assayHome ||
				slices.Contains([]string{".git", "node_modules", ".venv"}, d.Name()) {
				return fs.SkipDir
			}
		}
		places = append(places, existing(projectLocations(), at)...)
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

// Primary returns the file to which an editor's new servers are added: the project's, or the user's if root is empty.
// The file need not exist.
func Primary(e Editor, root string) (Place, error) {
	locations := userLocations()
	if root != "" {
		locations = projectLocations()
	}
	for _, s := range locations {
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

// Identify finds the editor and the project that a path belongs to. An unknown file is treated like a project's
// .mcp.json.
func Identify(path string) Place {
	path, _ = filepath.Abs(path)
	places := OfUser()
	// A known file is at most two folders below its project. The outermost project that fits is chosen.
	one := filepath.Dir(path)
	for _, root := range []string{filepath.Dir(filepath.Dir(one)), filepath.Dir(one), one} {
		places = append(places, existing(projectLocations(), root)...)
		// A file that does not exist yet is recognised by its name.
		for _, s := range projectLocations() {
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
