package gateway

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// maxOpening bounds the pins that are checked at once, since a check may install code.
	maxOpening = 8
	// A refused pin is checked again after a pause, which doubles up to the limit.
	firstRefusalPause, maxRefusalPause = 5 * time.Second, 10 * time.Minute
)

// A serverSet has the servers that the gateway offers now, and replaces them as the pins change.
type serverSet struct {
	verifier *verify.Verifier
	options  Options
	metrics  *Metrics
	// onChange is told of each server that has come or gone.
	onChange func(*server)
	current  atomic.Pointer[servers]
	policy   atomic.Pointer[policy.Policy]
	closing  sync.WaitGroup

	// updating is held during a whole change of the pins, which may take minutes.
	updating sync.Mutex
	// mu is held while the policy or the servers are replaced, so that no server misses a new policy.
	mu sync.Mutex
}

// A refusedPin says why a pin got no guard, and when to try again.
type refusedPin struct {
	err        error
	wasAllowed bool
	time       time.Time
	pause      time.Duration
}

func (set *serverSet) all() servers { return *cmp.Or(set.current.Load(), new(servers)) }

// setPins keeps the servers whose pins are unchanged, with their sessions. It removes the others before it checks
// any new pin, so a slow install does not delay a removal. The new servers' refusals are not its error.
func (set *serverSet) setPins(ctx context.Context, pins []lock.Pin) error {
	set.updating.Lock()
	defer set.updating.Unlock()
	wanted, err := set.newServers(pins)
	kept := slices.DeleteFunc(slices.Clone(set.all()), func(s *server) bool {
		pin, pinned := lock.Lookup(pins, s.name)
		return !pinned || !pin.Equal(s.pin) || err == nil && wanted.find(s.name).prefix != s.prefix
	})
	set.replace(kept)
	var opening sync.WaitGroup
	slots := make(chan struct{}, maxOpening)
	for _, s := range wanted {
		old := kept.find(s.name)
		if old != nil && !set.isDue(old) {
			continue
		}
		slots <- struct{}{}
		opening.Go(func() {
			defer func() { <-slots }()
			set.open(ctx, s, old)
			set.add(s, old)
		})
	}
	opening.Wait()
	return err
}

func (set *serverSet) newServers(pins []lock.Pin) (all servers, err error) {
	var names []manifest.Name
	for _, pin := range pins {
		names = append(names, pin.Name)
	}
	o := set.options
	chosen, err := prefixes(names, o.Aliases)
	if err != nil {
		return nil, err
	}
	for i, pin := range pins {
		all = append(all, &server{
			pin: pin, name: pin.Name, prefix: chosen[i], toolNames: o.ToolNames, notice: o.Guard.Notice,
			personal: o.OIDC.Issuer != "" && !o.isShared(pin.Name),
		})
	}
	return all, nil
}

// isDue reports whether a refused pin should be checked again.
func (set *serverSet) isDue(s *server) bool {
	r := s.refusal
	return r != nil && (time.Since(r.time) > r.pause || r.wasAllowed != set.verifier.IsAllowed(s.pin))
}

// open gives a server its guard or its refusal. old is the same pin's last attempt, or nil.
func (set *serverSet) open(ctx context.Context, s, old *server) {
	o := set.options.Guard
	o.Speaker, o.Command, o.Policy = speaker, nil, set.policy.Load()
	o.OnEvent = func(e telemetry.Event) {
		if e.Event == telemetry.EventFollowed {
			s.upgraded.Store(true)
		}
		if e.Event == telemetry.EventPolicy {
			s.rulesChanged.Store(true)
		}
		set.metrics.Count(e)
		if next := set.options.Guard.OnEvent; next != nil {
			next(e)
		}
	}
	allowed, err := set.verifier.IsAllowed(s.pin), set.options.checkSharing(set.verifier, s.pin)
	if err == nil {
		s.guard, err = guard.New(ctx, set.verifier, s.pin, o)
	}
	if err == nil {
		s.warnOfSharedData()
		return
	}
	s.refusal = &refusedPin{err: err, wasAllowed: allowed, time: time.Now(), pause: firstRefusalPause}
	if old != nil {
		s.refusal.pause = min(2*old.refusal.pause, maxRefusalPause)
	}
	if set.onChange != nil && (old == nil || old.refusal.err.Error() != err.Error()) {
		s.reportRefusal()
	}
}

func (s *server) reportRefusal() { s.notice(fmt.Sprintf("%s is left out: %v", s.name, s.refusal.err)) }

// add offers a server in place of old, which may be nil.
func (set *serverSet) add(s, old *server) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if s.guard != nil {
		s.guard.SetPolicy(set.policy.Load())
	}
	next := append(slices.DeleteFunc(slices.Clone(set.all()), func(other *server) bool { return other == old }), s)
	slices.SortFunc(next, func(a, b *server) int { return strings.Compare(a.prefix, b.prefix) })
	set.current.Store(&next)
	if set.onChange != nil {
		set.onChange(s)
	}
}

// replace closes the servers that are not among those kept.
func (set *serverSet) replace(kept servers) {
	set.mu.Lock()
	defer set.mu.Unlock()
	before := set.all()
	set.current.Store(&kept)
	for _, s := range before {
		if s.guard == nil || slices.Contains(kept, s) {
			continue
		}
		if set.onChange != nil {
			set.onChange(s)
		}
		set.closing.Go(s.guard.Close)
	}
}

func (set *serverSet) setPolicy(p *policy.Policy) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.policy.Store(p)
	for _, s := range set.all() {
		if s.guard != nil {
			s.guard.SetPolicy(p)
			s.rulesChanged.Store(true)
		}
	}
}

// start is the first [serverSet.setPins]. Unless the gateway serves the catalog, it fails if no pin gets a guard.
func (set *serverSet) start(ctx context.Context, pins []lock.Pin) error {
	set.policy.Store(set.options.Policy)
	if err := set.options.checkNames(pins); err != nil {
		return err
	}
	if err := set.setPins(ctx, pins); err != nil {
		return err
	}
	var err error
	all := set.all()
	if !set.options.Catalog && !slices.ContainsFunc(all, func(s *server) bool { return s.guard != nil }) {
		err, all = all[0].refusal.err, all[1:]
	}
	for _, s := range all {
		if s.refusal != nil {
			s.reportRefusal()
		}
	}
	return err
}

// close returns when the servers' processes have ended.
func (set *serverSet) close() {
	set.updating.Lock()
	defer set.updating.Unlock()
	set.onChange = nil
	set.replace(nil)
	set.closing.Wait()
}
