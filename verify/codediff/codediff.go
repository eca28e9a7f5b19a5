// Package codediff shows a reviewer how the locked code of two releases differs. It is not supported API.
//
// [Compare] lists the packages that differ between two code locks, and compares the server's own package line by line.
// It reads archives in memory and within limits, and writes no file. Every file that differs is named, even if its
// lines are not shown. The code of dependencies is not compared.
//
// A [Report] holds the publisher's text unescaped, so code that shows it must pass it through [diff.Visible].
package codediff

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
)

// A Release is the code of one release.
type Release struct {
	// Lock is nil if the release has none, or if there is no such release.
	Lock *manifest.Code
	// Archive is that of the server's own package. If it is nil, Missing says why.
	Archive []byte
	Missing string
}

// A Report is all that differs in the code of two releases.
type Report struct {
	// Settings has the parts of the lock other than its packages, such as the entry point.
	Settings []Change `json:"settings"`
	Packages []Change `json:"packages"`
	// Scripts has the install scripts that are new, have changed, or are newly allowed to run.
	Scripts []Script `json:"scripts"`
	// Files has the files of the server's own package that differ. Unless Compared is set, there is no older archive,
	// and Files lists all files without their lines.
	Files    []FileChange `json:"files"`
	Compared bool         `json:"compared"`
	// Notes says what could not be compared.
	Notes []string `json:"notes"`
}

// A Change is a package or a setting that differs.
type Change struct {
	Op   diff.Op `json:"op"`
	Name string  `json:"name"`
	// Old and New are a package's versions, or a setting's values.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// Detail says what else differs.
	Detail string `json:"detail,omitempty"`
}

// Values returns a text such as "1.0.0 → 1.1.0".
func (c Change) Values() string {
	text := cmp.Or(c.New, c.Old)
	if c.Op == diff.Changed && c.Old != c.New {
		text = c.Old + " → " + c.New
	}
	if c.Detail != "" {
		text += " (" + c.Detail + ")"
	}
	return text
}

// A Script is a package that has install scripts.
type Script struct {
	Package string `json:"package"`
	// Runs is true if the lock lets the scripts run.
	Runs bool `json:"runs"`
}

func (s Script) String() string {
	if s.Runs {
		return s.Package + " has install scripts, which will run"
	}
	return s.Package + " has install scripts, which will not run"
}

// CheckArchive returns an error unless archive is that of the lock's own package, and can be read within the limits.
func CheckArchive(lock *manifest.Code, archive []byte) error {
	if !IsLockedArchive(lock, archive) {
		return errors.New("it does not have the hash that the lock gives for the server's own package")
	}
	_, err := index(archive)
	return err
}

// IsLockedArchive reports whether archive has a hash that the lock gives for the server's own package.
func IsLockedArchive(lock *manifest.Code, archive []byte) bool {
	if lock == nil {
		return false
	}
	// A Python package may have hundreds of hashes, so the archive is hashed once for all that are SHA-256.
	sum := manifest.Hash(manifest.Sum(archive).String())
	return slices.ContainsFunc(lock.Root().Hashes, func(h manifest.Hash) bool {
		algorithm, _ := h.Parts()
		return h == sum || algorithm != "sha256" && h.Matches(archive)
	})
}

// SameArchives reports whether two locks allow exactly the same archives for the server's own package.
func SameArchives(a, b *manifest.Code) bool {
	return a != nil && b != nil && hashesOf(a.Root()) == hashesOf(b.Root())
}

// Compare returns the differences between two releases. The caller must have checked each archive against its lock.
func Compare(old, new Release) Report {
	var r Report
	switch {
	case old.Lock.Digest() == new.Lock.Digest():
		return r
	case new.Lock == nil:
		r.Settings = []Change{{Op: diff.Removed, Name: "lock", Old: old.Lock.String()}}
		return r
	}
	before := cmp.Or(old.Lock, &manifest.Code{})
	r.Settings = compareSettings(before, new.Lock)
	r.Packages = comparePackages(before, new.Lock)
	r.Scripts = newScripts(before, new.Lock)
	if new.Lock.Ecosystem == manifest.OCI {
		r.Notes = []string{"the files of an image are not compared"}
	} else if !SameArchives(old.Lock, new.Lock) {
		r.compareArchives(old, new)
	}
	return r
}

