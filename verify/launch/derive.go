package launch

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

// ErrNeedsArguments says that the package cannot start without values that only the user can give.
var ErrNeedsArguments = errors.New("the package needs arguments that only you can give")

// CheckStartable says why Assay can write no command for a package of this kind and version, if it cannot.
func (p Package) CheckStartable() error {
	if _, known := runners[p.Registry]; known && !p.isStdio() {
		return fmt.Errorf("its package serves %.40q instead of stdio, so it has to be started by hand",
			p.Transport.Type)
	}
	_, err := p.Spec()
	return err
}

// Command returns the command that runs this version with all that the document fixes, or says why there is none.
// A container gets the named variables.
func (p Package) Command(variables []string) ([]string, error) {
	start, err := p.Start(variables)
	if err != nil {
		return nil, err
	}
	needed := func(in Input) bool {
		_, fixed := in.fixedValue()
		return !fixed && in.IsRequired()
	}
	if slices.ContainsFunc(p.Arguments, needed) || slices.ContainsFunc(p.runtime().open, needed) {
		return nil, ErrNeedsArguments
	}
	args := slices.Concat(p.fixedArguments()...)
	if err := refusePlaceholders(args); err != nil {
		return nil, err
	}
	return append(start, args...), nil
}

// WithoutOpenArguments returns the document's packages with only the arguments that it fixes. A command can then be
// derived, to which the user's own arguments are added.
func (d Document) WithoutOpenArguments() Document {
	packages := slices.Clone(d.Packages)
	for i, p := range packages {
		packages[i].Arguments = slices.DeleteFunc(slices.Clone(p.Arguments), func(in Input) bool {
			_, fixed := in.fixedValue()
			return !fixed
		})
	}
	return Document{Packages: packages}
}

// Start returns the part of [Package.Command] that ends with the package's name and version.
func (p Package) Start(variables []string) ([]string, error) {
	if err := p.CheckStartable(); err != nil {
		return nil, err
	}
	spec, _ := p.Spec()
	r := p.runtime()
	if r.unusable != "" {
		return nil, fmt.Errorf("its runtime argument %.80q is not an option of %s",
			r.unusable, runners[p.Registry].start[0])
	}
	if base, v := p.imageBase(), p.PackageVersion(); p.Registry == OCI && base != "" {
		if host, _, _ := strings.Cut(base, "/"); !strings.HasPrefix(v.Name, normalHost(host)+"/") {
			return nil, fmt.Errorf("its image %.200q is not at its registryBaseUrl %.200q", p.Identifier, p.BaseURL)
		}
	}
	if p.FileSHA256 != "" && p.Registry != OCI {
		return nil, fmt.Errorf("its package has a fileSha256, which %s cannot check", runners[p.Registry].start[0])
	}
	words := slices.Clone(runners[p.Registry].start)
	for _, o := range r.fixed {
		if err := o.checkHarmless(p.Registry); err != nil {
			return nil, err
		}
		words = append(words, o.words...)
	}
	for _, v := range p.fixedVariables() {
		switch {
		case slices.Contains(variables, v.name):
		case p.Registry == OCI:
			words = append(words, v.option().words...)
		case IsRunnerSetting(v.name):
			return nil, runnerSettingError(v.name)
		}
	}
	if p.Registry == OCI {
		for _, name := range variables {
			words = append(words, envOption(name).words...)
		}
	}
	if err := refusePlaceholders(words); err != nil {
		return nil, err
	}
	return append(words, spec), nil
}

// refusePlaceholders keeps a document from reading the user's variables. A launch cannot escape a placeholder.
func refusePlaceholders(words []string) error {
	if i := slices.IndexFunc(words, placeholder().MatchString); i >= 0 {
		return fmt.Errorf("its argument %.80q would be filled in from your environment", words[i])
	}
	return nil
}

func (in Input) isNamed() bool { return in.Type == "named" && in.Name != "" }

// fixedArguments returns the words of each package argument that the document spells out in full.
func (p Package) fixedArguments() (arguments [][]string) {
	for _, in := range p.Arguments {
		if value, fixed := in.fixedValue(); fixed && in.isNamed() {
			arguments = append(arguments, []string{in.Name, value})
		} else if fixed {
			arguments = append(arguments, []string{value})
		}
	}
	return arguments
}

