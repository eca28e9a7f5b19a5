package verify

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/secret"
)

const (
	// successorWait limits the search for a release to suggest in place of a withdrawn one.
	successorWait = 3 * time.Second
	// managedInterval is the longest time between two checks on a managed machine.
	managedInterval = 15 * time.Second
	// minLifetime prevents a flood of requests when max_age is shorter than a status's usual age.
	minLifetime = time.Second
)

// A Watch is [Verifier.Check] for a server that stays in use. It keeps the evidence in memory, so a checkout or a new
// pin does not affect it. Only one goroutine at a time may use it.
type Watch struct {
	verifier *Verifier
	// release is the pinned one, until the follower moves to another.
	pinned, release *Release
	follower        *follower
	// seen has every release that the follower has had, and withdrawals has their state at the last check.
	seen        []manifest.Digest
	withdrawals *ledgerState
	// withdrawn stays until a fresh status lifts it.
	withdrawn *Problem
	// terms are from the last check that had every policy.
	terms Terms

	// lifetime is for [Watch.Lifetime], or 0 if there is no status that could run out.
	lifetime atomic.Int64
	managed  atomic.Bool
}

// Terms say under which conditions a watched server may be used.
type Terms struct {
	// Policies are those of the trusted registries.
	Policies []*OrgPolicy
	// Person is who is signed in, or nil.
	Person *ledger.Person
	// OnChange is the pin's choice, or else the user's. The machine-wide file and a policy can make it stricter.
	OnChange lock.OnChange
}

// Watch makes the checks that need no registry. Errors are as for [Verifier.Check].
func (v *Verifier) Watch(pin lock.Pin) (*Watch, error) {
	return withClient(v, pin.Name, func(c *registryClient) (*Watch, error) {
		r, err := v.pinStore().open(c, pin)
		if err == nil {
			err = r.attachPin(pin, c.trust, v.options)
		}
		w := &Watch{verifier: v, pinned: r, release: r, seen: []manifest.Digest{pin.Digest},
			withdrawals: &ledgerState{}}
		w.terms = c.terms(pin)
		if err == nil && pin.Follow {
			w.follower, err = newFollower(c, r)
		}
		return w, err
	})
}

// Release returns the pinned release, or the one that the pin had followed to at the last [Watch.Check]. Only Check
// says whether it is still approved.
func (w *Watch) Release() *Release { return w.release }

// Logins is [Verifier.Logins].
func (w *Watch) Logins() *oauth.Store { return w.verifier.Logins() }

// Withdrawn says whether the last check found r withdrawn, where r came from [Watch.Release]. It works only for a
// following pin. For any other pin, [Watch.Check] refuses instead.
func (w *Watch) Withdrawn(r *Release) *Problem {
	if err := w.withdrawals.withdrawal(r.manifest.Digest()); err != nil {
		return asProblem(r.pin.Name, err)
	}
	return nil
}

