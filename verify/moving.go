package verify

import (
	"cmp"
	"slices"

	"github.com/assay-mcp/assay/verify/lock"
)

// spec returns the word by which a command names exactly this version, or "".
func (p serverPackage) spec() string {
	if command := p.command(nil); command != nil {
		return command[len(command)-1]
	}
	return ""
}

// names returns the package whose version a launch spells out. That is wider than [sources.runs]:
// "docker run -v … IMAGE:1.0" is not bound by the signature, but runs 1.0 until that word changes.
func (s sources) names(l lock.Launch) (serverPackage, bool) {
	if p, _, ok := s.runs(l); ok {
		return p, true
	}
	for _, p := range s.Packages {
		if spec := p.spec(); spec != "" && slices.Contains(l.Command, spec) {
			return p, true
		}
	}
	return serverPackage{}, false
}

// move returns a launch that names one of the earlier release's packages, with this release's version of it.
func (s sources) move(earlier sources, l lock.Launch) (lock.Launch, bool) {
	was, ok := earlier.names(l)
	for _, p := range s.Packages {
		if ok && p.spec() != "" && p.RegistryType == was.RegistryType && p.unversioned() == was.unversioned() {
			l.Command = slices.Clone(l.Command)
			l.Command[slices.Index(l.Command, was.spec())] = p.spec()
			return l, true
		}
	}
	return l, false
}

// runsPackage reports whether the launch names the version that it runs.
func (r *Release) runsPackage() bool {
	s, _ := sourcesOf(r.manifest)
	_, ok := s.names(r.launch)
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
		then, _ := sourcesOf(r.manifest)
		now, _ := sourcesOf(next.manifest)
		var moved bool
		if led.launch, moved = now.move(then, r.launch); !moved {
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
		p, _ := s.names(r.launch)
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
