package verify

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// runsPackage reports whether the launch names the version that it runs.
func (r *Release) runsPackage() bool {
	d, _ := documentOf(r.manifest)
	_, ok := d.Find(r.launch.Command)
	return ok
}

// upgradeTo returns next as the pinned release's follower would use it, and what stands in the way.
func (r *Release) upgradeTo(t Trust, next *Release) (*Release, error) {
	led := &Release{
		manifest: next.manifest, evidence: next.evidence, approval: next.approval,
		pin: r.pin, launch: r.launch, runContext: r.runContext,
	}
	passed := func(code Code, why error) error {
		return problemf(code, "%s is approved but not followed, since %v; pin the server again to take it",
			next.manifest.Ref(), why)
	}
	if theirs, pinned := next.approval.Publisher, r.approval.Publisher; theirs != pinned {
		return led, passed(WrongPublisher, fmt.Errorf("it is %s's and the pin follows %s", theirs, pinned))
	}
	earlier, _ := documentOf(r.manifest)
	later, err := documentOf(next.manifest)
	if err == nil && next.manifest.Digest() != r.manifest.Digest() {
		led.launch, err = followLaunch(r.launch, earlier, later)
	}
	if err == nil {
		err = led.checkLaunch(t)
	}
	if err != nil {
		return led, passed(LaunchChanged, err)
	}
	return led, nil
}

// followLaunch is [updateLaunch] with nobody looking. A review stands in for the user's on what a server says and on
// its version. Where their credentials go, which ones, and what they have allowed it to run with stay their decision.
func followLaunch(l lock.Launch, earlier, later launch.Document) (lock.Launch, error) {
	if l.URL != "" {
		_, was := earlier.FindRemote(l.URL)
		if _, is := later.FindRemote(l.URL); was && !is {
			return l, errors.New("the pinned URL is not among the manifest's remotes")
		}
		return l, nil
	}
	move, err := launch.MoveCommand(earlier, later, l.Command)
	if err != nil {
		return l, err
	}
	if move.Drops {
		return l, errors.New("it drops or changes an argument or a variable that the pinned package fixes")
	}
	lacking := func(p launch.Package) (names []string) {
		for _, variable := range p.OpenVariables() {
			if variable.IsRequired() && !slices.Contains(l.Env, variable.Name) {
				names = append(names, variable.Name)
			}
		}
		return names
	}
	before := lacking(move.From)
	for _, name := range lacking(move.To) {
		if !slices.Contains(before, name) {
			return l, fmt.Errorf("it needs the variable %.80q", name)
		}
	}
	l.Command = move.Command
	return l, nil
}
