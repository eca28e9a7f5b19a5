package launch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

// A Move is a command carried over to a later document.
type Move struct {
	Command []string
	// From and To are the package that it ran and the one that it runs. Both are zero if it names no version.
	From, To Package
	// Adds and Drops say that the later package fixes an option, argument or variable that the earlier one does
	// not, and the reverse. A changed value is both.
	Adds, Drops bool
}

// MoveCommand returns the command with the later document's version of its package, and with what that document
// fixes. The user's own options and arguments stay, and so does a mirror. A command that names no version stays as
// it is. It is an error if the command names a version and cannot be moved, since it would go on running that one.
func MoveCommand(earlier, later Document, command []string) (Move, error) {
	named := earlier.exactMentions(command)
	if len(named) == 0 {
		return Move{Command: command}, checkNoOtherVersion(earlier, later, command)
	}
	was := named[0]
	move := Move{From: was.Package}
	var err error
	if move.To, err = successorOf(earlier, later, was.Package); err != nil {
		return Move{}, err
	}
	replacements := map[string]string{}
	for _, m := range named {
		// A mirror's name may fit several images, and then they must agree on the new tag.
		to := move.To
		if m.PackageVersion() != was.PackageVersion() {
			if to, err = successorOf(earlier, later, m.Package); err != nil {
				return Move{}, err
			}
		}
		spec, err := m.withVersionOf(to)
		if err != nil {
			return Move{}, err
		}
		if other, seen := replacements[m.spec]; seen && other != spec {
			return Move{}, errors.New("it is not clear which of its images the pinned command runs")
		}
		replacements[m.spec] = spec
	}
	for _, word := range command {
		move.Command = append(move.Command, token().ReplaceAllStringFunc(word, func(text string) string {
			prefix := specPrefix().FindString(text)
			if spec, ok := replacements[text[len(prefix):]]; ok {
				return prefix + spec
			}
			return text
		}))
	}
	before, after := move.From.fixedParts(), move.To.fixedParts()
	move.Adds, move.Drops = !isSubset(after, before), !isSubset(before, after)
	if move.Command, err = move.withFixedParts(); err != nil {
		return Move{}, err
	}
	// The command does not show the variables, so it must select the entry that has the right ones.
	if found, _ := later.Find(move.Command); !slices.Equal(found.fixedVariables(), move.To.fixedVariables()) {
		return Move{}, errAmbiguous
	}
	return move, nil
}

func checkNoOtherVersion(earlier, later Document, command []string) error {
	if _, ok := later.Find(command); ok {
		return nil
	}
	if err := earlier.CheckExact(command); err != nil {
		return err
	}
	c, _ := ParseCommand(command)
	for _, m := range earlier.mentions(command) {
		// A word such as db:5432 may well be a host and a port.
		exact := parseImage(m.spec).isExact() && (m.spec == c.Spec || strings.Contains(m.spec, "/"))
		if m.Registry != OCI {
			_, _, version := cutSpec(m.Registry, m.spec)
			exact = isExact(m.Registry, version)
		}
		if exact && m.confidence >= sameLastName {
			return fmt.Errorf("the pinned command runs %.200q, which is not the pinned release's version", m.spec)
		}
	}
	return nil
}

// withVersionOf returns the word with another version. It keeps the user's spelling of the name.
func (m mention) withVersionOf(to Package) (string, error) {
	if m.PackageVersion() == to.PackageVersion() {
		return m.spec, nil
	}
	if m.Registry != OCI {
		name, separator, _ := cutSpec(m.Registry, m.spec)
		return name + separator + to.Version, nil
	}
	pinned, next := parseImage(m.spec), to.image()
	if pinned.digest != "" && m.image().digest == "" && next.digest == "" {
		return "", errors.New("the pinned command names a digest, and the release gives none for its image")
	}
	if pinned.digest == "" && m.image().digest != "" && next.tag != "" && next.tag != pinned.tag {
		// The user has left the digest out, as one must where a mirror repacks images.
		next.digest = ""
	}
	next.repository = pinned.repository
	return next.String(), nil
}

