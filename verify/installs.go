package verify

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/lock"
)

// Installs are the installs of locked code in this user's ASSAY_HOME.
type Installs struct {
	store *codelock.Store
	pins  pinStore
}

// Installs returns this user's installs.
func (v *Verifier) Installs() Installs {
	return Installs{codelock.NewStore(v.options.Home, v.options.Env, v.options.Progress), v.pinStore()}
}

// Use installs a release's locked code if necessary, and checks its files. The install stays until release is called,
// and then for as long as the pin needs it. Install scripts may run, so the caller must know that the release is
// approved and that its pin may be started. The error is a [*Problem].
func (i Installs) Use(ctx context.Context, r *Release) (release func(), err error) {
	return i.use(ctx, r, codelock.UseOptions{Pin: r.pin})
}

func (i Installs) use(ctx context.Context, r *Release, o codelock.UseOptions) (release func(), err error) {
	if release, err = i.store.ForScripts(r.scriptSandbox()).Use(ctx, r.Code(), o); err != nil {
		return nil, asProblem(r.pin.Name, CodeProblem(err))
	}
	return release, nil
}

// UseDetached is [Installs.Use], but the install goes on in another process if ctx or this process ends first.
func (i Installs) UseDetached(ctx context.Context, r *Release) (release func(), err error) {
	// The caller may not live to do this afterwards.
	i.Prune()
	return i.use(ctx, r, codelock.UseOptions{Pin: r.pin, Detached: true})
}

// Hold is [Installs.Use] for a release whose files have just been checked.
func (i Installs) Hold(r *Release) (release func(), err error) {
	release, err = i.store.Hold(r.Code())
	return release, CodeProblem(err)
}

// prepare is [Installs.Use] for a caller that cannot say when the server has ended.
func (i Installs) prepare(ctx context.Context, r *Release) error {
	release, err := i.Use(ctx, r)
	if err == nil {
		release()
	}
	return err
}

// checkIfInstalled checks a release's files without installing them.
func (i Installs) checkIfInstalled(r *Release) error {
	if i.store.NeedsInstall(r.Code()) {
		return nil
	}
	return CodeProblem(i.store.Check(r.Code()))
}

// Repair installs the code of a release from [Verifier.Check], also in place of an install that has changed. It fails
// unless this user, or the organisation's policy, has allowed the pin.
func (i Installs) Repair(ctx context.Context, r *Release) error {
	if problems := i.pins.checkMayRun(r); len(problems) > 0 {
		return &problems[0]
	}
	release, err := i.useRepaired(ctx, r)
	if err == nil {
		release()
		i.Prune()
	}
	return err
}

// useRepaired is [Installs.Use], but replaces an install that has changed.
func (i Installs) useRepaired(ctx context.Context, r *Release) (release func(), err error) {
	return i.use(ctx, r, codelock.UseOptions{Pin: r.pin, Repair: true})
}

// Prune removes the installs that no pin needs and no server runs from. One that cannot be removed only takes up
// space, so that is no error.
func (i Installs) Prune() {
	lockfiles := map[string]func() ([]lock.Pin, error){}
	err := i.store.Prune(func(user codelock.User) bool {
		if lockfiles[user.Lockfile] == nil {
			lockfiles[user.Lockfile] = sync.OnceValues(func() ([]lock.Pin, error) { return lock.Read(user.Lockfile) })
		}
		pins, err := lockfiles[user.Lockfile]()
		pin, found := lock.Lookup(pins, user.Name)
		if !found {
			// A lockfile may be unreadable for a while, as during a merge.
			return err != nil && !errors.Is(err, fs.ErrNotExist)
		}
		return slices.Contains(i.neededBy(pin), user.Lock)
	})
	if err != nil && i.store.Progress != nil {
		i.store.Progress("an unused install cannot be removed: " + err.Error())
	}
}

// keptInstalls is how many installs a following pin keeps: the newest, and one to go back to.
const keptInstalls = 2

// neededBy returns the digests of the locks whose installs a pin keeps. It checks no signature, because keeping an
// install does not let it run.
func (i Installs) neededBy(pin lock.Pin) (locks []manifest.Digest) {
	pinned, _ := i.pins.evidence(pin)
	stored := [][]byte{pinned.Manifest}
	if pin.Follow {
		followed, _ := openFollowStore(i.pins.home, pin)
		digests, _ := followed.digests()
		for _, digest := range digests {
			e, _ := followed.evidence(digest)
			stored = append(stored, e.Manifest)
		}
	}
	var installed []*manifest.Manifest
	for _, data := range stored {
		m, err := manifest.Parse(data, i.pins.limits)
		if err == nil && !pin.Launch.Unlocked && !i.store.NeedsInstall(m.Contents().Code) {
			installed = append(installed, m)
		}
	}
	slices.SortFunc(installed, func(a, b *manifest.Manifest) int { return b.Ref().Version.Rank(a.Ref().Version) })
	for _, m := range installed[:min(len(installed), keptInstalls)] {
		locks = append(locks, m.Contents().Code.Digest())
	}
	return locks
}
