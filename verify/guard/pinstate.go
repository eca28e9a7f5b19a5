package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// startWait bounds a check for which a client is waiting, and pollWait a check in the background.
	startWait = time.Second
	pollWait  = 10 * time.Second
	// retryInterval is the time between two checks while the registry is unreachable.
	retryInterval = 5 * time.Second
	// minCheckGap spaces the checks that a server causes by listing changed definitions.
	minCheckGap = 100 * time.Millisecond
)

// A launchable is a release together with the way to start or reach it.
type launchable struct {
	release *verify.Release
	target  capture.Target
	// secrets are the credentials that the target is given.
	secrets secret.Set
}

// A pinState knows whether the pinned server may be used now, and as which release.
// When the server may no longer be used, it ends the sessions.
type pinState struct {
	pin      lock.Pin
	rules    *ruleKeeper
	options  *Options
	events   *telemetry.Recorder
	sessions *sessionSet
	block    *blockState
	code     codeState
	listings sharedListings
	// transport is shared by the sessions with a remote server, so an idle session holds no connection of its own.
	transport func() *http.Transport

	// current is what a new session starts.
	current atomic.Pointer[launchable]
	// refused is why the last check refused the release, or nil.
	refused atomic.Pointer[verify.Problem]
	// checkedAt is when the last check ended, in Unix nanoseconds.
	checkedAt atomic.Int64

	// mu is held during a check. It guards the fields below, except for the methods of watch that any
	// goroutine may call.
	mu    sync.Mutex
	watch *verify.Watch
	// checkBegan is when the last check asked the registry, and notes has the codes of its notes.
	checkBegan time.Time
	notes      map[verify.Code]bool
}

// newPinState makes the checks that need no registry.
func newPinState(
	v *verify.Verifier, pin lock.Pin, o *Options, events *telemetry.Recorder, sessions *sessionSet,
) (_ *pinState, err error) {
	st := &pinState{options: o, events: events, sessions: sessions}
	st.transport = sync.OnceValue(newSharedTransport)
	st.code.installs, st.code.events = v.Installs(), events
	st.pin, err = lock.Retry(pin, func(pin lock.Pin) (err error) {
		if st.watch, err = v.Watch(pin); err != nil {
			return err
		}
		return st.adoptRelease()
	})
	if err != nil {
		return nil, err
	}
	st.block = &blockState{home: v.Home(), pin: st.pin, events: events, onBlock: st.endSessions}
	for _, note := range st.release().Notes() {
		events.Notice(note.Message)
	}
	return st, nil
}

func (st *pinState) release() *verify.Release { return st.current.Load().release }

// adoptRelease makes the watch's release the one that new sessions start.
func (st *pinState) adoptRelease() error {
	// Whether the user has allowed the pin is asked only at the start, for a following pin as for any other.
	target, err := st.watch.Target(st.options.Command, st.options.AllowExec || st.current.Load() != nil)
	if err != nil {
		return err
	}
	st.current.Store(&launchable{st.watch.Release(), target, st.watch.Secrets()})
	m := st.release().Manifest()
	st.events.SetRelease(ledger.Release{Ref: m.Ref(), Digest: m.Digest()})
	return nil
}

func (st *pinState) problem() *verify.Problem {
	return cmp.Or(st.block.problem.Load(), st.refused.Load())
}

// err returns why the server may not be used according to the last check, or nil.
func (st *pinState) err() error {
	if p := st.problem(); p != nil {
		return withAdvice(p, st.pin)
	}
	return nil
}

// admit returns why nothing may be sent to the server now, or nil. Timers stand still while a laptop
// sleeps, so it uses the wall clock to see whether a check is overdue, or the status has reached max_age.
func (st *pinState) admit() error {
	overdue := min(st.interval()+3*pollWait, st.watch.Lifetime())
	if st.sinceCheck() > overdue {
		st.check(startWait, overdue)
	}
	return st.err()
}

func (st *pinState) interval() time.Duration { return st.watch.Interval(st.options.Interval) }

func (st *pinState) sinceCheck() time.Duration { return time.Since(time.Unix(0, st.checkedAt.Load())) }

// firstCheck also logs the start, since only a check shows which release a following pin stands for.
func (st *pinState) firstCheck(ctx context.Context) (fresh bool, err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.checkBegan = time.Now()
	notes, refusal := st.watch.Check(ctx, startWait)
	if refusal != nil && refusal.Code == verify.Stale && st.release().IsSelfService() {
		// No command has verified this pin before, so there is no stored status to go on from.
		notes, refusal = st.watch.Check(ctx, pollWait)
	}
	// The rules come first, because they name the collectors. A failure is reported by apply.
	_, _ = st.rules.update(st.watch.Terms())
	started := telemetry.Event{Event: telemetry.EventStarted}.ForRelease(st.watch.Release())
	if err := recordOrRefuse(ctx, st.events, started); err != nil {
		return false, err
	}
	return st.apply(notes, refusal), nil
}

