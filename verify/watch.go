package verify

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

// successorWait bounds the search for a release to name in place of a withdrawn one.
const successorWait = 3 * time.Second

// A Watch is [Verifier.Check] for a server that stays in use. It holds the evidence that it has
// read, so a checkout or a new pin does not disturb it. It is for one goroutine at a time.
type Watch struct {
	verifier *Verifier
	// release is the pinned one, until the follower has moved on from that.
	pinned, release *Release
	follower        *follower
	// known is what the last check knew of withdrawals.
	known *memory
	// withdrawn stays until a fresh status lifts it, also if the status could not be stored.
	withdrawn *Problem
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
	w.release = w.pinned
	return w, nil
}

// Release returns what the pin names, to compare with, or what it had followed to at the last
// [Watch.Check]. Only that says whether it stands.
func (w *Watch) Release() *Release { return w.release }

// Withdrawn says whether the last check found a release withdrawn that [Watch.Release] has given.
// It knows only for a pin that follows; for another, [Watch.Check] refuses.
func (w *Watch) Withdrawn(r *Release) *Problem {
	if w.known == nil {
		return nil
	}
	if err := w.known.withdrawal(r.manifest.Digest()); err != nil {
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
		if filled, _ := pin.Launch.Target(""); !slices.Equal(command, filled.Command) {
			// The given command is not repeated: a client may have filled it with secrets.
			err = problemf(LaunchChanged, "the command is not the pinned one, which is %s, so nothing was started", pin.Launch)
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

// Check reports whether the release still stands, under the trust as it is now. It waits that long
// for a fresh status, and otherwise goes on from the last one, within max_age. The notes then say
// why. A status that goes back or forks is such a note, and replaces nothing.
func (w *Watch) Check(ctx context.Context, wait time.Duration) (notes []Problem, refusal *Problem) {
	v, r := w.verifier, w.pinned
	t, registry, err := w.trusted()
	if err != nil {
		return nil, asProblem(r.pin.Name, err)
	}
	if r.approval == nil {
		return nil, nil
	}
	asking, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	notes, fresh := w.stands(asking, v, t, registry)
	if fresh == nil {
		w.withdrawn = nil
		return notes, nil
	}
	problem := asProblem(r.pin.Name, fresh)
	if asking.Err() != nil && problem.Code == Unreachable {
		problem.Message = "the registry gave no status within " + wait.String()
	}
	if !problem.isWithdrawal() && w.withdrawn == nil {
		offline := *v
		offline.options.Offline = true
		notes, last := w.stands(ctx, &offline, t, registry)
		if last == nil {
			return append(notes, *problem), nil
		}
		if remembered := asProblem(r.pin.Name, last); remembered.isWithdrawal() || problem.Code.Undecided() {
			problem = remembered
		}
	}
	if problem.isWithdrawal() && (w.withdrawn == nil || w.withdrawn.Code != problem.Code) {
		problem.Message += "; " + w.successor(ctx, t, registry, asking.Err() == nil)
		w.withdrawn = problem
	}
	return nil, cmp.Or(w.withdrawn, problem)
}

// stands asks once, of the registry or offline, and moves a pin that follows.
func (w *Watch) stands(ctx context.Context, v *Verifier, t Trust, registry Registry) ([]Problem, error) {
	if w.follower == nil {
		r := *w.pinned
		r.notes = nil
		err := v.stands(t, v.look(ctx, t, registry, []*Release{&r}), &r)
		return r.notes, err
	}
	if err := w.follower.load(v, t); err != nil {
		return nil, err
	}
	seen := v.look(ctx, t, registry, w.follower.held)
	r, err := w.follower.settle(ctx, v, t, seen)
	w.known = cmp.Or(seen.memory, w.known)
	if err == nil {
		w.release = r
		return r.notes, nil
	}
	// The status that withdraws the release in use may be the very one that could not be stored.
	if gone := w.Withdrawn(w.release); gone != nil && w.release.sides != nil && seen.err != nil {
		return nil, gone
	}
	return nil, err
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
	if t.BoundLaunches && r.place.apart == "" {
		return t, registry, problemf(LaunchChanged, "the trust here has come to allow only launches that the signature binds; restart the server")
	}
	if _, err := registry.OpenApproval(r.evidence.Approval, r.manifest.Digest()); err != nil {
		return t, registry, problemf(BadSignature, "the registry's countersignature is no longer trusted: %v", err)
	}
	return t, registry, nil
}

func (w *Watch) successor(ctx context.Context, t Trust, registry Registry, answers bool) string {
	const none = "no good release is known"
	if !answers || w.verifier.options.Offline {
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