// fixedParts returns one text for each option, argument and variable that the package fixes.
func (p Package) fixedParts() (parts []string) {
	for _, o := range p.runtime().fixed {
		parts = append(parts, "option\x00"+o.Name+"\x00"+o.Value)
	}
	for _, words := range p.fixedArguments() {
		parts = append(parts, "argument\x00"+strings.Join(words, "\x00"))
	}
	for _, v := range p.fixedVariables() {
		parts = append(parts, "variable\x00"+v.name+"\x00"+v.value)
	}
	return parts
}

func isSubset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(part string) bool { return !slices.Contains(all, part) })
}

// withFixedParts replaces what the earlier package fixes in the command with what the later one does.
func (m Move) withFixedParts() ([]string, error) {
	if stray := m.To.runtime().unusable; stray != "" && stray != m.From.runtime().unusable {
		return nil, fmt.Errorf("it adds the runtime argument %.80q, which no command can keep", stray)
	}
	for _, v := range m.To.fixedVariables() {
		if m.To.Registry != OCI && IsRunnerSetting(v.name) && !slices.Contains(m.From.fixedVariables(), v) {
			return nil, runnerSettingError(v.name)
		}
	}
	oldOptions, newOptions := m.From.fixedOptions(), m.To.fixedOptions()
	oldArgs, newArgs := slices.Concat(m.From.fixedArguments()...), slices.Concat(m.To.fixedArguments()...)
	if slices.EqualFunc(oldOptions, newOptions, Option.equal) && slices.Equal(oldArgs, newArgs) {
		return m.Command, nil
	}
	errChanged := errors.New("it changes the fixed arguments of its package, and the pinned command has its own")
	c, ok := ParseCommand(m.Command)
	if !ok || c.Registry != m.To.Registry {
		return nil, errChanged
	}
	c = c.without(func(o Option) bool {
		return slices.ContainsFunc(oldOptions, o.equal) && !slices.ContainsFunc(newOptions, o.equal)
	})
	for _, o := range newOptions {
		name, _, _ := strings.Cut(o.Value, "=")
		isVariable := c.Registry == OCI && o.Name == "--env"
		if c.has(o) || slices.ContainsFunc(oldOptions, o.equal) || isVariable && c.Passes(name) {
			continue
		}
		if err := o.checkHarmless(c.Registry); err != nil && !isVariable {
			return nil, err
		}
		if err := refusePlaceholders(o.words); err != nil {
			return nil, err
		}
		c.Options = append(c.Options, o)
	}
	var call Invocation
	if slices.Equal(oldArgs, newArgs) || call.matchesArguments(m.To.Arguments, c.Arguments) && !m.Drops {
		return c.Words(), nil
	}
	if len(c.Arguments) < len(oldArgs) || !slices.Equal(c.Arguments[:len(oldArgs)], oldArgs) {
		return nil, errChanged
	}
	wasDeclared := call.matchesArguments(m.From.Arguments, c.Arguments)
	c.Arguments = slices.Concat(newArgs, c.Arguments[len(oldArgs):])
	if wasDeclared && !call.matchesArguments(m.To.Arguments, c.Arguments) {
		return nil, errChanged
	}
	return c.Words(), refusePlaceholders(newArgs)
}

var errAmbiguous = errors.New("none of its packages is clearly the same variant as the pinned one")

// successorOf returns the later document's package that is the same variant as was.
func successorOf(earlier, later Document, was Package) (Package, error) {
	old := was.PackageVersion()
	candidates := later.exactVersionsOf(old)
	if len(candidates) == 0 {
		return Package{}, errors.New("it no longer has the pinned package")
	}
	// Images that are named by digest alone are told apart only by what the document fixes for them.
	fixesAsBefore := func(p Package) bool {
		return p.isStdio() == was.isStdio() && slices.Equal(p.fixedParts(), was.fixedParts())
	}
	version, ok := successor(old, earlier.exactVersionsOf(old), candidates)
	if !ok {
		version, ok = successor(old, earlier.filter(fixesAsBefore).exactVersionsOf(old),
			later.filter(fixesAsBefore).exactVersionsOf(old))
	}
	if !ok {
		return Package{}, errAmbiguous
	}
	entries := later.entriesOf(version)
	if i := slices.IndexFunc(entries, fixesAsBefore); i >= 0 {
		return entries[i], nil
	}
	sameTransport := func(p Package) bool { return p.isStdio() == was.isStdio() }
	before, after := earlier.filter(sameTransport).entriesOf(old), later.filter(sameTransport).entriesOf(version)
	if len(before) != 1 || len(after) != 1 {
		return Package{}, errAmbiguous
	}
	return after[0], nil
}

