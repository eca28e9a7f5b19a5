package inventory

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/telemetry"
)

// A Standing says which release a guard has at present, and why it refuses that. The code is empty if it serves it.
type Standing func() (ledger.Release, verify.Code)

// A Tracker collects what one guard has to report. Its exported methods do nothing on a nil Tracker, and never
// wait for I/O.
type Tracker struct {
	reporter *Reporter
	verifier *verify.Verifier
	pin      lock.Pin

	// mu guards the fields below.
	mu       sync.Mutex
	standing Standing
	// current and state are what standing said last. The state is empty before the start.
	current ledger.Release
	state   checkin.State
	// news has what has happened to each release since the last take.
	news map[manifest.Digest]*checkin.Server
	// urgent means that the registry should hear of the news at once.
	urgent, stopped bool
}

// An update is one guard's news about one release.
type update struct {
	checkin.Server
	pin lock.Pin
	// current means that the guard stands for this release, and running that the guard has not ended.
	current, running, urgent bool
}

// Track returns the tracker for a new guard, or nil if r is nil.
func (r *Reporter) Track(v *verify.Verifier, pin lock.Pin) *Tracker {
	if r == nil {
		return nil
	}
	t := &Tracker{reporter: r, verifier: v, pin: pin, news: map[manifest.Digest]*checkin.Server{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verifier, r.trackers = v, append(r.trackers, t)
	return t
}

// Start is called once the guard has made its first check. The function must not block.
func (t *Tracker) Start(standing Standing) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.standing = standing
	t.refresh()
	t.reporter.notify()
}

// Stop is called when the guard has ended.
func (t *Tracker) Stop() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refresh()
	t.standing, t.stopped, t.urgent = nil, true, true
}

func (t *Tracker) isStopped() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopped
}

// Observe takes each of the guard's events.
func (t *Tracker) Observe(e telemetry.Event) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	release := ledger.Release{Ref: manifest.Ref{Name: e.Server, Version: e.Version}, Digest: e.Release}
	switch e.Event {
	case telemetry.EventCall:
		if e.Sent != nil && *e.Sent {
			s := t.use(release, e.Time)
			s.Calls++
			if t.reporter.options.Gateway && e.Principal != "" {
				s.Callers = union(s.Callers, checkin.MaxCallers, checkin.NewText(e.Principal))
			}
		}
		return
	case telemetry.EventBlocked, telemetry.EventWithheld, telemetry.EventReplaced:
		if e.Event == telemetry.EventBlocked || e.Code == verify.Changed || e.Code == verify.Added {
			t.addChange(release, e)
		}
	case telemetry.EventRefused, telemetry.EventResumed, telemetry.EventFollowed, telemetry.EventPolicy:
	default:
		return
	}
	t.refresh()
	if t.urgent || e.Event == telemetry.EventPolicy {
		t.reporter.notify()
	}
}

func (t *Tracker) addChange(release ledger.Release, e telemetry.Event) {
	change := checkin.Change{Kind: checkin.NewText(string(e.Kind)), Definition: e.Definition}
	if e.Kind != manifest.KindResource && e.Kind != manifest.KindResourceTemplate {
		change.Name = checkin.NewText(e.Name)
	}
	s := t.use(release, e.Time)
	s.Changes, t.urgent = union(s.Changes, checkin.MaxChanges, change), true
}

// refresh asks the guard how it stands. A release is in use for as long as the guard does not refuse it.
func (t *Tracker) refresh() {
	if t.standing == nil {
		return
	}
	now := time.Now().UTC()
	if t.state == checkin.OK {
		t.use(t.current, now)
	}
	release, code := t.standing()
	state := cmp.Or(checkin.State(code), checkin.OK)
	t.urgent = t.urgent || release != t.current || state != t.state
	t.current, t.state = release, state
	t.newsOf(release)
	if state == checkin.OK {
		t.use(release, now)
	}
}

func (t *Tracker) newsOf(release ledger.Release) *checkin.Server {
	if t.news[release.Digest] == nil {
		t.news[release.Digest] = &checkin.Server{Release: release}
	}
	return t.news[release.Digest]
}

func (t *Tracker) use(release ledger.Release, at time.Time) *checkin.Server {
	s := t.newsOf(release)
	s.FirstUsed, s.LastUsed = cmp.Or(s.FirstUsed, at), at
	return s
}

// take returns the news and forgets it. There is none before the start.
func (t *Tracker) take() (updates []update) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refresh()
	if t.state == "" {
		return nil
	}
	for _, s := range t.news {
		u := update{Server: *s, pin: t.pin, current: s.Release == t.current, running: !t.stopped, urgent: t.urgent}
		if u.current {
			u.State = t.state
		}
		updates = append(updates, u)
	}
	clear(t.news)
	t.urgent = false
	return updates
}

// withCredentials adds the names of the server's credentials. It reads the disk, so it is no part of [Tracker.take].
func (t *Tracker) withCredentials(updates []update) []update {
	var names []checkin.Text
	for _, name := range verify.Credentials(t.verifier, t.pin) {
		names = union(names, checkin.MaxCredentials, checkin.NewText(name))
	}
	for i := range updates {
		updates[i].Credentials = names
	}
	return updates
}

// union adds the items that the list lacks, up to a limit on its length.
func union[T comparable](list []T, limit int, items ...T) []T {
	for _, item := range items {
		if len(list) < limit && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
