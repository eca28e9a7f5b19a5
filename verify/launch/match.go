package launch

import (
	"cmp"
	"errors"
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

// Match returns the package that a command runs in any version, and reports whether the version is the same. Unlike
// [Document.Find], it accepts no mirror, and no option of the runner that could select other code.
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

// ErrNoPackage says that a command is not the plain npx, uvx or docker command of any package of the document.
var ErrNoPackage = errors.New("the command runs none of the document's packages")

// An Invocation is a command with the variables that it gets.
type Invocation struct {
	Command []string
	// Named are the variables that the launch passes on.
	Named []string
	// Env is the command's environment as NAME=value, once its placeholders are filled in. While it is nil, a
	// placeholder stands for any value that the user may give.
	Env []string
}

// Runs returns the package if the command starts it as the document says: with the usual runner, from the same source,
// with every option that the document fixes, and with none that it does not declare. The errors repeat nothing from the
// command.
func (d Document) Runs(command []string) (Package, error) {
	return d.bind(Invocation{Command: command}, func(Package, Command) error { return nil })
}

// Bind is [Document.Runs], but also requires the arguments and variables that the package declares.
func (d Document) Bind(call Invocation) (Package, error) {
	return d.bind(call, func(p Package, c Command) error {
		if err := call.checkVariables(p, c); err != nil {
			return err
		}
		if !call.matchesArguments(p.Arguments, c.Arguments) {
			return errors.New("the arguments are not those that the manifest's package declares" +
				call.nameExtraArgument(p.Arguments, c.Arguments))
		}
		return nil
	})
}

// maxSearchedArguments limits the search for an argument to name in an error.
const maxSearchedArguments = 64

// nameExtraArgument returns the end of a sentence that names the first argument which is not declared, if it finds
// one. It names none once the placeholders are filled in, because their values may be secret.
func (call Invocation) nameExtraArgument(declared []Input, args []string) string {
	if call.Env != nil || len(args) > maxSearchedArguments {
		return ""
	}
	for _, word := range args {
		name, _, _ := strings.Cut(word, "=")
		isDeclared := slices.ContainsFunc(declared, func(in Input) bool { return in.Name == name || in.Value == word })
		if strings.HasPrefix(name, "-") && !isDeclared {
			return fmt.Sprintf(": it has no %.80q", name)
		}
	}
	for i := range slices.Backward(args) {
		without := slices.Concat(args[:i], args[i+1:])
		if call.matchesArguments(declared, without) || call.matchesArguments(declared, args[:i]) {
			return fmt.Sprintf(": it has no place for %.80q", args[i])
		}
	}
	return ""
}

func (d Document) bind(call Invocation, check func(Package, Command) error) (Package, error) {
	c, ok := ParseCommand(call.Command)
	if !ok || call.Command[0] != runners[c.Registry].start[0] || strings.Contains(c.Spec, "[") {
		return Package{}, ErrNoPackage
	}
	var first error
	for _, p := range sortByMatch(d.entriesOf(parseSpec(c.Registry, c.Spec)), call.Command) {
		err := cmp.Or(call.checkOptions(p, c), check(p, c))
		if err == nil {
			return p, nil
		}
		first = cmp.Or(first, err)
	}
	return Package{}, cmp.Or(first, ErrNoPackage)
}

func (call Invocation) checkOptions(p Package, c Command) error {
	r := p.runtime()
	if r.unusable != "" {
		return fmt.Errorf("the manifest's package has the runtime argument %.80q, which no command can keep",
			r.unusable)
	}
	fixed := p.fixedOptions()
	for _, o := range fixed {
		name, _, _ := strings.Cut(o.Value, "=")
		if !c.has(o) && (o.Name != "--env" || !c.Passes(name)) {
			return fmt.Errorf("the command lacks %.120q, which the manifest's package fixes",
				strings.Join(o.words, " "))
		}
	}
	used := make([]bool, len(r.open))
	for _, o := range c.Options {
		if c.isPlain(o) || slices.ContainsFunc(fixed, o.equal) || call.setsOpenVariable(p, o) {
			continue
		}
		declared := false
		for i, in := range r.open {
			// An option of npx or uvx can select other code, so the user may never choose its value.
			fits := p.Registry == OCI && in.Name == o.Name && (!used[i] || in.Repeated)
			if fits && call.accepts(in, cmp.Or(o.Value, "true")) {
				declared, used[i] = true, true
				break
			}
		}
		if !declared {
			return fmt.Errorf("the command gives %s an option that the manifest's package does not declare", c.words[0])
		}
	}
	for i, in := range r.open {
		if !used[i] && in.IsRequired() {
			return fmt.Errorf("the command lacks the option %.80q, which the manifest's package requires", in.Name)
		}
	}
	return nil
}

func (call Invocation) setsOpenVariable(p Package, o Option) bool {
	name, value, _ := strings.Cut(o.Value, "=")
	return p.Registry == OCI && o.Name == "--env" && slices.ContainsFunc(p.OpenVariables(), func(in Input) bool {
		return in.Name == name && call.accepts(in.asVariable(), value)
	})
}

// asVariable returns the rules for the value of a variable or a header. It drops the format, because servers accept
// many spellings of a boolean.
func (in Input) asVariable() Input {
	if _, fixed := in.fixedValue(); fixed && in.isUserSupplied() {
		in.Value = ""
	}
	in.Format = ""
	return in
}

func (call Invocation) accepts(in Input, value string) bool {
	if _, fixed := in.fixedValue(); !fixed && call.Env == nil && placeholder().MatchString(value) {
		return true
	}
	return in.accepts(value)
}

// checkVariables is needed because a variable such as NODE_OPTIONS can run other code, just as a command can.
func (call Invocation) checkVariables(p Package, c Command) error {
	names := slices.Clone(call.Named)
	for _, o := range c.Options {
		if c.passes(o) {
			names = append(names, o.Value)
		}
	}
	declared := p.Environment()
	for _, name := range names {
		i := slices.IndexFunc(declared, func(in Input) bool { return in.Name == name })
		if i < 0 {
			return fmt.Errorf("the manifest's package does not name the variable %s", name)
		}
		if value := lookup(call.Env, name); value != "" && !declared[i].asVariable().accepts(value) {
			return fmt.Errorf("the value of %s is not one that the manifest's package allows", name)
		}
	}
	if call.Env == nil {
		return nil
	}
	env := p.Environ(call.Env, call.Named)
	for _, v := range p.fixedVariables() {
		if (p.Registry != OCI || c.Passes(v.name)) && lookup(env, v.name) != v.value {
			return fmt.Errorf("the server would not get the value that the manifest's package fixes for %.80q", v.name)
		}
	}
	return nil
}

// matchesArguments reports whether args are declared, and include all that are fixed or required. They may be in the
// declared order, or have the fixed ones first, as happens when a user adds to a derived command.
func (call Invocation) matchesArguments(declared []Input, args []string) bool {
	if newArgumentMatcher(call, declared, args).match(0, 0) {
		return true
	}
	var fixed, open []Input
	seenPositional, valueDue := false, false
	for _, in := range declared {
		value, isFixed := in.fixedValue()
		isFlag := strings.HasPrefix(value, "-")
		switch {
		case !isFixed && !in.isNamed() && valueDue, isFixed && !in.isNamed() && !isFlag && seenPositional:
			// Another order would give a word another meaning.
			return false
		case isFixed:
			fixed = append(fixed, in)
		default:
			open, seenPositional = append(open, in), seenPositional || !in.isNamed()
		}
		valueDue = isFixed && !in.isNamed() && isFlag && !strings.Contains(value, "=")
	}
	return newArgumentMatcher(call, append(fixed, open...), args).match(0, 0)
}

// An argumentMatcher matches a command's arguments to those that a package declares. Fixed and positional arguments
// must keep their order. An option that the user fills in may come anywhere after the fixed arguments that are declared
// before it. If it came earlier, it could take one of those as its value.
type argumentMatcher struct {
	call     Invocation
	declared []Input
	fixed    []bool
	args     []string
	// uses counts how often each declared argument has been given.
	uses []int
	// failed has the pairs of positions from which no match was found, so that none is tried twice.
	failed map[[2]int]bool
}

func newArgumentMatcher(call Invocation, declared []Input, args []string) *argumentMatcher {
	m := &argumentMatcher{call: call, declared: declared, args: args, failed: map[[2]int]bool{}}
	m.fixed, m.uses = make([]bool, len(declared)), make([]int, len(declared))
	for i, in := range declared {
		_, m.fixed[i] = in.fixedValue()
	}
	return m
}

// match reports whether args[at:] match, given that the positions before next are used.
func (m *argumentMatcher) match(at, next int) bool {
	if at == len(m.args) {
		for i, in := range m.declared {
			if m.uses[i] == 0 && (m.fixed[i] || in.IsRequired()) {
				return false
			}
		}
		return true
	}
	if m.failed[[2]int{at, next}] {
		return false
	}
	fixedRemain := slices.Contains(m.fixed[next:], true)
	placeReachable := true
	for i, in := range m.declared {
		movable := in.isNamed() && !m.fixed[i]
		after := next
		if !movable {
			after = i + 1
		}
		// The last place may be used again, if it repeats.
		inReach := movable || placeReachable && i >= next-1
		if inReach && (m.uses[i] == 0 || in.Repeated) {
			if n := m.read(in, m.args[at:], fixedRemain); n > 0 {
				m.uses[i]++
				if m.match(at+n, after) {
					return true
				}
				m.uses[i]--
			}
		}
		if i >= next && m.fixed[i] {
			break
		}
		if i >= next && !movable && in.IsRequired() {
			placeReachable = false
		}
	}
	m.failed[[2]int{at, next}] = true
	return false
}

// read returns how many of the words are this argument, or 0.
func (m *argumentMatcher) read(in Input, words []string, fixedRemain bool) int {
	// A word that starts with a dash is an option to the server, unless the document chose that start.
	isValue := func(word string) bool {
		chosen := strings.HasPrefix(in.template().texts[0], "-") || len(in.Choices) > 0 || in.Format == "number"
		return (chosen || !strings.HasPrefix(word, "-")) && m.call.accepts(in, word)
	}
	if !in.isNamed() {
		if isValue(words[0]) {
			return 1
		}
		return 0
	}
	if value, joined := strings.CutPrefix(words[0], in.Name+"="); joined && m.call.accepts(in, value) {
		return 1
	}
	switch {
	case words[0] != in.Name:
	case len(words) > 1 && isValue(words[1]):
		return 2
	case in.Value != "":
	case in.Format == "boolean":
		return 1
	// Real documents often leave out that a flag is boolean.
	case in.Format == "" && in.ValueHint == "" && len(in.Choices) == 0 && !fixedRemain:
		return 1
	}
	return 0
}
