package launch

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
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
var specPrefix = pattern(`^(--?[\w-]+=)?(npm:)?`)

// A likeness says how surely a word means one of the document's packages. Only an image can be elsewhere.
type likeness int

const (
	unrelated likeness = iota
	// renamed is the image of a docker command, at some other host and under another name.
	renamed
	sameLastName
	// mirrored has the image's whole path after another host or prefix.
	mirrored
	sameName
)

// A mention is a word of a command that may mean one of the document's packages.
type mention struct {
	Package
	spec     string
	likeness likeness
	// sameVersion says that the word names the very version that the package has.
	sameVersion bool
}

// mentions looks at every word, since people start packages with podman, bunx, "uvx --from" and "sh -c" too.
func (d Document) mentions(command []string) (found []mention) {
	c, parsed := ParseCommand(command)
	usesUV := Uses(command, "uv", "uvx")
	var specs []string
	for _, word := range token().FindAllString(strings.Join(command, " "), -1) {
		if strings.ContainsAny(word, "@:=") {
			specs = append(specs, specPrefix().ReplaceAllString(word, ""))
		}
	}
	for _, p := range d.Packages {
		if _, err := p.Spec(); err != nil {
			continue
		}
		signed := p.PackageVersion()
		for _, spec := range specs {
			v := parseSpec(p.Registry, spec)
			m := mention{Package: p, spec: spec}
			switch _, separator, _ := cutSpec(p.Registry, spec); {
			case p.Registry == OCI:
				m.likeness = imageLikeness(spec, signed, parsed && c.Registry == OCI && c.Spec == spec)
			// Both npx and uvx read NAME@VERSION.
			case v.Name == signed.Name && (separator != "@" || usesUV == (p.Registry == PyPI)):
				m.likeness = sameName
			}
			v.Name = signed.Name
			if m.sameVersion = v.Same(signed); m.likeness != unrelated {
				found = append(found, m)
			}
		}
	}
	return found
}

func imageLikeness(spec string, signed PackageVersion, isCommandsImage bool) likeness {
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
	}
	return unrelated
}

// named returns the mentions that name a package's own version most surely. A document may list one version
// several times, with different arguments, and the listing that fits the command best comes first.
func (d Document) named(command []string) []mention {
	found := slices.DeleteFunc(d.mentions(command), func(m mention) bool { return !m.sameVersion })
	surest := unrelated
	for _, m := range found {
		surest = max(surest, m.likeness)
	}
	found = slices.DeleteFunc(found, func(m mention) bool { return m.likeness < surest })
	slices.SortStableFunc(found, func(a, b mention) int { return cmp.Compare(b.fit(command), a.fit(command)) })
	return found
}

// fit counts the fixed parts of the package that the command has, less those that it lacks.
func (p Package) fit(command []string) (n int) {
	if !p.isStdio() {
		return math.MinInt
	}
	parts := p.fixedArguments()
	for _, o := range p.fixedOptions() {
		parts = append(parts, o.words)
	}
	for _, words := range parts {
		if containsRun(command, words) || slices.Contains(command, strings.Join(words, "=")) {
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

func containsRun(words, run []string) bool {
	for i := 0; i+len(run) <= len(words); i++ {
		if slices.Equal(words[i:i+len(run)], run) {
			return true
		}
	}
	return false
}

// Find returns the package whose exact version a command names, with whatever program and options, and an image
// also at a mirror. Such a command runs that version until the word is changed.
func (d Document) Find(command []string) (Package, bool) {
	if found := d.named(command); len(found) > 0 {
		return found[0].Package, true
	}
	return Package{}, false
}

var looksLikeVersion = pattern(`^v?\d`)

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

// Match returns the package that a command runs in any version, and reports whether it names that very version.
// Unlike [Document.Find], it takes no mirror for the package, and no runner's option that may choose other code.
func (d Document) Match(c Command) (p Package, sameVersion, ok bool) {
	v := parseSpec(c.Registry, c.Spec)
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
	return byFit(d.listingsOf(version), c.words)[0], v.Same(version), true
}

// byFit sorts the listings of one version, with the one that fits the command best first.
func byFit(listings []Package, command []string) []Package {
	slices.SortStableFunc(listings, func(a, b Package) int { return cmp.Compare(b.fit(command), a.fit(command)) })
	return listings
}

func (d Document) exactVersionsOf(v PackageVersion) []PackageVersion {
	packages := slices.DeleteFunc(slices.Clone(d.Packages), func(p Package) bool {
		_, err := p.Spec()
		return err != nil || !p.PackageVersion().SamePackage(v)
	})
	return Document{Packages: packages}.Versions()
}

func (d Document) listingsOf(v PackageVersion) []Package {
	return slices.DeleteFunc(slices.Clone(d.Packages), func(p Package) bool {
		_, err := p.Spec()
		return err != nil || p.PackageVersion() != v
	})
}
