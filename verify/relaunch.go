package verify

import (
	"cmp"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// chooseLaunch returns the launch for a new pin of m: the one given, else the previous pin's moved
// to the new version, else one derived from m. Both manifests are nil for an unsigned pin.
func (v *Verifier) chooseLaunch(given lock.Launch, old *lock.Pin, before, m *manifest.Manifest) (lock.Launch, error) {
	if !given.IsZero() {
		return given, nil
	}
	d, err := documentOf(m)
	if err != nil {
		return given, err
	}
	if old == nil || old.Launch.IsZero() {
		l, err := deriveLaunch(d, func(p launch.Package) []string {
			names := slices.Clone(given.Env)
			for _, variable := range p.OpenVariables() {
				names = append(names, variable.Name)
			}
			return names
		})
		l.Headers = given.Headers
		if l.Command == nil {
			l.Env = given.Env
		}
		return l, err
	}
	// An edited lockfile must not get its launch allowed, or run, by a routine update.
	if len(v.checkAllowed(*old)) > 0 {
		return given, problemf(NotAllowed, "you have not allowed the present pin of %s, "+
			"so its launch is not carried over; allow it first, or give -- COMMAND or --url URL", old.Name)
	}
	l := old.Launch
	if len(given.Headers) > 0 {
		l.Headers = given.Headers
	}
	if m != nil {
		if l, err = updateLaunch(l, before, m); err != nil {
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

// updateLaunch returns a launch of one release as a launch of another, for a person to look at. It fails if the pin
// would name the new release and go on running the old one.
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

// chooseGuard carries nothing over from an edited lockfile, which could have loosened it.
func (v *Verifier) chooseGuard(given lock.Guard, old *lock.Pin) lock.Guard {
	if old != nil && len(v.checkAllowed(*old)) == 0 {
		given.OnChange = cmp.Or(given.OnChange, old.Guard.OnChange)
		given.AllowUndeclared = given.AllowUndeclared || old.Guard.AllowUndeclared
		if given.Methods == nil {
			given.Methods = old.Guard.Methods
		}
	}
	given.Methods = slices.Compact(slices.Sorted(slices.Values(given.Methods)))
	return given
}
