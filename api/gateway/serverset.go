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
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/policy"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// maxOpening bounds the pins that are checked at once, since a check may install code.
	maxOpening = 8
	// startWait is how long the gateway's start waits for those checks. Slower ones go on in the background.
	startWait, startPoll = 20 * time.Second, 5 * time.Millisecond
	// A refused pin is checked again after a pause, which doubles up to the limit.
	firstRefusalPause, maxRefusalPause = 5 * time.Second, 10 * time.Minute
)

// A serverSet has the servers that the gateway offers now, and replaces them as the pins change.
type serverSet struct {
	// ctx ends when the gateway is closed.
	ctx      context.Context
	verifier *verify.Verifier
	options  Options
	metrics  *Metrics
	// onChange is told of each server that has come or gone.
	onChange func(*server)
	current  atomic.Pointer[servers]
	policy   atomic.Pointer[policy.Policy]
	notices  recentNotices
	// slots has an entry for each pin that is being checked. running counts the guards that are opening or closing.
	slots   chan struct{}
	running sync.WaitGroup

	// mu guards the rest. It is held while the policy or the servers are replaced, so no server misses a new policy.
	mu sync.Mutex
	// opening has the servers that will be offered once their pins have been checked.
	opening servers
	started bool
}

// A refusedPin says why a pin got no guard, and when to try again.
type refusedPin struct {
	err        error
	wasAllowed bool
	time       time.Time
	pause      time.Duration
}

func (set *serverSet) all() servers { return *cmp.Or(set.current.Load(), new(servers)) }

// setPins keeps the servers whose pins are unchanged, with their sessions, and removes the others. It checks new pins
// in the background, so a slow install delays nothing else. Its error names pins that are left out for their prefixes.
func (set *serverSet) setPins(pins []lock.Pin) error {
	wanted, err := set.newServers(pins)
	isUnwanted := func(s *server) bool {
		next := wanted.find(s.name)
		return next == nil || next.prefix != s.prefix || !next.pin.Equal(s.pin)
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	set.opening = slices.DeleteFunc(set.opening, isUnwanted)
	for _, s := range set.all() {
		if isUnwanted(s) {
			set.replace(s, nil)
		}
	}
	for _, s := range wanted {
		if set.all().find(s.name) == nil {
			set.startOpening(s, nil)
		}
	}
	return err
}

// retryRefused checks again the refused pins whose pause is over, or that the operator has allowed since.
func (set *serverSet) retryRefused() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.all() {
		r := s.refusal
		if r != nil && (time.Since(r.time) > r.pause || r.wasAllowed != set.verifier.IsAllowed(s.pin)) {
			set.startOpening(set.newServer(s.pin, s.prefix), s)
		}
	}
}

// startOpening does nothing if the server is already being opened. The caller holds set.mu.
func (set *serverSet) startOpening(s, old *server) {
	if set.opening.find(s.name) == nil {
		set.opening = append(set.opening, s)
		set.running.Go(func() { set.open(s, old) })
	}
}

func (set *serverSet) newServer(pin lock.Pin, prefix string) *server {
	o := &set.options
	return &server{
		pin: pin, name: pin.Name, prefix: prefix, toolNames: o.ToolNames, notice: o.Guard.Notice,
		personal: o.OIDC.Issuer != "" && !o.isShared(pin.Name),
	}
}

// newServers leaves out the pins that have no prefix of their own.
func (set *serverSet) newServers(pins []lock.Pin) (all servers, _ error) {
	var names []manifest.Name
	for _, pin := range pins {
		names = append(names, pin.Name)
	}
	chosen, err := prefixes(names, set.options.Aliases)
	for i, prefix := range chosen {
		if prefix != "" {
			all = append(all, set.newServer(pins[i], prefix))
		}
	}
	return all, err
}

