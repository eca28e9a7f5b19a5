package verify

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

const (
	// successorWait bounds the search for a release to name in place of a withdrawn one.
	successorWait = 3 * time.Second
	// machineWideInterval is the longest time between two checks under machine-wide trust.
	machineWideInterval = 15 * time.Second
	// minLifetime keeps a max_age that is shorter than a status's usual age from causing a storm of requests.
	minLifetime = time.Second
)

// A Watch is [Verifier.Check] for a server that stays in use. It holds the evidence that it has
// read, so a checkout or a new pin does not disturb it. It is for one goroutine at a time.
type Watch struct {
	verifier *Verifier
	// release is the pinned one, until the follower has moved on from that.
	pinned, release *Release
	follower        *follower
	// seen has the releases that the follower has held, and known their withdrawals as of the last check.
	seen        []manifest.Digest
	withdrawals *ledgerState
	// withdrawn stays until a fresh status lifts it.
	withdrawn *Problem

	// lifetime is for [Watch.Lifetime], or 0 if there is no status that could run out.
	lifetime    atomic.Int64
	machineWide atomic.Bool
}

// Watch makes the checks that need no registry. Errors are as for [Verifier.Check].
func (v *Verifier) Watch(pin lock.Pin) (*Watch, error) {
	t, err := v.Trust()
	if err != nil {
		return nil, err
	}
	w := &Watch{verifier: v}
	if w.pinned, err = v.openPin(t, pin); err == nil {
		err = v.matches(t, w.pinned, pin)
	}
	if err == nil && pin.Follow {
		w.follower, err = v.newFollower(t, w.pinned)
	}
	if err != nil {
		return nil, asProblem(pin.Name, err)
	}
	w.release, w.seen = w.pinned, []manifest.Digest{w.pinned.manifest.Digest()}
	return w, nil
}

// Release returns what the pin names, to compare with, or what it had followed to at the last
// [Watch.Check]. Only that says whether it stands.
func (w *Watch) Release() *Release { return w.release }

// Withdrawn says whether the last check found a release withdrawn that [Watch.Release] has given.
// It knows only for a pin that follows; for another, [Watch.Check] refuses.
func (w *Watch) Withdrawn(r *Release) *Problem {
	if w.withdrawals == nil {
		return nil
	}
	if err := w.withdrawals.withdrawal(r.manifest.Digest()); err != nil {
		return asProblem(r.pin.Name, err)
	}
	return nil
}

// Target is [Verifier.Target] for [Watch.Release]. With allowExec, the pin need not be allowed.
// A command that is not nil must be the pin's, with its placeholders filled or not.
func (w *Watch) Target(command []string, allowExec bool) (capture.Target, error) {
	pin := w.release.pin
	if problems := w.verifier.checkAllowed(pin); len(problems) > 0 && !allowExec {
		return capture.Target{}, &problems[0]
	}
	target, err := w.release.target()
	if command != nil && !slices.Equal(command, pin.Launch.Command) {
		if filled, _ := pin.Launch.TargetIn(w.verifier.options.Env, ""); !slices.Equal(command, filled.Command) {
			// The given command is not repeated: a client may have filled it with secrets.
			err = problemf(LaunchChanged,
				"the command is not the pinned one, which is %s, so nothing was started", pin.Launch)
		}
	}
	if err != nil {
		return capture.Target{}, asProblem(pin.Name, err)
	}
	return target, nil
}

// OnChange returns the pin's choice, or else the user's, as far as the machine-wide file lets it stand.
func (w *Watch) OnChange() (lock.OnChange, error) {
	t, err := w.verifier.Trust()
	machine, machineErr := readTrust(w.verifier.machineTrust)
	return stricter(cmp.Or(w.release.pin.Guard.OnChange, t.OnChange), machine.OnChange), cmp.Or(err, machineErr)
}

// stricter counts an unset choice as no demand.
func stricter(a, b lock.OnChange) lock.OnChange {
	if b == lock.Block || b == lock.Withhold && a == lock.ServeSigned {
		return b
	}
	return a
}

// Lifetime returns how long after the last [Watch.Check] its status reaches max_age. Nothing may be
// let through after that without another check. Any goroutine may call it.
func (w *Watch) Lifetime() time.Duration {
	return time.Duration(cmp.Or(w.lifetime.Load(), math.MaxInt64))
}

// Interval returns how long to wait after a [Watch.Check] before the next one. That is the wanted
// time, as far as max_age and machine-wide trust allow it. Any goroutine may call it.
func (w *Watch) Interval(wanted time.Duration) time.Duration {
	if w.machineWide.Load() {
		wanted = min(wanted, machineWideInterval)
	}
	return min(wanted, w.Lifetime())
}

