package launch

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

// parseSpec reads a word such as "notes@1.0.0", "notes[cli]==1.0" or "acme/notes:1.0".
func parseSpec(registry Registry, spec string) PackageVersion {
	if registry == OCI {
		return parseImage(spec).normalized()
	}
	name, _, version := cutSpec(registry, spec)
	if registry == PyPI {
		name, _, _ = strings.Cut(name, "[")
	}
	return normalize(registry, name, version)
}

func cutSpec(registry Registry, spec string) (name, separator, version string) {
	for _, separator := range []string{"===", "=="} {
		if name, version, ok := strings.Cut(spec, separator); ok && registry == PyPI {
			return name, separator, version
		}
	}
	if at := strings.LastIndex(spec, "@"); at > 0 {
		return spec[:at], "@", spec[at+1:]
	}
	return spec, "", ""
}

// specPrefix matches what may stand before a package within one word, as in --from=notes==1.0.
var specPrefix = lazy.Regexp(`^(--?[\w-]+=)?(npm:)?`)

// A confidence says how surely a word means one of the document's packages. Only images have the middle levels.
type confidence int

const (
	unrelated confidence = iota
	// renamed is the image that a container runs, from a mirror that gives it another name.
	renamed
	sameLastName
	// mirrored has the image's whole path after another host or prefix.
	mirrored
	sameName
)

// A mention is a word of a command that may mean one of the document's packages.
type mention struct {
	Package
	spec       string
	confidence confidence
	// sameVersion says that the word names the very version that the package has.
	sameVersion bool
}

// mentions looks at every word, since people start packages with podman, bunx, "uvx --from" and "sh -c" too.
func (d Document) mentions(command []string) (found []mention) {
	c, parsed := ParseCommand(command)
	usesUV := Uses(command, "uv", "uvx")
	runsContainer := Uses(command, "docker", "podman", "nerdctl", "finch")
	var specs []string
	for _, word := range token().FindAllString(strings.Join(command, " "), -1) {
		if strings.ContainsAny(word, "@:=") {
			specs = append(specs, specPrefix().ReplaceAllString(word, ""))
		}
	}
	for _, p := range d.Packages {
		if !p.hasSpec() {
			continue
		}
		signed := p.PackageVersion()
		for _, spec := range specs {
			v := parseSpec(p.Registry, spec)
			hasName := v.Name == signed.Name
			v.Name = signed.Name
			m := mention{Package: p, spec: spec, sameVersion: v.Same(signed)}
			switch _, separator, _ := cutSpec(p.Registry, spec); {
			case p.Registry == OCI:
				// Where it is not known which word is the image, a word with the signed tag is taken for it.
				isImage := parsed && c.Registry == OCI && c.Spec == spec ||
					!parsed && runsContainer && m.sameVersion && !strings.Contains(spec, "=")
				m.confidence = imageConfidence(spec, signed, isImage)
			// Both npx and uvx read NAME@VERSION.
			case hasName && (separator != "@" || usesUV == (p.Registry == PyPI)):
				m.confidence = sameName
			}
			if m.confidence != unrelated {
				found = append(found, m)
			}
		}
	}
	return found
}

func imageConfidence(spec string, signed PackageVersion, isCommandsImage bool) confidence {
	i := parseImage(spec)
	name := i.normalized().Name
	_, signedPath, _ := strings.Cut(signed.Name, "/")
	switch {
	case name == signed.Name:
		return sameName
	case strings.HasPrefix(spec, "/") || strings.HasPrefix(spec, ".") || strings.Contains(spec, "://"):
		return unrelated
	case strings.HasSuffix(name, "/"+signedPath):
		return mirrored
	case path.Base(name) == path.Base(signed.Name):
		return sameLastName
	case isCommandsImage && (hostOf(i.repository) != "" || placeholder().MatchString(i.repository)):
		return renamed
	// A mirror on the default host has a name such as corp/acme-notes.
	case isCommandsImage && strings.Contains(path.Base(name), path.Base(signed.Name)):
		return renamed
	}
	return unrelated
}

