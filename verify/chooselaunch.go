package verify

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// maxReasons limits the message about a document from which no launch can be derived.
const maxReasons = 4

// DeriveLaunch returns the launch that a server.json describes, or says why there is none. The document is not signed,
// so the launch gets the given variables and headers, and none that the document names. A package is preferred to a
// remote, unless there are headers.
func DeriveLaunch(d launch.Document, given lock.Launch) (lock.Launch, error) {
	l, err := deriveLaunch(d, func(launch.Package) []string { return given.Env })
	if url := firstURL(d); len(given.Headers) > 0 && url != "" {
		l, err = lock.Launch{URL: url}, nil
	}
	if err != nil {
		return l, err
	}
	if l.IsZero() {
		return l, fmt.Errorf("%s; import it alone, with -- COMMAND or --url URL", whyNoLaunch(d))
	}
	l = l.WithHeadersOf(given)
	if l.URL != "" {
		l.Env = given.Env
	}
	return l, l.Check()
}

// deriveLaunch returns the first launch that the document describes in full. It returns the zero launch if the document
// has nothing that Assay can start, and an error if a package has a part that a command cannot keep.
func deriveLaunch(d launch.Document, variables func(launch.Package) []string) (lock.Launch, error) {
	var refused []launch.PackageVersion
	var refusal error
	for _, p := range d.Packages {
		// Another variant of a refused package could be the one with more rights, so it is not used instead.
		if p.CheckStartable() != nil || slices.ContainsFunc(refused, p.PackageVersion().SamePackage) {
			continue
		}
		env := slices.Compact(slices.Sorted(slices.Values(variables(p))))
		command, err := p.Command(env)
		if err == nil {
			return lock.Launch{Command: command, Env: env}, nil
		}
		refused = append(refused, p.PackageVersion())
		if refusal != nil {
			continue
		}
		refusal = fmt.Errorf("no launch is derived from the document, since %w; give one with -- COMMAND", err)
		if errors.Is(err, launch.ErrNeedsArguments) {
			start, _ := p.Start(env)
			refusal = fmt.Errorf("%w; end the command with: -- %s ARGUMENTS", err, lock.Launch{Command: start})
		}
	}
	if url := firstURL(d); url != "" {
		return lock.Launch{URL: url}, nil
	}
	return lock.Launch{}, refusal
}

func firstURL(d launch.Document) string {
	for _, r := range d.Remotes {
		if url, err := r.FixedURL(); err == nil {
			return url
		}
	}
	return ""
}

// whyNoLaunch explains why [deriveLaunch] has returned the zero launch.
func whyNoLaunch(d launch.Document) string {
	var reasons []string
	for _, p := range d.Packages {
		reasons = append(reasons, fmt.Sprint(p.CheckStartable()))
	}
	for _, r := range d.Remotes {
		_, err := r.FixedURL()
		reasons = append(reasons, fmt.Sprint(err))
	}
	reasons = slices.Compact(reasons)
	if len(reasons) == 0 {
		reasons = []string{"it names no package and no remote"}
	}
	return strings.Join(reasons[:min(len(reasons), maxReasons)], "; ")
}

// WhyNoLaunch explains why a pin that was given no command or URL has none from the release's manifest either.
func WhyNoLaunch(r *Release) string {
	d, _ := documentOf(r.manifest)
	return whyNoLaunch(d)
}

