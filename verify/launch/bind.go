package launch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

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

// Runs returns the package if the command starts it as the document says: by the usual runner, from where the
// document has it, with every option that the document fixes and none that it does not declare. The errors repeat
// nothing from the command.
func (d Document) Runs(command []string) (Package, error) {
	return d.bind(Invocation{Command: command}, func(Package, Command) error { return nil })
}

// Bind is [Document.Runs], and the server's arguments and variables must be those that the package declares, too.
func (d Document) Bind(call Invocation) (Package, error) {
	return d.bind(call, func(p Package, c Command) error {
		if err := call.checkVariables(p, c); err != nil {
			return err
		}
		if !call.takes(p.Arguments, c.Arguments) {
			return errors.New("the arguments are not those that the manifest's package declares")
		}
		return nil
	})
}

func (d Document) bind(call Invocation, check func(Package, Command) error) (Package, error) {
	c, ok := ParseCommand(call.Command)
	if !ok || call.Command[0] != runners[c.Registry].start[0] || strings.Contains(c.Spec, "[") {
		return Package{}, ErrNoPackage
	}
	listings := byFit(d.listingsOf(parseSpec(c.Registry, c.Spec)), call.Command)
	var first error
	for _, p := range listings {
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
	if r.stray != "" {
		return fmt.Errorf("the manifest's package has the runtime argument %.80q, which no command can keep", r.stray)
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
			// An option of npx or uvx can choose other code, so its value is never the user's.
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

// asVariable returns what binds the value of a variable or a header. Servers read booleans in many spellings.
func (in Input) asVariable() Input {
	if _, fixed := in.Fixed(); fixed && in.isUsers() {
		in.Value = ""
	}
	in.Format = ""
	return in
}

func (call Invocation) accepts(in Input, value string) bool {
	if _, fixed := in.Fixed(); !fixed && call.Env == nil && placeholder().MatchString(value) {
		return true
	}
	return in.Accepts(value)
}

// checkVariables matters since a variable such as NODE_OPTIONS runs other code as surely as a command does.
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
		if value := lookup(call.Env, name); value != "" && !declared[i].asVariable().Accepts(value) {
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

// takes reports whether args are declared arguments, with all that are fixed or required among them. They come in
// the declared order, or with the fixed ones first, which is what adding to a derived command gives.
func (call Invocation) takes(declared []Input, args []string) bool {
	if newArgumentMatcher(call, declared, args).match(0, 0) {
		return true
	}
	var fixed, open []Input
	seenPositional, valueDue := false, false
	for _, in := range declared {
		value, isFixed := in.Fixed()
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

// An argumentMatcher reads a command's arguments as a package's. Fixed and positional arguments have their places.
// An open option may stand anywhere after the fixed arguments that are declared before it: any earlier, it could
// swallow one of those as its value.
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
		_, m.fixed[i] = in.Fixed()
	}
	return m
}

// match reports whether the arguments from at on can be read, with the places before next used up.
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
		floats := in.isNamed() && !m.fixed[i]
		after := next
		if !floats {
			after = i + 1
		}
		// The last place may be used again, if it repeats.
		inReach := floats || placeReachable && i >= next-1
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
		if i >= next && !floats && in.IsRequired() {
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
