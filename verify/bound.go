package verify

import (
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

const boundRule = "the trust here allows only launches that the signature binds, and "

// checkBound is [checkLaunch] under bound_launches: all that decides what runs must be the publisher's word.
func checkBound(m *manifest.Manifest, l lock.Launch) error {
	if slices.ContainsFunc(l.Headers, func(h lock.Header) bool { return strings.EqualFold(h.Name, "Host") }) {
		return problemf(LaunchChanged, boundRule+"a Host header could lead to another server at the same address")
	}
	s, err := sourcesOf(m)
	if err != nil || l.IsZero() || l.URL != "" && s.serves(l.URL) {
		return err
	}
	p, args, ok := s.runs(l)
	if !ok {
		return problemf(LaunchChanged, boundRule+"%s is none of the manifest's packages or remotes", lock.Launch{Command: l.Command, URL: l.URL})
	}
	// A variable such as NODE_OPTIONS runs other code as surely as a command does.
	for _, name := range l.Env {
		if !slices.ContainsFunc(p.Environment, func(variable input) bool { return variable.Name == name }) {
			return problemf(LaunchChanged, boundRule+"the manifest's package does not name the variable %s", name)
		}
	}
	if !p.takes(args) {
		return problemf(LaunchChanged, boundRule+"the arguments are not those that the manifest's package declares")
	}
	return nil
}

// checkFilled is [checkBound] for what the placeholders have become, since a repository's entry
// supplies their values. The errors repeat none of those.
func checkFilled(m *manifest.Manifest, l lock.Launch, t capture.Target) error {
	if l.URL != "" {
		for _, name := range (lock.Launch{URL: l.URL}).Variables() {
			if !staysInPlace(l.URL, name, os.Getenv(name)) {
				return problemf(LaunchChanged, boundRule+"the value of %s would lead the URL away from the manifest's remote", name)
			}
		}
		return nil
	}
	s, err := sourcesOf(m)
	if p, args, ok := s.runs(lock.Launch{Command: t.Command, Env: l.Env}); err == nil && (!ok || !p.takes(args)) {
		return problemf(LaunchChanged, boundRule+"with its variables filled in, the arguments are not those that the manifest's package declares")
	}
	return err
}

// staysInPlace reports whether a variable's value is one label of the host, one segment of the path or one value of the query.
func staysInPlace(url, name, value string) bool {
	before, _, _ := strings.Cut(url, "${"+name+"}")
	switch {
	case strings.Contains(before, "?"):
		return !strings.ContainsAny(value, "&#")
	case strings.Count(before, "/") > 2:
		return !strings.ContainsAny(value, `/\?#%`) && strings.Trim(value, ".") != ""
	}
	return !strings.ContainsFunc(value, func(c rune) bool {
		return c > unicode.MaxASCII || c != '-' && c != '_' && !unicode.IsLetter(c) && !unicode.IsDigit(c)
	})
}

// takes reports whether args are the package's fixed arguments, in order, and then others that it leaves to the user.
func (p serverPackage) takes(args []string) bool {
	var fixed []string
	var open []input
	for _, a := range p.Arguments {
		if words, _ := fixedArguments([]input{a}); len(words) > 0 {
			fixed = append(fixed, words...)
		} else {
			open = append(open, a)
		}
	}
	positional, valueDue := slices.ContainsFunc(open, func(a input) bool { return a.Type != "named" }), false
	for _, arg := range args {
		name, _, joined := strings.Cut(arg, "=")
		named := slices.ContainsFunc(open, func(a input) bool { return a.Type == "named" && a.Name == name })
		switch {
		case len(fixed) > 0 && arg == fixed[0]:
			fixed = fixed[1:]
		// Before the fixed ones, a word could be another subcommand, or an option could swallow the right one.
		case len(fixed) > 0, !named && (strings.HasPrefix(arg, "-") || !positional && !valueDue):
			return false
		}
		valueDue = named && !joined
	}
	return len(fixed) == 0
}

// checkLaunch holds the release's launch against its manifest, as strictly as the trust says.
func (r *Release) checkLaunch(t Trust) error {
	note, err := checkLaunch(r.manifest, r.launch)
	if err == nil && t.BoundLaunches {
		return checkBound(r.manifest, r.launch)
	}
	if note != nil {
		r.note(note)
	}
	return err
}