// chooseLaunch returns the launch for a new pin of m: the one given, else the previous pin's moved
// to the new version, else one derived from m. For an unsigned pin, m is nil.
func chooseLaunch(given lock.Launch, past pinHistory, m *manifest.Manifest) (lock.Launch, error) {
	if !given.IsZero() {
		return given, nil
	}
	d, err := documentOf(m)
	if err != nil {
		return given, err
	}
	old := past.pin
	if old == nil || old.Launch.IsZero() {
		return firstLaunch(given, d, m)
	}
	// An edited lockfile must not get its launch allowed, or run, by a routine update.
	if !past.isAllowed {
		return given, problemf(NotAllowed, "you have not allowed the present pin of %s, "+
			"so its launch is not carried over; allow it first, or give --signed-launch, -- COMMAND or --url URL",
			old.Name)
	}
	l := old.Launch
	if len(given.Headers) > 0 {
		l = l.WithHeadersOf(given)
	}
	if m != nil {
		if l, err = updateLaunch(l, past.manifest, m); err != nil {
			return given, err
		}
	}
	if len(given.Env) > 0 {
		l.Env = given.Env
		_, isPackage := d.Find(l.Command)
		if c, ok := launch.ParseCommand(l.Command); ok && isPackage {
			l.Command = c.WithVariables(l.Env).Words()
		}
	}
	return l, nil
}

// firstLaunch derives a launch from d, the document of m, with all variables that it leaves to the user.
func firstLaunch(given lock.Launch, d launch.Document, m *manifest.Manifest) (lock.Launch, error) {
	if m != nil {
		d = onlyLocked(d, m.Contents().Code)
	}
	l, err := deriveLaunch(d, func(p launch.Package) []string {
		names := slices.Clone(given.Env)
		for _, variable := range p.OpenVariables() {
			names = append(names, variable.Name)
		}
		return names
	})
	if errors.Is(err, launch.ErrNeedsArguments) {
		err = fmt.Errorf("%w; or give each with --arg", err)
	}
	l = l.WithHeadersOf(given)
	if l.Command == nil {
		l.Env = given.Env
	}
	return l, err
}

// signedLaunch is [chooseLaunch] with the options that only a signed release has.
func (o PinOptions) signedLaunch(past pinHistory, m *manifest.Manifest) (l lock.Launch, err error) {
	if o.SignedLaunch {
		past = pinHistory{}
	}
	if len(o.Arguments) == 0 {
		l, err = chooseLaunch(o.Launch, past, m)
	} else {
		d, _ := documentOf(m)
		if l, err = firstLaunch(o.Launch, d.WithoutOpenArguments(), m); err == nil && l.IsZero() {
			err = fmt.Errorf("%s has no package that could take arguments; give -- COMMAND instead", m.Ref())
		}
		l.Command, l.Dir = append(l.Command, o.Arguments...), o.Launch.Dir
	}
	if err == nil && o.SignedLaunch && l.IsZero() {
		err = problemf(LaunchChanged,
			"the manifest of %s describes no launch; pin it with -- COMMAND or --url URL", m.Ref())
	}
	l.Unlocked = *cmp.Or(o.Unlocked, &l.Unlocked) && m.Contents().Code != nil
	return l, err
}

// updateLaunch moves a launch from one release to another, for a person to review. It fails if the pin would name the
// new release and still run the old one.
func updateLaunch(l lock.Launch, before, m *manifest.Manifest) (lock.Launch, error) {
	// No launch can have named a package of a malformed document.
	earlier, _ := documentOf(before)
	later, err := documentOf(m)
	switch {
	case err != nil:
		return l, err
	case before != nil && before.Digest() == m.Digest():
	case l.URL != "":
		l.URL, err = launch.MoveURL(earlier, later, l.URL, len(l.Variables()) > 0)
	default:
		var move launch.Move
		move, err = launch.MoveCommand(earlier, later, l.Command)
		l.Command = move.Command
	}
	if err != nil {
		return l, problemf(LaunchChanged, "the launch cannot move to %s, since %v; "+
			"pin it with -- COMMAND or --url URL, or unpin it first", m.Ref(), err)
	}
	return l, nil
}

// followLaunch is [updateLaunch] for a following pin, where no person sees the change. The registry's review covers the
// definitions and the version. Only the user decides which credentials a server gets, where they are sent, and which
// restrictions it runs with, so a release that changes those is not followed.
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
