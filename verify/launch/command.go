package launch

import (
	"cmp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/lazy"
)

// A runner is the program that fetches and starts the packages of one registry.
type runner struct {
	// start begins every derived command.
	start []string
	// long gives the one name by which an option with several names is known here.
	long map[string]string
	// switches take no value, and valued options do. All of Docker's switches are listed, so it needs no valued.
	switches, valued []string
	// cosmetic switches change nothing about what runs.
	cosmetic []string
}

var runners = map[Registry]runner{
	NPM: {
		start: []string{"npx", "-y"},
		long:  map[string]string{"-y": "--yes", "-q": "--quiet", "-p": "--package", "-c": "--call"},
		switches: strings.Fields(`--yes --no --quiet -s --silent --verbose -f --force --offline --prefer-offline
			--prefer-online --ignore-scripts --ignore-existing --legacy-peer-deps`),
		valued: strings.Fields(`--package --call --registry --cache --userconfig --node-options --loglevel --prefix
			-C -w`),
		cosmetic: []string{"--yes", "--quiet"},
	},
	PyPI: {
		start: []string{"uvx"},
		long:  map[string]string{"-q": "--quiet", "-p": "--python", "-n": "--no-cache", "-w": "--with"},
		switches: strings.Fields(`--quiet -qq -v --verbose --offline --isolated --no-cache --no-build --no-progress
			--refresh -U --upgrade --reinstall --native-tls --system-certs --managed-python --compile-bytecode
			--preview`),
		valued: strings.Fields(`--python --from --with --with-editable --with-requirements --directory --project
			--index --default-index -i --index-url --extra-index-url --index-strategy -f --find-links --prerelease
			--exclude-newer -c --constraints --overrides --resolution --refresh-package --reinstall-package
			-P --upgrade-package --python-preference --color -C`),
		cosmetic: []string{"--quiet"},
	},
	OCI: {
		start: []string{"docker", "run", "-i", "--rm"},
		long: map[string]string{
			"-i": "--interactive", "-t": "--tty", "-d": "--detach", "-q": "--quiet", "-P": "--publish-all",
			"-e": "--env", "-v": "--volume", "-p": "--publish", "-u": "--user", "-w": "--workdir",
			"-m": "--memory", "--net": "--network",
		},
		switches: strings.Fields(`--interactive --tty --detach --quiet --publish-all --rm --init --read-only
			--privileged --no-healthcheck --oom-kill-disable --sig-proxy --disable-content-trust --use-api-socket
			--help`),
		cosmetic: []string{"--interactive", "--rm"},
	},
}

func (r runner) longName(name string) string { return cmp.Or(r.long[name], name) }

func (r runner) isSwitch(name string) bool { return slices.Contains(r.switches, r.longName(name)) }

// A Command is an npx, uvx or "docker run" command.
type Command struct {
	Registry Registry
	// Options are the runner's own.
	Options []Option
	// Spec is the package or image, and Arguments go to it. After --package or --from, Spec is a program's name.
	Spec      string
	Arguments []string

	words []string
}

// An Option is one option of a runner.
type Option struct {
	// Name is the long name, where there is one.
	Name, Value string
	// words are the option as it was written. They are empty for all but the first in a group such as -it.
	words []string
}

// ParseCommand reads a command. It returns false for any other program, and after an option that it does not
// know, since the word behind such an option may be either its value or the package.
func ParseCommand(words []string) (Command, bool) {
	c := Command{words: words}
	if len(words) < 2 {
		return Command{}, false
	}
	rest := words[1:]
	switch program := ProgramName(words[0]); {
	case program == "npx":
		c.Registry = NPM
	case program == "uvx":
		c.Registry = PyPI
	case program == "docker" && rest[0] == "run":
		c.Registry, rest = OCI, rest[1:]
	default:
		return Command{}, false
	}
	for len(rest) > 0 && strings.HasPrefix(rest[0], "-") {
		options := parseOption(c.Registry, rest)
		if options == nil {
			return Command{}, false
		}
		c.Options, rest = append(c.Options, options...), rest[len(options[0].words):]
	}
	if len(rest) == 0 {
		return Command{}, false
	}
	c.Spec, c.Arguments = rest[0], rest[1:]
	return c, true
}

