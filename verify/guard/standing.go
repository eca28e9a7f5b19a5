package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// startWait is how long a client waits for the registry, and pollWait how long the guard does.
	startWait = time.Second
	pollWait  = 10 * time.Second
	// retryInterval applies while the registry is away.
	retryInterval = 5 * time.Second
)

func (g *Guard) poll(fresh bool) {
	// A registry that was only too slow for the start is asked again at once.
	if !fresh {
		fresh = g.check(g.ctx, pollWait, 0)
	}
	for {
		wait := g.watch.Interval(g.options.Interval)
		if !fresh {
			wait = min(wait, retryInterval)
		}
		select {
		case <-g.ctx.Done():
			return
		case <-time.After(wait):
		}
		g.events.Reopen()
		g.clients.legacy.Expire()
		fresh = g.check(g.ctx, pollWait, 0)
	}
}

// admit is asked before anything goes out. Timers stand still while a laptop sleeps, so it goes by
// the wall clock to see whether the last check is overdue, or its status has reached max_age.
func (g *Guard) admit() error {
	overdue := min(g.watch.Interval(g.options.Interval)+3*pollWait, g.watch.Lifetime())
	if g.sinceCheck() > overdue {
		g.check(g.ctx, startWait, overdue)
	}
	return g.Err()
}

func (g *Guard) sinceCheck() time.Duration { return time.Since(time.Unix(0, g.checkedAt.Load())) }

// check renews the decision, unless the last one is younger than keep. It reports whether that
// went without any trouble.
func (g *Guard) check(ctx context.Context, wait, keep time.Duration) bool {
	g.checking.Lock()
	defer g.checking.Unlock()
	if keep > 0 && g.sinceCheck() <= keep {
		return true
	}
	g.checkBegan = time.Now()
	return g.apply(g.watch.Check(ctx, wait))
}

// checkAfter makes sure of a check that has asked the registry after the given time. One that was
// already under way may have missed an approval.
func (g *Guard) checkAfter(t time.Time) {
	g.checking.Lock()
	defer g.checking.Unlock()
	if g.checkBegan.After(t) {
		return
	}
	time.Sleep(askAgainAfter - time.Since(g.checkBegan))
	g.checkBegan = time.Now()
	g.apply(g.watch.Check(g.ctx, pollWait))
}

// apply acts on a check. It ends servers before it reports anything, since output can be stuck.
func (g *Guard) apply(notes []verify.Problem, refusal *verify.Problem) bool {
	if g.ctx.Err() != nil {
		return false
	}
	was := g.release().Manifest().Ref()
	if refusal == nil {
		refusal = g.follow()
	}
	// A block that was set meanwhile must be known before a refusal is lifted.
	if refusal == nil && g.refused.Load() != nil {
		g.noticeBlock()
	}
	before := g.refused.Swap(refusal)
	// A server is kept through a stale status, so that its sessions go on when that mends.
	if refusal != nil && !refusal.LacksStatus() {
		g.endSessions()
	}
	g.endWithdrawnSessions()
	now := g.release().Manifest().Ref()
	if now != was {
		reason := fmt.Sprintf("the pin has followed the catalog to %s, from %s", now, was.Version)
		g.events.Record(telemetry.Event{Event: telemetry.EventFollowed, Reason: reason})
		// That a guard starts at a newer release than the lockfile's is no news to a person.
		if g.checkedAt.Load() != 0 {
			g.options.Notice(reason)
		}
	}
	if refusal == nil {
		g.liftBlock()
	}
	g.noticeBlock()
	switch {
	case refusal != nil && (before == nil || before.Code != refusal.Code):
		g.events.Announce(telemetry.Event{Event: telemetry.EventRefused, Code: refusal.Code, Reason: refusal.Message}, advice(refusal.Code, g.pin))
	case refusal == nil && before != nil:
		g.events.Announce(telemetry.Event{Event: telemetry.EventResumed, Reason: fmt.Sprintf("%s may be used again", now)}, "")
	}
	g.checkedAt.Store(time.Now().UnixNano())
	told := g.notes
	g.notes = map[verify.Code]bool{}
	for _, note := range notes {
		if g.notes[note.Code] = true; !told[note.Code] {
			if telemetry.IsAboutStatus(note) {
				note.Message = "going on from the last status: " + note.Message
			}
			g.events.Announce(telemetry.Event{Event: telemetry.EventStatus, Code: note.Code, Reason: note.Message}, "")
		}
	}
	return refusal == nil && !slices.ContainsFunc(notes, telemetry.IsAboutStatus)
}