// Check reports whether the release still stands, under the trust as it is now. It waits that long
// for a fresh status, and otherwise goes on from the last one, within max_age. The notes then say
// why. A status that goes back or forks is such a note, though its withdrawals count. After a status
// of an unknown key or epoch, it refuses until one verifies. A refusal quotes no unsigned answer.
func (w *Watch) Check(ctx context.Context, wait time.Duration) (notes []Problem, refusal *Problem) {
	t, registry, err := w.trusted()
	if err != nil {
		return nil, asProblem(w.pinned.pin.Name, err)
	}
	if w.pinned.approval == nil {
		return nil, nil
	}
	w.machineWide.Store(t.machineWide)
	r, refusal := w.check(ctx, t, registry, wait)
	if refusal != nil {
		w.lifetime.Store(0)
		return nil, refusal
	}
	w.lifetime.Store(int64(max(time.Duration(t.MaxAge)-w.verifier.now().Sub(r.asOf), minLifetime)))
	return r.notes, nil
}

// check returns a copy of the release that stands, with this check's notes.
func (w *Watch) check(ctx context.Context, t Trust, registry Registry, wait time.Duration) (Release, *Problem) {
	v, name := w.verifier, w.pinned.pin.Name
	releases := []*Release{w.pinned}
	if w.follower != nil {
		if err := w.follower.load(v, t); err != nil {
			return Release{}, cmp.Or(w.withdrawn, asProblem(name, err))
		}
		releases = w.follower.releases
	}
	// Reading a long list from the disk must not use up the registry's time. A failure shows again below.
	_, _ = v.recall(registry)
	asking, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	seen := v.look(asking, t, registry, releases)
	r, err := w.checkRelease(asking, t, seen)
	if err == nil {
		w.withdrawn = nil
		return r, nil
	}
	problem := asProblem(name, err)
	if asking.Err() != nil && problem.Code == Unreachable {
		problem.Message = "the registry gave no status within " + wait.String()
	}
	if !problem.isWithdrawal() {
		r, err := w.checkRelease(ctx, t, seen.storedStatus(t, v.now()))
		if err == nil && w.withdrawn == nil {
			r.notes = append(slices.Clone(r.notes), *problem)
			return r, nil
		}
		if err != nil {
			if last := asProblem(name, err); last.isWithdrawal() || problem.Code.Undecided() || problem.unsigned {
				problem = last
			}
		}
	}
	if problem.isWithdrawal() && (w.withdrawn == nil || w.withdrawn.Code != problem.Code) {
		problem.Message += "; " + w.describeSuccessor(ctx, t, registry, asking.Err() == nil && !seen.offline)
		w.withdrawn = problem
	}
	return Release{}, cmp.Or(w.withdrawn, problem)
}

// checkRelease holds the release against one view, and moves a pin that follows.
func (w *Watch) checkRelease(ctx context.Context, t Trust, seen *statusResult) (Release, error) {
	if w.follower == nil {
		r := *w.pinned
		r.notes = nil
		err := w.verifier.stands(t, seen, &r)
		return r, err
	}
	r, err := w.follower.resolve(ctx, w.verifier, t, seen)
	for _, held := range w.follower.releases {
		if digest := held.manifest.Digest(); !slices.Contains(w.seen, digest) {
			w.seen = append(w.seen, digest)
		}
	}
	if seen.state != nil {
		w.withdrawals = seen.state.onlyFor(w.seen)
	}
	if err != nil {
		return Release{}, err
	}
	w.release = r
	return *r, nil
}

// trusted notices a registry or a key that the user has stopped trusting.
func (w *Watch) trusted() (t Trust, registry Registry, err error) {
	r := w.release
	if t, err = w.verifier.Trust(); err != nil {
		return t, registry, err
	}
	if r.approval == nil {
		return t, registry, t.checkUnsigned(r.pin.Name)
	}
	if registry, err = t.registry(r.pin.Registry); err != nil {
		return t, registry, err
	}
	if t.BoundLaunches && r.runContext.isolatedDir == "" {
		return t, registry, problemf(LaunchChanged,
			"the trust here has come to allow only launches that the signature binds; restart the server")
	}
	if _, err := registry.OpenApproval(r.evidence.Approval, r.manifest.Digest()); err != nil {
		return t, registry, problemf(BadSignature, "the registry's countersignature is no longer trusted: %v", err)
	}
	return t, registry, nil
}

func (w *Watch) describeSuccessor(ctx context.Context, t Trust, registry Registry, answers bool) string {
	const none = "no good release is known"
	if !answers {
		return none
	}
	ctx, cancel := context.WithTimeout(ctx, successorWait)
	defer cancel()
	if at, err := w.verifier.locate(ctx, t, registry); err == nil {
		if good, err := w.verifier.resolveAt(ctx, t, registry, at, manifest.Ref{Name: w.release.pin.Name}); err == nil {
			return "the last good release is " + good.manifest.Ref().String()
		}
	}
	return none
}

func (p *Problem) isWithdrawal() bool { return p.Code == Revoked || p.Code == Quarantined }
