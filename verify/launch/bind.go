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
				call.nameWrongArgument(p.Arguments, c.Arguments))
		}
		return nil
	})
}

// maxSearchedArguments limits the search for an argument to name in an error.
const maxSearchedArguments = 64

// nameWrongArgument returns the end of a sentence that names an argument which is extra, missing or wrong, if it
// finds one. It names none once the placeholders are filled in, because their values may be secret.
func (call Invocation) nameWrongArgument(declared []Input, args []string) string {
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
	for _, in := range declared {
		isGiven := func(word string) bool { return word == in.Name || strings.HasPrefix(word, in.Name+"=") }
		if in.isNamed() && in.IsRequired() && !slices.ContainsFunc(args, isGiven) {
			return fmt.Sprintf(": it needs %.80q", in.Name)
		}
	}
	for i := range slices.Backward(args) {
		without := slices.Concat(args[:i], args[i+1:])
		if call.matchesArguments(declared, without) || call.matchesArguments(declared, args[:i]) {
			return fmt.Sprintf(": it has no place for %.80q", args[i])
		}
	}
	for _, in := range declared {
		if at := slices.Index(args, in.Name) + 1; at > 0 && at < len(args) && len(in.Choices) > 0 &&
			!call.accepts(in, args[at]) {
			return fmt.Sprintf(": %.80q takes one of %.200q", in.Name, strings.Join(in.Choices, ", "))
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
	for _, p := range sortByMatch(d.entriesOf(c.PackageVersion()), call.Command) {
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