func (d Document) filter(keep func(Package) bool) Document {
	return Document{Packages: slices.DeleteFunc(slices.Clone(d.Packages), func(p Package) bool { return !keep(p) })}
}

// successor returns the later version that replaces old. A match counts only if it is unique in both documents.
func successor(old PackageVersion, earlier, later []PackageVersion) (PackageVersion, bool) {
	if slices.Contains(later, old) {
		return old, true
	}
	// An image's tag names its variant. Other registries have no such custom, and a bare digest says nothing.
	untagged := func(v PackageVersion) bool { return v.Registry != OCI || v.Version == "" }
	for _, alike := range []func(PackageVersion) bool{
		func(v PackageVersion) bool { return withoutVersion(v.Version) == withoutVersion(old.Version) },
		func(v PackageVersion) bool { return variant(v.Version) == variant(old.Version) },
		func(v PackageVersion) bool {
			return len(earlier) == 1 && len(later) == 1 && (untagged(v) || untagged(old) || old.Version == "latest")
		},
	} {
		differs := func(v PackageVersion) bool { return !alike(v) }
		before := slices.DeleteFunc(slices.Clone(earlier), differs)
		after := slices.DeleteFunc(slices.Clone(later), differs)
		if len(before) == 1 && len(after) == 1 {
			return after[0], true
		}
	}
	return PackageVersion{}, false
}

var (
	versionNumber = lazy.Regexp(`(\bv)?\d+(\.\d+)*`)
	// buildWord matches the words of a tag that tell one build from the next.
	buildWord = lazy.Regexp(`^(v?\d+|(\d*|v\d+)((alpha|beta|rc|pre)\d*|(a|b|dev|post|r|build)\d+)|` +
		`g?[0-9a-f]{7,64}|sha|latest)$`)
)

// withoutVersion returns a tag with a mark in place of its version, which is the number with the most dots.
func withoutVersion(tag string) string {
	if at := versionIn(tag); at != nil {
		return tag[:at[0]] + "#" + tag[at[1]:]
	}
	return tag
}

func versionIn(tag string) (best []int) {
	dots := -1
	for _, at := range versionNumber().FindAllStringIndex(tag, -1) {
		startsWord := at[0] == 0 || strings.ContainsAny(tag[at[0]-1:at[0]], "-_")
		if n := strings.Count(tag[at[0]:at[1]], "."); n > dots && startsWord {
			best, dots = at, n
		}
	}
	return best
}

// variant returns the words of a tag that say what kind of image it is: "readonly" for "1.2.0-rc1-readonly".
func variant(tag string) string {
	return strings.Join(slices.DeleteFunc(separators().Split(tag, -1), buildWord().MatchString), "-")
}

// IsVersionUpdate reports whether the later document's package at an index is the earlier one's at another exact
// version, and of the same variant. It looks only at the identifier and the version.
func IsVersionUpdate(earlier, later Document, index int) bool {
	if index >= len(earlier.Packages) || index >= len(later.Packages) {
		return false
	}
	was, is := earlier.Packages[index], later.Packages[index]
	if is.Registry != OCI {
		return was.Registry == is.Registry && was.Identifier == is.Identifier && isExact(is.Registry, is.Version)
	}
	old, next := was.image(), is.image()
	if !next.isExact() || old.repository != next.repository {
		return false
	}
	// The version field may repeat the tag or the digest, and must hold no other text.
	if is.Version != was.Version && is.Version != next.tag && is.Version != next.digest && !isExact(OCI, is.Version) {
		return false
	}
	// A tag such as 1 or 1.2 moves with every 1.2.x, so without a digest a tag is at least as precise as before.
	if next.digest == "" && (old.digest != "" || precision(next.tag) < max(1, precision(old.tag))) {
		return false
	}
	if next.tag != "" && variant(next.tag) != variant(old.tag) {
		return false
	}
	// A following pin does not guess among several images that changed at once.
	successor, err := successorOf(earlier, later, was)
	return err == nil && successor.PackageVersion() == is.PackageVersion()
}

// precision counts the numbers in a tag's version.
func precision(tag string) int {
	if at := versionIn(tag); at != nil {
		return strings.Count(tag[at[0]:at[1]], ".") + 1
	}
	return 0
}
