// Package codelock makes code locks for npm and PyPI packages, installs them, and checks the installs. It is not
// supported API. docs/code.md is the manual.
//
// [Store.Describe] and [Store.Resolve] make a lock. [Store.Use] installs it if necessary and checks its files, and
// [Store.Command] starts it. npm and uv do the downloading, with the machine's own settings, and refuse an archive
// that does not have the lock's hash.
//
// The check finds any change to an install, unless whoever made it also rewrote the list of hashes beside it. Node.js
// and Python themselves are not locked.
package codelock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
)

var (
	// ErrChanged means that an install has been edited, or that an archive does not have its hash.
	ErrChanged = errors.New("the code is not what was locked")
	// ErrEdited is [ErrChanged] for an install, which [UseOptions.Repair] mends.
	ErrEdited = fmt.Errorf("%w", ErrChanged)
	// ErrUnavailable means that the installer or its registry cannot be used now.
	ErrUnavailable = errors.New("the code cannot be installed")
)

// A Spec names a package as a user does. Version is empty for the newest one.
type Spec struct {
	Ecosystem     manifest.Ecosystem
	Name, Version string
}

// A Package is what its registry says about one version of a package. All of it is untrusted text.
type Package struct {
	Spec
	Description string
	// Deprecated is the author's notice, if there is one.
	Deprecated string

	// commands has the entry point of each command that the package installs.
	commands map[string]string
	// python is for [manifest.Code.Python].
	python string
}

// Choices are what a publisher or curator decides about a lock.
type Choices struct {
	// Command selects one of the package's commands, if it has several.
	Command string `json:"command,omitempty"`
	// Scripts names the packages whose install scripts may run.
	Scripts []string `json:"scripts,omitempty"`
}

// Equal reports whether both give the same lock.
func (c Choices) Equal(other Choices) bool {
	return c.Command == other.Command && slices.Equal(c.Scripts, other.Scripts)
}

// Describe asks the package's registry about it, and runs none of its code. The caller must have checked that the spec
// has a plain name and version.
func (s *Store) Describe(ctx context.Context, spec Spec) (p Package, err error) {
	err = s.inScratchDir(func(dir string) error {
		if spec.Ecosystem == manifest.NPM {
			p, err = s.describeNPM(ctx, dir, spec)
		} else {
			p, err = s.describePyPI(ctx, dir, spec)
		}
		return err
	})
	return p, err
}

// Resolve chooses a version of each dependency of a package, and returns the lock. It runs none of their code.
func (s *Store) Resolve(ctx context.Context, p Package, choices Choices) (*manifest.Code, error) {
	code := &manifest.Code{Ecosystem: p.Ecosystem, Name: p.Name, Version: p.Version, Python: p.python}
	var err error
	if code.Entry, err = p.entry(choices.Command); err != nil {
		return nil, err
	}
	s.progress("resolving the dependencies of %s", code)
	err = s.inScratchDir(func(dir string) (err error) {
		if p.Ecosystem == manifest.NPM {
			code.Packages, err = s.resolveNPM(ctx, dir, p)
		} else {
			code.Packages, err = s.resolvePyPI(ctx, dir, p)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(choices.Scripts))) {
		// A later version may no longer need a script that an earlier one did.
		needs := func(p manifest.CodePackage) bool { return p.Name == name && p.HasScripts }
		if slices.ContainsFunc(code.Packages, needs) {
			code.Scripts = append(code.Scripts, name)
		} else {
			s.progress("%s has no package %.80q with install scripts", code, name)
		}
	}
	if err := code.Check(); err != nil {
		return nil, fmt.Errorf("%s cannot be locked: %w", code, err)
	}
	return code, nil
}

// entry chooses as npx does: the only command, or else the one that is named like the package.
func (p Package) entry(chosen string) (string, error) {
	entries := slices.Compact(slices.Sorted(maps.Values(p.commands)))
	entry, found := p.commands[cmp.Or(chosen, path.Base(p.Name))]
	switch {
	case found:
		return entry, nil
	case len(entries) == 0:
		return "", fmt.Errorf("%s installs no command, so it cannot be started as a server", p.Name)
	case len(entries) == 1 && chosen == "":
		return entries[0], nil
	}
	return "", fmt.Errorf("%s has the commands %.300s; choose one with --entry",
		p.Name, strings.Join(slices.Sorted(maps.Keys(p.commands)), ", "))
}

// SkippedScripts names the packages that have install scripts which the lock does not let run.
func SkippedScripts(code *manifest.Code) (names []string) {
	for _, p := range code.Packages {
		if p.HasScripts && !slices.Contains(code.Scripts, p.Name) {
			names = append(names, p.Name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// inScratchDir gives f an empty folder, so that an installer reads no project's settings.
func (s *Store) inScratchDir(f func(dir string) error) error {
	release, err := s.hold(scratchKey)
	if err != nil {
		return err
	}
	defer release()
	dir, err := s.makePartial(scratchKey)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return f(dir)
}