// runtimeArguments are a package's runtime arguments, sorted by kind.
type runtimeArguments struct {
	// fixed are the options that the document spells out in full.
	fixed []Option
	// open are the options with a value that the user gives, by their long names.
	open []Input
	// variables are those that -e gives to a container.
	variables []Input
	// unusable is a fixed word that is not an option. The runner would take it for the package to run.
	unusable string
}

// runtime sorts the runtime arguments. It skips what documents repeat of the command, such as "run" and "-y".
func (p Package) runtime() (r runtimeArguments) {
	run := runners[p.Registry]
	for rest := p.RuntimeArguments; len(rest) > 0; {
		in := rest[0].asOption()
		rest = rest[1:]
		spelled := in.Name
		in.Name = run.longName(in.Name)
		if in.isNamed() && in.Value == "" && !run.isSwitch(in.Name) && len(rest) > 0 && p.isOptionValue(rest[0]) {
			in.Value, in.Variables, in.Choices = rest[0].Value, rest[0].Variables, rest[0].Choices
			rest = rest[1:]
		}
		switch value, fixed := in.fixedValue(); {
		case !in.isNamed() && fixed:
			if value != "run" && !slices.Contains(run.start, value) && !p.isNamedBy(value) {
				r.unusable = value
			}
		case run.isSwitch(in.Name) && (in.Value == "" || fixed):
			// A boolean without a value is the user's to switch on.
			if !fixed && in.Format == "boolean" && !in.Required {
				r.open = append(r.open, in)
			} else if value != "false" && !slices.Contains(run.cosmetic, in.Name) {
				r.fixed = append(r.fixed, Option{Name: in.Name, words: []string{spelled}})
			}
		case p.Registry == OCI && in.Name == "--env":
			if in.Name, in.Value, _ = strings.Cut(in.Value, "="); variableName().MatchString(in.Name) {
				in.Choices = nil
				r.variables = append(r.variables, in)
			} else if in.Name != "" {
				r.unusable = in.Name
			}
		case fixed:
			r.fixed = append(r.fixed, Option{Name: in.Name, Value: value, words: []string{spelled, value}})
		default:
			r.open = append(r.open, in)
		}
	}
	return r
}

// asOption gives an option its name and its value, also if the document has written it as a positional argument, or
// has put the value into the name.
func (in Input) asOption() Input {
	if !in.isNamed() && strings.HasPrefix(in.Value, "-") {
		in.Type, in.Required = "named", true
		in.Name, in.Value = cutOption(in.Value)
	} else if in.isNamed() && in.Value == "" {
		in.Name, in.Value = cutOption(in.Name)
	}
	return in
}

func cutOption(word string) (name, value string) {
	if i := strings.IndexAny(word, "= "); i > 0 {
		return word[:i], word[i+1:]
	}
	return word, ""
}

func (p Package) isOptionValue(in Input) bool {
	return !in.isNamed() && in.Value != "" && !strings.HasPrefix(in.Value, "-") && !p.isNamedBy(in.Value)
}

func (p Package) isNamedBy(word string) bool {
	return parseSpec(p.Registry, word).SamePackage(p.PackageVersion()) ||
		p.Registry == OCI && parseImage(word).repository == parseImage(p.Identifier).repository
}

// harmlessOption matches the options that a derived command keeps, as "NAME=VALUE". They limit the server, or say
// how it is run. Any other could choose other code, or give a container the host's files, network or privileges.
var harmlessOption = map[Registry]func() *regexp.Regexp{
	NPM:  lazy.Regexp(`^--(silent|offline|prefer-offline|prefer-online|ignore-scripts)=$`),
	PyPI: lazy.Regexp(`^--((offline|isolated|no-cache|no-build|no-progress|refresh)=|python=[\d.<>=,]+)$`),
	OCI: lazy.Regexp(`^--((init|read-only|no-healthcheck|quiet)=|network=(none|bridge)|ipc=(none|private)|` +
		`security-opt=no-new-privileges([:=]true)?|` +
		`(cap-drop|memory|memory-swap|cpus|pids-limit|shm-size|user|workdir|tmpfs|platform|pull|stop-timeout)=.+)$`),
}

func (o Option) checkHarmless(registry Registry) error {
	if harmless := harmlessOption[registry]; harmless == nil || !harmless().MatchString(o.Name+"="+o.Value) {
		return fmt.Errorf("it gives its runner the option %.120q, which you have to type yourself if you agree to it",
			strings.Join(o.words, " "))
	}
	return nil
}