// exactMentions returns the surest mentions of a package at its exact version. A document may list one version several
// times, with different arguments. The entry that matches the command best comes first.
func (d Document) exactMentions(command []string) []mention {
	found := slices.DeleteFunc(d.mentions(command), func(m mention) bool { return !m.sameVersion })
	surest := unrelated
	for _, m := range found {
		surest = max(surest, m.confidence)
	}
	found = slices.DeleteFunc(found, func(m mention) bool { return m.confidence < surest })
	slices.SortStableFunc(found, func(a, b mention) int { return cmp.Compare(b.score(command), a.score(command)) })
	return found
}

// score counts the fixed parts of the package that the command has, minus those that it lacks.
func (p Package) score(command []string) (n int) {
	if !p.isStdio() {
		return math.MinInt
	}
	parts := p.fixedArguments()
	for _, o := range p.fixedOptions() {
		parts = append(parts, o.words)
	}
	for _, words := range parts {
		if containsSequence(command, words) || slices.Contains(command, strings.Join(words, "=")) {
			n++
		} else {
			n--
		}
	}
	return n
}

// fixedOptions returns the runner's options that the document fixes, including a container's variables.
func (p Package) fixedOptions() []Option {
	options := p.runtime().fixed
	if p.Registry == OCI {
		for _, v := range p.fixedVariables() {
			options = append(options, v.option())
		}
	}
	return options
}

func containsSequence(words, run []string) bool {
	for i := 0; i+len(run) <= len(words); i++ {
		if slices.Equal(words[i:i+len(run)], run) {
			return true
		}
	}
	return false
}

// Find returns the package whose exact version a command names, with any program and options. An image may also come
// from a mirror. Such a command runs that version until the command is changed.
func (d Document) Find(command []string) (Package, bool) {
	if found := d.exactMentions(command); len(found) > 0 {
		return found[0].Package, true
	}
	return Package{}, false
}

var looksLikeVersion = lazy.Regexp(`^v?\d`)

// CheckExact fails if the command names one of the document's packages by a version that only looks exact. The
// runner would read it as a range, a tag or a local file, and run code that nobody has reviewed.
func (d Document) CheckExact(command []string) error {
	for _, p := range d.Packages {
		if p.Registry != NPM && p.Registry != PyPI || !looksLikeVersion().MatchString(p.Version) {
			continue
		}
		if _, err := p.Spec(); err != nil && (slices.Contains(command, p.Identifier+"@"+p.Version) ||
			slices.Contains(command, p.Identifier+"=="+p.Version)) {
			return fmt.Errorf("the command would not run one known version: %w", err)
		}
	}
	return nil
}

// Match returns the package that a command runs in any version, and reports whether the version is the same. Unlike
// [Document.Find], it accepts no mirror, and no option of the runner that could select other code.
func (d Document) Match(c Command) (p Package, sameVersion, ok bool) {
	v := c.PackageVersion()
	if c.Registry != OCI {
		fromElsewhere := strings.ContainsAny(v.Version, `:/\`) || strings.HasPrefix(v.Version, ".") ||
			archiveName().MatchString(c.Spec)
		if !c.IsPlain() || fromElsewhere || strings.Contains(c.Spec, "[") {
			return Package{}, false, false
		}
	}
	version, ok := successor(v, []PackageVersion{v}, d.exactVersionsOf(v))
	if !ok {
		return Package{}, false, false
	}
	return sortByMatch(d.entriesOf(version), c.words)[0], v.Same(version), true
}

// sortByMatch sorts the entries of one version, with the one that matches the command best first.
func sortByMatch(entries []Package, command []string) []Package {
	slices.SortStableFunc(entries, func(a, b Package) int { return cmp.Compare(b.score(command), a.score(command)) })
	return entries
}

func (d Document) exactVersionsOf(v PackageVersion) []PackageVersion {
	return d.filter(func(p Package) bool { return p.hasSpec() && p.PackageVersion().SamePackage(v) }).Versions()
}

func (d Document) entriesOf(v PackageVersion) []Package {
	return d.filter(func(p Package) bool { return p.hasSpec() && p.PackageVersion() == v }).Packages
}

func (p Package) hasSpec() bool {
	_, err := p.Spec()
	return err == nil
}
