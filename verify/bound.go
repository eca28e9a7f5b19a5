package verify

import (
	"cmp"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// checkBound is [checkLaunch] under bound_launches: all that decides what runs must be the publisher's word.
func checkBound(m *manifest.Manifest, l lock.Launch) error {
	s, err := sourcesOf(m)
	if err != nil || l.IsZero() || l.URL != "" && s.serves(l.URL) {
		return err
	}
	const rule = "the trust here allows only launches that the signature binds, and "
	p, args, ok := s.runs(l)
	if !ok {
		return problemf(LaunchChanged, rule+"%s is none of the manifest's packages or remotes", lock.Launch{Command: l.Command, URL: l.URL})
	}
	// A variable such as NODE_OPTIONS runs other code as surely as a command does.
	for _, name := range l.Env {
		if !slices.ContainsFunc(p.Environment, func(variable input) bool { return variable.Name == name }) {
			return problemf(LaunchChanged, rule+"the manifest's package does not name the variable %s", name)
		}
	}
	if !p.takes(args) {
		return problemf(LaunchChanged, rule+"the arguments are not those that the manifest's package declares")
	}
	return nil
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

// runsPackage reports whether the launch names the version that it runs.
func (r *Release) runsPackage() bool {
	s, _ := sourcesOf(r.manifest)
	_, _, ok := s.runs(r.launch)
	return ok
}

// leadTo returns next as the pinned release's follower would use it, and what stands in the way.
// A review stands in for the user's on what a server says and on its version. Where their
// credentials go, and which ones, stays their own decision.
func (r *Release) leadTo(t Trust, next *Release) (*Release, error) {
	led := &Release{manifest: next.manifest, evidence: next.evidence, approval: next.approval, pin: r.pin, launch: r.launch, place: r.place}
	passed := func(code Code, why string, args ...any) (*Release, error) {
		return led, problemf(code, "%s is approved but not followed, since "+why+"; pin the server again to take it", append([]any{next.manifest.Ref()}, args...)...)
	}
	if next.approval.Publisher != r.approval.Publisher {
		return passed(WrongPublisher, "it is %s's and the pin follows %s", next.approval.Publisher, r.approval.Publisher)
	}
	if r.runsPackage() {
		var moved bool
		if led.launch, moved = MoveLaunch(r.manifest.Contents().Server, next.manifest.Contents().Server, r.launch); !moved {
			return passed(LaunchChanged, "it no longer has the pinned package")
		}
		if name := newlyRequired(r, led); name != "" {
			return passed(LaunchChanged, "it needs the variable %.80q", name)
		}
	}
	if err := led.checkLaunch(t); err != nil {
		return passed(LaunchChanged, "%v", err)
	}
	return led, nil
}

// newlyRequired returns a variable that the later release's package cannot do without, and would not get.
func newlyRequired(earlier, later *Release) string {
	lacking := func(r *Release) (names []string) {
		s, _ := sourcesOf(r.manifest)
		p, _, _ := s.runs(r.launch)
		for _, variable := range p.Environment {
			if variable.Required && !slices.Contains(r.launch.Env, variable.Name) {
				names = append(names, variable.Name)
			}
		}
		return names
	}
	before := lacking(earlier)
	return cmp.Or(slices.DeleteFunc(lacking(later), func(name string) bool { return slices.Contains(before, name) })...)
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