// noticeBlock takes up a block that an earlier guard has set, or one that runs beside this one.
func (g *Guard) noticeBlock() {
	g.blocking.Lock()
	defer g.blocking.Unlock()
	r, p := readBlock(g.home, g.pin)
	if p != nil {
		g.sighted.CompareAndSwap(nil, r)
		g.stop(telemetry.Event{Event: telemetry.EventRefused, Code: p.Code, Reason: p.Message})
	}
}

// readBlock counts a record that cannot be read as a block.
func readBlock(home string, pin lock.Pin) (*drift.Record, *verify.Problem) {
	p := &verify.Problem{Code: verify.Blocked, Kind: manifest.KindServer, Name: string(pin.Name)}
	r, err := drift.Block.Read(home, pin)
	switch {
	case err != nil:
		p.Message = fmt.Sprintf("%s counts as blocked, because the record of a block cannot be read", pin.Name)
	case r != nil:
		p.Message = fmt.Sprintf("%s has been blocked since %s: %s", pin.Name, r.Time.UTC().Format("2006-01-02 15:04 UTC"), r.Reason)
	default:
		return nil, nil
	}
	return r, p
}

// Blocked returns why a guard would refuse the pin for what an earlier one has seen, or nil.
// The release is what [verify.Verifier.Check] gives for the pin, and may be nil.
func Blocked(v *verify.Verifier, pin lock.Pin, release *verify.Release) *verify.Problem {
	r, p := readBlock(v.Home(), pin)
	if r != nil && release != nil && release.LiftsBlock(r) {
		return nil
	}
	return p
}

// block refuses the server, here and in every other guard, until it is pinned again.
func (g *Guard) block(p *verify.Problem, changed manifest.Definition, live []drift.Live) error {
	g.blocking.Lock()
	defer g.blocking.Unlock()
	// On disk before any client hears of it: a client's answer to an error is often to kill the guard.
	if g.blocked.Load() == nil {
		g.sighted.Store(g.driftRecord(p.Message, live))
		g.keep(drift.Block, p.Message, live)
	}
	e := telemetry.DefinitionEvent(telemetry.EventBlocked, changed)
	e.Code, e.Reason = p.Code, fmt.Sprintf("%s is blocked: %s", g.pin.Name, p.Message)
	g.stop(e)
	return g.Err()
}

func (g *Guard) stop(e telemetry.Event) {
	if g.blocked.CompareAndSwap(nil, &verify.Problem{Code: e.Code, Kind: manifest.KindServer, Name: string(g.pin.Name), Message: e.Reason}) {
		g.endSessions()
		g.events.Announce(e, advice(e.Code, g.pin))
	}
}

func (g *Guard) driftRecord(reason string, live []drift.Live) *drift.Record {
	m := g.release().Manifest()
	r := &drift.Record{Time: time.Now().UTC(), Release: m.Digest(), Reason: reason, Live: live}
	r.SetSigned(m)
	return r
}

// keep stores what the server said, for [Investigate].
func (g *Guard) keep(slot drift.Slot, reason string, live []drift.Live) {
	// A guard that has outlived its pin must not block the new one, which may well cover the change.
	pins, _ := lock.Read(g.pin.File)
	if now, ok := lock.Lookup(pins, g.pin.Name); ok && now.Digest != g.pin.Digest {
		return
	}
	if err := slot.Write(g.home, g.pin, *g.driftRecord(reason, live)); err != nil {
		g.options.Notice(fmt.Sprintf("what the server said cannot be stored, so only this process knows of it: %v", err))
	}
}

func (g *Guard) endSessions() {
	cause := g.Err()
	g.mu.Lock()
	defer g.mu.Unlock()
	for s := range g.sessions {
		s.end(cause)
	}
}

// withdrawal returns why nothing more of a session's server may reach a client, or nil. A status
// that is only missing stops new requests, but not the results of those that are out.
func (s *session) withdrawal() error {
	if p := cmp.Or(s.blocked.Load(), s.refused.Load()); p != nil && !p.LacksStatus() {
		return &advised{p, advice(p.Code, s.pin)}
	}
	cause := context.Cause(s.ctx)
	if _, withdrawn := errors.AsType[sessionRefusal](cause); withdrawn || isRefusal(cause) {
		return cause
	}
	return nil
}