// parseOption reads the option that words start with, or a group of short ones. It returns nil if it cannot.
func parseOption(registry Registry, words []string) []Option {
	r, word := runners[registry], words[0]
	if word == "-" || word == "--" {
		return nil
	}
	var options []Option
	name, value, joined := strings.Cut(word, "=")
	if registry == OCI && word[1] != '-' {
		// Docker reads -it as two switches, and -eNAME as an option with its value.
		for len(word) > 2 && word[2] != '=' && r.isSwitch(word[:2]) {
			options, word = append(options, Option{Name: r.longName(word[:2])}), "-"+word[2:]
		}
		name, value, joined = word[:2], strings.TrimPrefix(word[2:], "="), len(word) > 2
	}
	used := 1
	if name = r.longName(name); !joined && !r.isSwitch(name) {
		if len(words) < 2 || registry != OCI && !slices.Contains(r.valued, name) {
			return nil
		}
		value, used = words[1], 2
	}
	if r.isSwitch(name) && value == "true" {
		value = ""
	}
	options = append(options, Option{Name: name, Value: value})
	options[0].words = words[:used]
	return options
}

// LookUpOption says how [ParseCommand] reads one word among a runner's options: the option's long name, and
// whether the next word is its value. It returns false for an option that ParseCommand does not know.
func LookUpOption(registry Registry, word string) (name string, takesValue, known bool) {
	options := parseOption(registry, []string{word, ""})
	if options == nil {
		return "", false, false
	}
	return options[len(options)-1].Name, len(options[0].words) == 2, true
}

// ProgramName returns "npx" for any of its paths, on any system.
func ProgramName(path string) string {
	name := strings.ToLower(path[strings.LastIndexAny(path, `/\`)+1:])
	return strings.TrimSuffix(strings.TrimSuffix(name, ".exe"), ".cmd")
}

// PackageVersion returns the version that the command's spec names.
func (c Command) PackageVersion() PackageVersion { return parseSpec(c.Registry, c.Spec) }

// IsPlain reports whether the runner's options do no more than those of a derived command: they keep it from
// asking, and pass variables on by name.
func (c Command) IsPlain() bool {
	return !slices.ContainsFunc(c.Options, func(o Option) bool { return !c.isPlain(o) })
}

func (c Command) isPlain(o Option) bool {
	return o.Value == "" && slices.Contains(runners[c.Registry].cosmetic, o.Name) || c.passes(o)
}

// SelectsOtherCode reports whether an option could make the runner start something else than its package or image.
func (c Command) SelectsOtherCode() bool {
	return slices.ContainsFunc(c.Options, func(o Option) bool {
		if c.Registry == OCI {
			return o.Name == "--entrypoint" || o.Name == "--health-cmd"
		}
		return !c.isPlain(o) && o.checkHarmless(c.Registry) != nil
	})
}

// WithImageDigest returns a docker command that names its image by this digest.
func (c Command) WithImageDigest(digest string) Command {
	c.Spec = image{repository: parseImage(c.Spec).repository, digest: digest}.String()
	return c
}

// passes reports whether the option hands one of the runner's own variables to a container.
func (c Command) passes(o Option) bool {
	return c.Registry == OCI && o.Name == "--env" && variableName().MatchString(o.Value)
}

// Passes reports whether the server gets the runner's variable of that name. A container gets only those named by -e.
func (c Command) Passes(name string) bool {
	return c.Registry != OCI || c.has(Option{Name: "--env", Value: name})
}

func (c Command) has(wanted Option) bool { return slices.ContainsFunc(c.Options, wanted.equal) }

func (o Option) equal(other Option) bool { return o.Name == other.Name && o.Value == other.Value }

// Words returns the command with its present options, spec and arguments.
func (c Command) Words() []string {
	words := slices.Clone(c.words[:1])
	if c.Registry == OCI {
		words = append(words, "run")
	}
	for _, o := range c.Options {
		words = append(words, o.words...)
	}
	return slices.Concat(words, []string{c.Spec}, c.Arguments)
}

// without removes options. One that is part of a group such as -it stays.
func (c Command) without(unwanted func(Option) bool) Command {
	var kept []Option
	for i, o := range c.Options {
		grouped := o.words == nil || i+1 < len(c.Options) && c.Options[i+1].words == nil
		if grouped || !unwanted(o) {
			kept = append(kept, o)
		}
	}
	c.Options = kept
	return c
}

// WithVariables returns the command so that it passes these variables to its container, and no others by name.
func (c Command) WithVariables(names []string) Command {
	if c.Registry != OCI {
		return c
	}
	c = c.without(c.passes)
	for _, name := range names {
		c.Options = append(c.Options, envOption(name))
	}
	return c
}

func envOption(value string) Option {
	return Option{Name: "--env", Value: value, words: []string{"-e", value}}
}

// token matches a word of a command, or of the shell's command line within one word.
var token = lazy.Regexp(`[^\s"';&|()]+`)

// Uses reports whether one of the programs is named anywhere in the command, as in sh -c "uvx notes".
func Uses(command []string, programs ...string) bool {
	return slices.ContainsFunc(token().FindAllString(strings.Join(command, " "), -1), func(word string) bool {
		return slices.Contains(programs, ProgramName(word))
	})
}
