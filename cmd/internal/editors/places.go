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

// existing returns the files that a project has, or that the user has if root is empty. With an error, it returns those
// that it has found.
func existing(root string) (places []Place, failure error) {
	for _, c := range profiles {
		for _, l := range c.locations(root) {
			if _, err := os.Stat(l.dir); errors.Is(err, fs.ErrNotExist) {
				continue
			}
			for pattern := range strings.FieldsSeq(l.patterns) {
				paths, err := glob(l.dir, pattern)
				failure = cmp.Or(failure, err)
				for _, path := range paths {
					places = append(places, Place{path, c.editor, root})
				}
			}
		}
	}
	return places, failure
}

// glob returns the paths in dir that match a location's pattern. The name of dir is not read as a pattern.
func glob(dir, pattern string) (paths []string, err error) {
	folders := []string{dir}
	if top, name, isDeep := strings.Cut(pattern, "/**/"); isDeep {
		pattern = name
		folders, err = foldersFrom(filepath.Join(dir, top), maxFolders)
	}
	for _, folder := range folders {
		matches, _ := fs.Glob(os.DirFS(folder), pattern)
		for _, match := range matches {
			paths = append(paths, filepath.Join(folder, match))
		}
	}
	return paths, err
}

// maxFolders bounds the search below one folder of an editor, where a link may lead to the whole disk.
const maxFolders = 10_000

// foldersFrom returns a folder and all that lie below it. It follows links, as editors do, and visits each folder once.
func foldersFrom(top string, limit int) ([]string, error) {
	folders, visited := []string{top}, map[string]bool{realPath(top): true}
	for i := 0; i < len(folders); i++ {
		entries, _ := os.ReadDir(folders[i])
		for _, entry := range entries {
			path := filepath.Join(folders[i], entry.Name())
			if info, err := os.Stat(path); err != nil || !info.IsDir() {
				continue
			}
			if real := realPath(path); !visited[real] {
				visited[real], folders = true, append(folders, path)
			}
			if len(folders) > limit {
				return nil, fmt.Errorf("cannot look for editors' files in %s: it leads to more than the limit of %d "+
					"folders; remove the link or folder that leads to them", top, limit)
			}
		}
	}
	return folders, nil
}

// OfUser returns the files that this user has. With an error, it returns those that it has found.
func OfUser() ([]Place, error) { return existing("") }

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
		found, err := existing(at)
		places = append(places, found...)
		return err
	})
	// A file in .opencode is found twice: for the project, and for that folder.
	seen := map[string]bool{}
	ofUser, _ := OfUser()
	for _, own := range ofUser {
		seen[own.Path] = true
	}
	return slices.DeleteFunc(places, func(p Place) bool {
		again := seen[p.Path]
		seen[p.Path] = true
		return again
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
	locations := e.profile().locations(root)
	for i, l := range locations {
		// A packaged Claude Desktop reads only its own folder, even if that has no file yet.
		if _, err := os.Stat(l.firstFile()); err == nil && (i == 0 || l.instead) || e == ClaudeDesktop {
			return Place{l.firstFile(), e, root}, nil
		}
	}
	if len(locations) > 0 {
		return Place{locations[0].firstFile(), e, root}, nil
	}
	if root != "" {
		return Place{}, fmt.Errorf("%s has no file for a project; add --global", e)
	}
	return Place{}, errors.New("there is no home folder to hold an editor's file; set HOME")
}

// has reports whether a path is one of the location's files. The file need not exist.
func (l location) has(path string) bool {
	relative, err := filepath.Rel(l.dir, path)
	if err != nil || !filepath.IsLocal(relative) {
		return false
	}
	return slices.ContainsFunc(strings.Fields(l.patterns), func(p string) bool {
		if top, name, isDeep := strings.Cut(p, "/**/"); isDeep {
			between := max(0, strings.Count(relative, string(filepath.Separator))-1)
			p = top + "/" + strings.Repeat("*/", between) + name
		}
		matches, _ := filepath.Match(filepath.FromSlash(p), relative)
		return matches
	})
}
