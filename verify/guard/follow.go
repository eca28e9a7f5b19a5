package guard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// askAgainAfter spaces the requests to the registry that a server causes by listing changed text.
const askAgainAfter = 100 * time.Millisecond

// An offer is a release, and how to start or reach it.
type offer struct {
	release *verify.Release
	target  capture.Target
}

func (g *Guard) release() *verify.Release { return g.offer.Load().release }

// release stays the one that a process was started as, once the pin has followed to another command.
func (s *session) release() *verify.Release {
	if now := s.offer.Load(); slices.Equal(now.target.Command, s.began.target.Command) {
		return now.release
	}
	return s.began.release
}

// takeOffer asks whether the pin is allowed only at the start, as for a pin that stays where it is.
func (g *Guard) takeOffer() error {
	target, err := g.watch.Target(g.options.Command, g.options.AllowExec || g.offer.Load() != nil)
	if err == nil {
		g.offer.Store(&offer{g.watch.Release(), target})
		m := g.release().Manifest()
		g.events.SetRelease(ledger.Release{Ref: m.Ref(), Digest: m.Digest()})
	}
	return err
}

// servedRelease is the release that a session's events are logged under.
func (s *session) servedRelease() *verify.Release { return cmp.Or(s.served.Load(), s.release()) }

// follow takes up the release that the last check has moved the pin to.
func (g *Guard) follow() *verify.Problem {
	if g.release() == g.watch.Release() {
		return nil
	}
	if err := g.takeOffer(); err != nil {
		problem, _ := errors.AsType[*verify.Problem](err)
		return cmp.Or(problem, &verify.Problem{Code: verify.Unreachable, Message: err.Error()})
	}
	return nil
}

// endWithdrawnSessions ends the use of withdrawn releases that a following pin has moved away from.
func (g *Guard) endWithdrawnSessions() {
	g.mu.Lock()
	sessions := slices.Collect(maps.Keys(g.sessions))
	g.mu.Unlock()
	for _, s := range sessions {
		if found := g.watch.Withdrawn(s.release()); found != nil {
			gone, good := *found, g.watch.Release().Manifest().Ref()
			gone.Message += "; restart the server to use the last good release, " + good.String()
			_ = s.withdraw(&gone)
		} else if s.listedUnder(func(r *verify.Release) bool { return g.watch.Withdrawn(r) != nil }) {
			s.forget(manifest.ListKinds()...)
		}
	}
}

// listedUnder reports whether calls go by a listing of such a release.
func (s *session) listedUnder(such func(*verify.Release) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.views {
		for _, l := range v.lists {
			if l != nil && l.release != nil && such(l.release) {
				return true
			}
		}
	}
	return false
}

// A sessionRefusal is why one session has ended, though the guard would start another.
type sessionRefusal struct{ error }

func (r sessionRefusal) Unwrap() error { return r.error }

// withdraw ends one session and sets no block, so the next one is served once the server has gone back too.
func (s *session) withdraw(gone *verify.Problem) error {
	next := advice(gone.Code, s.pin)
	err := sessionRefusal{fmt.Errorf("%w; %s", gone, next)}
	if s.ctx.Err() == nil {
		s.end(err)
		s.events.Announce(telemetry.Event{Event: telemetry.EventRefused, Code: gone.Code, Reason: gone.Message}.ForRelease(s.servedRelease()), next)
	}
	return err
}

// side returns the release to hold a live list against.
func (s *session) side(kind manifest.Kind, live []manifest.Definition) (*verify.Release, error) {
	if !s.pin.Follow {
		return s.release(), nil
	}
	side, problem := s.release().Serving(live)
	// A deploy may come within seconds of its approval, and so before the next poll.
	if s.onChange != lock.ServeSigned && slices.ContainsFunc(live, func(d manifest.Definition) bool {
		_, p := side.Match(d)
		return p != nil && p.Code == verify.Changed
	}) {
		s.checkAfter(time.Now())
		if s.Guard.ctx.Err() != nil {
			// The check was cut short, so the change may well be approved.
			return nil, errHungUp
		}
		side, problem = s.release().Serving(live)
	}
	if problem != nil {
		return nil, s.withdraw(problem)
	}
	if kind == manifest.KindTool {
		s.served.Store(side)
	}
	return side, s.Err()
}

// liftBlock removes a block that the organisation's review has answered for.
func (g *Guard) liftBlock() {
	g.blocking.Lock()
	defer g.blocking.Unlock()
	stored, err := drift.Block.Read(g.home, g.pin)
	sighted := g.sighted.Load()
	for _, r := range []*drift.Record{stored, sighted} {
		if err != nil || r != nil && !g.release().LiftsBlock(r) {
			return
		}
	}
	if stored != nil && drift.Archive(g.home, g.pin) != nil || stored == nil && sighted == nil {
		return
	}
	g.sighted.Store(nil)
	g.blocked.Store(nil)
	g.events.Announce(telemetry.Event{Event: telemetry.EventResumed, Reason: fmt.Sprintf("the block is lifted, since %s has been approved", g.release().Manifest().Ref())}, "")
}
