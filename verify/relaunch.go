package verify

import (
	"cmp"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// chooseLaunch returns the launch for a new pin of m: the one given, else the previous pin's moved
// to the new version, else one derived from m. Both manifests are nil for an unsigned pin.
func (v *Verifier) chooseLaunch(given lock.Launch, old *lock.Pin, before, m *manifest.Manifest) (lock.Launch, error) {
	if !given.IsZero() {
		return given, nil
	}
	var now sources
	if m != nil {
		var err error
		if now, err = sourcesOf(m); err != nil {
			return given, err
		}
	}
	// An edited lockfile must not get its launch allowed, or run, by a routine update.
	if old != nil && !old.Launch.IsZero() && len(v.checkAllowed(*old)) > 0 {
		return given, problemf(NotAllowed, "you have not allowed the present pin of %s, so its launch is not carried over; allow it first, or give -- COMMAND or --url URL", old.Name)
	}
	if old == nil || old.Launch.IsZero() {
		l, err := now.derive(given.Env)
		l.Headers = given.Headers
		if l.Command == nil {
			l.Env = given.Env
		}
		return l, err
	}
	l := old.Launch
	if len(given.Env) > 0 {
		l.Env = given.Env
	}
	if len(given.Headers) > 0 {
		l.Headers = given.Headers
	}
	if before != nil {
		then, _ := sourcesOf(before)
		l = now.succeed(then, old.Launch, l)
	}
	return l, nil
}

// succeed moves a launch that ran one of the earlier release's packages or remotes to this
// release's, and keeps the user's own arguments.
func (s sources) succeed(earlier sources, old, l lock.Launch) lock.Launch {
	if was, args, ok := earlier.runs(old); ok {
		for _, p := range s.Packages {
			if start := p.command(l.Env); start != nil && p.RegistryType == was.RegistryType && p.unversioned() == was.unversioned() {
				l.Command = slices.Concat(start, args)
				break
			}
		}
	} else {
		l, _ = s.move(earlier, l)
	}
	if old.URL != "" && earlier.serves(old.URL) && !s.serves(old.URL) {
		moved, _ := sources{Remotes: s.Remotes}.derive(nil)
		l.URL = cmp.Or(moved.URL, l.URL)
	}
	return l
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