// Target is [Verifier.Target] for [Watch.Release]. With allowExec, the pin need not be allowed.
// A command that is not nil must be the pin's, with its placeholders filled or not.
// It installs and checks no code: the caller must call [Installs.Use] before each start.
func (w *Watch) Target(command []string, allowExec bool) (capture.Target, error) {
	pin := w.release.pin
	if problems := w.verifier.pinStore().checkMayRun(w.release); len(problems) > 0 && !allowExec {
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

// Secrets returns the credentials that the server of [Watch.Target] is given, or that a sandbox sends for it.
func (w *Watch) Secrets() secret.Set {
	r := w.release
	var marked []string
	if len(r.launch.Variables()) > 0 {
		// Target has already refused a document that cannot be read.
		d, _ := documentOf(r.manifest)
		marked = markedVariables(d)
	}
	if p := r.Permissions(); p != nil {
		for _, s := range p.Secrets {
			marked = append(marked, s.Variable)
		}
		marked = append(marked, p.Exposed...)
	}
	return r.launch.Secrets(r.runContext.env, marked)
}

// Terms returns the conditions as of the last [Watch.Check].
func (w *Watch) Terms() Terms { return w.terms }

func (c *registryClient) terms(pin lock.Pin) Terms {
	onChange := stricter(cmp.Or(pin.Guard.OnChange, c.trust.OnChange), c.trust.leastOnChange)
	return Terms{Policies: c.policies, Person: c.signedIn(), OnChange: onChange}
}

// Lifetime returns how long after the last [Watch.Check] its status reaches max_age. Nothing may be
// let through after that without another check. Any goroutine may call it.
func (w *Watch) Lifetime() time.Duration {
	return time.Duration(cmp.Or(w.lifetime.Load(), math.MaxInt64))
}

// Interval returns how long to wait after a [Watch.Check] before the next one. That is the wanted
// time, as far as max_age and a managed machine allow it. Any goroutine may call it.
func (w *Watch) Interval(wanted time.Duration) time.Duration {
	if w.managed.Load() {
		wanted = min(wanted, managedInterval)
	}
	return min(wanted, w.Lifetime())
}

// Check reports whether the release is still approved, under the current trust. It waits up to wait for a fresh status.
// Without one it uses the stored status, within max_age, and the notes say why. A rollback or a fork of the ledger is
// such a note, although its withdrawals count. After a status with an unknown key or epoch, Check refuses until a
// status verifies. A refusal never quotes an unsigned answer.
func (w *Watch) Check(ctx context.Context, wait time.Duration) (notes []Problem, refusal *Problem) {
	return w.Poll(ctx, wait, time.Time{})
}

// Poll is a [Watch.Check] that was due at a given time. The watches of one [Verifier] that are due together ask the
// registry only once.
func (w *Watch) Poll(ctx context.Context, wait time.Duration, due time.Time) (notes []Problem, refusal *Problem) {
	pin := w.pinned.pin
	c, err := w.verifier.client()
	if err != nil {
		return nil, asProblem(pin.Name, err)
	}
	c.due = due
	// The other registries are asked at the same time, so that they cannot delay a withdrawal for long.
	others := statusResults{pin.Registry: nil}
	var asking sync.WaitGroup
	asking.Go(func() { c.askForPolicies(ctx, wait, others) })
	var r Release
	if registry, err := c.trust.registry(pin.Registry); err == nil {
		r, refusal = w.check(ctx, c, registry, wait)
	}
	asking.Wait()

	c.applyPolicies()
	w.managed.Store(c.trust.managed)
	if c.policyErr == nil {
		w.terms = c.terms(pin)
	}
	if err := w.release.checkStillTrusted(c.trust); err != nil {
		refusal = asProblem(pin.Name, err)
	} else if err := c.checkPolicies(pin, others); err != nil && refusal == nil {
		refusal = asProblem(pin.Name, err)
	}
	if refusal != nil || r.approval == nil {
		w.lifetime.Store(0)
		return nil, refusal
	}
	w.lifetime.Store(int64(max(time.Duration(c.trust.MaxAge)-c.now().Sub(r.asOf), minLifetime)))
	return r.notes, nil
}

// check returns a copy of the approved release, with this check's notes.
func (w *Watch) check(ctx context.Context, c *registryClient, from Registry, wait time.Duration) (Release, *Problem) {
	name, releases := w.pinned.pin.Name, []*Release{w.pinned}
	if w.follower != nil {
		if err := w.follower.load(c); err != nil {
			return Release{}, cmp.Or(w.withdrawn, asProblem(name, err))
		}
		releases = w.follower.releases
	}
	// Reading a long list from the disk must not count against the wait. A failure is reported below.
	_, _ = c.store(from).load(from)
	asking, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	status := c.status(asking, from, releases)
	r, err := w.checkRelease(asking, c, status)
	if err == nil {
		w.withdrawn = nil
		return r, nil
	}
	problem := asProblem(name, err)
	if asking.Err() != nil && problem.Code == Unreachable {
		problem.Message = "the registry gave no status within " + wait.String()
	}
	if !problem.isWithdrawal() {
		r, err := w.checkRelease(ctx, c, status.storedStatus(c.trust, c.now()))
		if err == nil && w.withdrawn == nil {
			r.notes = append(slices.Clone(r.notes), *problem)
			return r, nil
		}
		if err != nil && (asProblem(name, err).isWithdrawal() || problem.Code.Undecided() || problem.unsigned) {
			problem = asProblem(name, err)
		}
	}
	if problem.isWithdrawal() && (w.withdrawn == nil || w.withdrawn.Code != problem.Code) {
		advice := "no good release is known"
		if asking.Err() == nil && !status.offline {
			ctx, cancel := context.WithTimeout(ctx, successorWait)
			defer cancel()
			if good, err := c.resolve(ctx, from, manifest.Ref{Name: name}); err == nil {
				advice = "the last good release is " + good.manifest.Ref().String()
			}
		}
		problem.Message += "; " + advice
		w.withdrawn = problem
	}
	return Release{}, cmp.Or(w.withdrawn, problem)
}

// checkRelease checks the release against one status, and moves a following pin to its newest release.
func (w *Watch) checkRelease(ctx context.Context, c *registryClient, status *statusResult) (Release, error) {
	if w.follower == nil {
		r := *w.pinned
		r.notes = nil
		err := c.checkApproved(status, &r)
		return r, err
	}
	r, err := w.follower.resolve(ctx, c, status)
	for _, known := range w.follower.releases {
		if digest := known.manifest.Digest(); !slices.Contains(w.seen, digest) {
			w.seen = append(w.seen, digest)
		}
	}
	if status.state != nil {
		w.withdrawals = status.state.onlyFor(w.seen)
	}
	if err != nil {
		return Release{}, err
	}
	w.release = r
	return *r, nil
}

// checkStillTrusted fails if the trust has changed and now excludes the release.
func (r *Release) checkStillTrusted(t Trust) error {
	if err := cmp.Or(t.checkCodeTrust(r), r.checkConfinement(t)); err != nil {
		return err
	}
	if r.runContext.mayRunUnconfined && !isTrue(t.AllowUnconfined) && r.Permissions() != nil {
		return problemf(Unconfined, "your trust settings no longer let a server run unconfined; restart the server")
	}
	if r.approval == nil {
		return t.checkUnsigned(r.pin.Name)
	}
	registry, err := t.registry(r.pin.Registry)
	if err != nil {
		return err
	}
	if t.BoundLaunches && r.runContext.isolatedDir == "" && !r.runContext.inImage {
		return problemf(LaunchChanged,
			"your trust settings now allow only signed launches; restart the server")
	}
	if _, err := registry.OpenApproval(r.evidence.Approval, r.manifest.Digest()); err != nil {
		return problemf(BadSignature, "the registry's countersignature is no longer trusted: %v", err)
	}
	return nil
}