// check asks the registry, unless the last check is younger than maxAge. It reports whether the
// release may be used under a fresh status.
func (st *pinState) check(wait, maxAge time.Duration) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if maxAge > 0 && st.sinceCheck() <= maxAge {
		return true
	}
	st.checkBegan = time.Now()
	return st.apply(st.watch.Check(st.sessions.ctx, wait))
}

// poll is [pinState.check] for the periodic check that was due at a given time.
func (st *pinState) poll(due time.Time) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	// The answer may be to another guard's request, which began no earlier than this.
	st.checkBegan = due
	return st.apply(st.watch.Poll(st.sessions.ctx, pollWait, due))
}

// checkNow returns after a check that began after this call did. One that was already under way may
// have missed an approval. It reports false if the guard was closed first.
func (st *pinState) checkNow() bool {
	called := time.Now()
	st.mu.Lock()
	defer st.mu.Unlock()
	if !st.checkBegan.After(called) {
		time.Sleep(minCheckGap - time.Since(st.checkBegan))
		st.checkBegan = time.Now()
		st.apply(st.watch.Check(st.sessions.ctx, pollWait))
	}
	return st.sessions.ctx.Err() == nil
}

// apply acts on a check. It ends servers before it reports anything, because a report can block.
func (st *pinState) apply(notes []verify.Problem, refusal *verify.Problem) (fresh bool) {
	if st.sessions.ctx.Err() != nil {
		return false
	}
	rulesChanged, unusable := st.rules.update(st.watch.Terms())
	refusal = cmp.Or(refusal, unusable)
	was := st.release().Manifest().Ref()
	if refusal == nil && st.release() != st.watch.Release() {
		if err := st.adoptRelease(); err != nil {
			problem, _ := errors.AsType[*verify.Problem](err)
			refusal = cmp.Or(problem, &verify.Problem{Code: verify.Unreachable, Message: err.Error()})
		}
	}
	// A block that was set meanwhile must be known before a refusal is lifted.
	if refusal == nil && st.refused.Load() != nil {
		st.block.load()
	}
	before := st.refused.Swap(refusal)
	// While there is no good status, servers keep running, so that their sessions can go on when one arrives.
	if refusal != nil && !refusal.LacksStatus() {
		st.endSessions()
	}
	st.endWithdrawnSessions()
	now := st.release().Manifest().Ref()
	if now != was {
		reason := fmt.Sprintf("the pin has followed the catalog to %s, from %s", now, was.Version)
		st.events.Record(telemetry.Event{Event: telemetry.EventFollowed, Reason: reason})
		// It is normal for a guard to start at a newer release than the lockfile's.
		if st.checkedAt.Load() != 0 {
			st.events.Notice(reason)
		}
	}
	if refusal == nil {
		st.block.liftIfApproved(st.release())
	}
	st.block.load()
	if st.problem() == nil {
		st.code.installNext(st.sessions, st.release().Pending(), func() { st.check(startWait, 0) })
	}
	switch {
	case refusal != nil && (before == nil || before.Code != refusal.Code):
		st.events.Announce(refusedEvent(refusal), advice(refusal.Code, st.pin))
	case refusal == nil && before != nil:
		reason := fmt.Sprintf("%s may be used again", now)
		st.events.Announce(telemetry.Event{Event: telemetry.EventResumed, Reason: reason}, "")
	}
	if rulesChanged {
		st.events.Announce(telemetry.Event{Event: telemetry.EventPolicy, Reason: st.rules.current().describe()}, "")
		for _, s := range st.sessions.all() {
			st.sessions.spawn(s.announceLists)
		}
	}
	st.checkedAt.Store(time.Now().UnixNano())
	st.announceNotes(notes)
	return refusal == nil && !slices.ContainsFunc(notes, telemetry.IsAboutStatus)
}

// announceNotes reports the notes that the previous check did not have.
func (st *pinState) announceNotes(notes []verify.Problem) {
	previous := st.notes
	st.notes = map[verify.Code]bool{}
	for _, note := range notes {
		st.notes[note.Code] = true
		if telemetry.IsAboutStatus(note) {
			note.Message = "going on from the last status: " + note.Message
		}
		if !previous[note.Code] {
			st.events.Announce(telemetry.Event{Event: telemetry.EventStatus, Code: note.Code, Reason: note.Message}, "")
		}
	}
}

func refusedEvent(p *verify.Problem) telemetry.Event {
	return telemetry.Event{Event: telemetry.EventRefused, Code: p.Code, Reason: p.Message}
}

func (st *pinState) endSessions() {
	cause := st.err()
	for _, s := range st.sessions.all() {
		s.state.end(cause)
	}
}

// endWithdrawnSessions ends the use of withdrawn releases that a following pin has moved away from.
func (st *pinState) endWithdrawnSessions() {
	for _, s := range st.sessions.all() {
		if found := st.watch.Withdrawn(s.state.release()); found != nil {
			problem, good := *found, st.watch.Release().Manifest().Ref()
			problem.Message += "; restart the server to use the last good release, " + good.String()
			_ = s.state.withdraw(&problem)
		} else if s.lists.usesRelease(func(r *verify.Release) bool { return st.watch.Withdrawn(r) != nil }) {
			s.lists.invalidate(manifest.ListKinds()...)
		}
	}
}
