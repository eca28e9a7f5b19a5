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
	ErrUnavailable = errors.New("the code is not available")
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
	err = s.InWorkspace(func(w Workspace) error {
		if spec.Ecosystem == manifest.NPM {
			p, err = w.describeNPM(ctx, spec)
			return err
		}
		unpacked, err := w.unpackWheel(ctx, spec)
		p = unpacked.Package
		return err
	})
	return p, err
}

// Resolve chooses a version of each dependency of a package, and returns the lock. It runs none of their code. The
// caller must have checked that the spec has a plain name and one exact version.
func (s *Store) Resolve(ctx context.Context, spec Spec, choices Choices) (code *manifest.Code, err error) {
	s.progress("resolving the dependencies of %s %s", spec.Name, spec.Version)
	var installed commands
	err = s.InWorkspace(func(w Workspace) error {
		if spec.Ecosystem == manifest.NPM {
			code, installed, err = w.resolveNPM(ctx, spec)
		} else {
			code, installed, err = w.resolvePyPI(ctx, spec)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if code.Entry, err = installed.entry(code.Name, choices.Command); err != nil {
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

// commands has the entry point of each command that a package installs.
type commands map[string]string

// entry chooses as npx does: the only command, or else the one that is named like the package.
func (all commands) entry(packageName, chosen string) (string, error) {
	entries := slices.Compact(slices.Sorted(maps.Values(all)))
	entry, found := all[cmp.Or(chosen, path.Base(packageName))]
	switch {
	case found:
		return entry, nil
	case len(entries) == 0:
		return "", fmt.Errorf("%s installs no command, so it cannot be started as a server", packageName)
	case len(entries) == 1 && chosen == "":
		return entries[0], nil
	}
	return "", fmt.Errorf("%s has the commands %.300s; choose one with --entry",
		packageName, strings.Join(slices.Sorted(maps.Keys(all)), ", "))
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