// open gives a server its guard or its refusal, and then offers it. old is the same pin's last refusal, or nil.
func (set *serverSet) open(s, old *server) {
	set.slots <- struct{}{}
	allowed := set.verifier.IsAllowed(s.pin)
	err := cmp.Or(set.ctx.Err(), set.options.checkSharing(set.verifier, s.pin))
	if err == nil {
		s.guard, err = guard.New(set.ctx, set.verifier, s.pin, set.guardOptions(s))
	}
	<-set.slots
	if err != nil {
		s.refusal = &refusedPin{err: err, wasAllowed: allowed, time: time.Now(), pause: firstRefusalPause}
	}
	if err != nil && old != nil {
		s.refusal.pause = min(2*old.refusal.pause, maxRefusalPause)
	}
	set.offer(s, old)
}

func (set *serverSet) guardOptions(s *server) guard.Options {
	o := set.options.Guard
	o.Speaker, o.Command, o.Policy = speaker, nil, set.policy.Load()
	o.Notice = func(text string) {
		if !set.notices.isRepeat(s.name, text) {
			s.notice(text)
		}
	}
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
	return o
}

// offer puts a server in place of old, unless its pin has changed while it was being checked.
func (set *serverSet) offer(s, old *server) {
	set.mu.Lock()
	defer set.mu.Unlock()
	i := slices.Index(set.opening, s)
	if i < 0 {
		set.closeGuard(s)
		return
	}
	set.opening = slices.Delete(set.opening, i, i+1)
	if s.guard != nil {
		s.guard.SetPolicy(set.policy.Load())
		s.warnOfSharedData()
	} else if set.started && (old == nil || old.refusal.err.Error() != s.refusal.err.Error()) {
		s.reportRefusal()
	}
	set.replace(old, s)
}

func (s *server) reportRefusal() { s.notice(fmt.Sprintf("%s is left out: %v", s.name, s.refusal.err)) }

// replace closes old and offers next. Either may be nil. The caller holds set.mu.
func (set *serverSet) replace(old, next *server) {
	all := slices.DeleteFunc(slices.Clone(set.all()), func(s *server) bool { return s == old })
	if next != nil {
		all = append(all, next)
		slices.SortFunc(all, func(a, b *server) int { return strings.Compare(a.prefix, b.prefix) })
	}
	set.current.Store(&all)
	set.onChange(cmp.Or(next, old))
	if old != nil {
		set.closeGuard(old)
	}
}

func (set *serverSet) closeGuard(s *server) {
	if s.guard != nil {
		set.running.Go(s.guard.Close)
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

// start is the first [serverSet.setPins]. Unless the gateway serves the catalog, it fails if two prefixes clash, or if
// every pin is refused.
func (set *serverSet) start(ctx context.Context, pins []lock.Pin) error {
	set.policy.Store(set.options.Policy)
	if err := set.options.checkNames(pins); err != nil {
		return err
	}
	if err := set.setPins(pins); err != nil && !set.options.Catalog {
		return err
	}
	for deadline := time.Now().Add(startWait); set.isOpening() && time.Now().Before(deadline); {
		if !await.Sleep(ctx, startPoll) {
			return ctx.Err()
		}
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	set.started = true
	for _, s := range set.opening {
		s.notice(fmt.Sprintf("%s is still being installed or checked, and will be offered after that", s.name))
	}
	var err error
	refused := slices.DeleteFunc(slices.Clone(set.all()), func(s *server) bool { return s.guard != nil })
	if !set.options.Catalog && len(refused) == len(pins) {
		err, refused = refused[0].refusal.err, refused[1:]
	}
	for _, s := range refused {
		s.reportRefusal()
	}
	return err
}

func (set *serverSet) isOpening() bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	return len(set.opening) > 0
}

// close returns when the servers' processes have ended. The set's context must have ended.
func (set *serverSet) close() {
	_ = set.setPins(nil) // Without pins, no prefixes can clash.
	set.running.Wait()
}

// recentNotices keeps the operator from hearing of one event, such as a new policy, from every guard. The zero value
// is empty.
type recentNotices struct {
	forgetting rateGate
	// mu guards first, which has the server whose guard gave each notice first.
	mu    sync.Mutex
	first map[string]manifest.Name
}

// isRepeat reports whether another server's guard has given the same notice within about a minute.
func (n *recentNotices) isRepeat(from manifest.Name, text string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.forgetting.allow() {
		n.first = map[string]manifest.Name{}
	}
	n.first[text] = cmp.Or(n.first[text], from)
	return n.first[text] != from
}