func (r *Report) compareArchives(old, new Release) {
	if new.Archive == nil {
		r.Notes = append(r.Notes, fmt.Sprintf("the files of %s are not shown: %s", new.Lock, new.Missing))
		return
	}
	if others := len(new.Lock.Root().Hashes) - 1; others > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("only one wheel of %s is shown, and the lock also allows other files "+
			"of it (%d), which may have other code", new.Lock, others))
	}
	var err error
	if old.Archive != nil {
		r.Files, err = compareFiles(old.Archive, new.Archive)
		r.Compared = err == nil
	} else {
		r.Files, err = listFiles(new.Archive)
	}
	if err != nil {
		r.Notes = append(r.Notes, "no files are shown: "+err.Error())
	} else if old.Archive == nil && old.Lock != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("the files are not compared with %s: %s", old.Lock, old.Missing))
	}
}

func compareSettings(old, new *manifest.Code) (changes []Change) {
	before, after := settingsOf(old), settingsOf(new)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if before[name] != after[name] {
			changes = append(changes, newChange(name, before[name], after[name]))
		}
	}
	return changes
}

func settingsOf(c *manifest.Code) map[string]string {
	settings := map[string]string{
		"entry point": c.Entry, "Python": c.Python, "allowed install scripts": strings.Join(c.Scripts, ", "),
		"own package": "", "image": "",
	}
	if c.Name != "" {
		settings["own package"] = c.String()
	}
	if !c.Image.IsZero() {
		settings["image"] = c.Image.String()
	}
	return settings
}

func newChange(name, old, new string) Change {
	c := Change{Op: diff.Changed, Name: name, Old: old, New: new}
	if old == "" {
		c.Op = diff.Added
	} else if new == "" {
		c.Op = diff.Removed
	}
	return c
}

// copies describes all the copies of one package in a lock.
type copies struct {
	// hashes has the hashes of each version. places says where each copy is installed, and for which platforms.
	hashes map[string][]string
	places []string
	// commands has each command with its file. The installer takes them from the lock, and not from a package.json.
	commands []string
}

func (c copies) versions() string { return strings.Join(slices.Sorted(maps.Keys(c.hashes)), ", ") }

func copiesByName(lock *manifest.Code) map[string]copies {
	all := map[string]copies{}
	for _, p := range lock.Packages {
		c := all[p.Name]
		if c.hashes == nil {
			c.hashes = map[string][]string{}
		}
		c.hashes[p.Version] = append(c.hashes[p.Version], hashesOf(p))
		c.places = append(c.places, fmt.Sprintln(p.Version, p.Path, p.Marker, p.OS, p.CPU, p.HasScripts, p.Commands))
		for name, file := range p.Commands {
			c.commands = append(c.commands, fmt.Sprintf("%q runs %q", name, file))
		}
		all[p.Name] = c
	}
	return all
}

func hashesOf(p manifest.CodePackage) string {
	return fmt.Sprint(slices.Sorted(slices.Values(p.Hashes)))
}

func asSet(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

func sameSet(a, b []string) bool { return slices.Equal(asSet(a), asSet(b)) }

func comparePackages(old, new *manifest.Code) (changes []Change) {
	before, after := copiesByName(old), copiesByName(new)
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		was, now := before[name], after[name]
		c := newChange(name, was.versions(), now.versions())
		if c.Old == c.New && !sameSet(was.places, now.places) {
			c.Detail = "installed in another place or in another way"
		}
		for version, hashes := range now.hashes {
			if earlier, ok := was.hashes[version]; ok && !sameSet(earlier, hashes) {
				c.Detail = "the same version has other content"
			}
		}
		if c.New != "" && !sameSet(was.commands, now.commands) {
			commands := cmp.Or(strings.Join(asSet(now.commands), ", "), "none")
			c.Detail = strings.TrimPrefix(c.Detail+"; commands: "+commands, "; ")
		}
		if c.Old != c.New || c.Detail != "" {
			changes = append(changes, c)
		}
	}
	return changes
}

func newScripts(old, new *manifest.Code) (scripts []Script) {
	type identity struct {
		Script
		hashes string
	}
	identify := func(lock *manifest.Code, p manifest.CodePackage) identity {
		return identity{Script{p.String(), slices.Contains(lock.Scripts, p.Name)}, hashesOf(p)}
	}
	known := map[identity]bool{}
	for _, p := range old.Packages {
		if p.HasScripts {
			known[identify(old, p)] = true
		}
	}
	for _, p := range new.Packages {
		if !p.HasScripts {
			continue
		}
		if id := identify(new, p); !known[id] {
			known[id], scripts = true, append(scripts, id.Script)
		}
	}
	return scripts
}
