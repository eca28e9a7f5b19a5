package guard

import (
	"context"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// maxListAge is how long calls go by one listing. A server need not announce a change.
	maxListAge = time.Minute
	// maxRelists bounds a call's wait for a listing during which the server announces no change.
	maxRelists = 3
	// recheckGap keeps a server that answers each list with list_changed from spinning the guard.
	recheckGap = time.Second
	maxViews   = 64
)

// A view is the server as one client sees it. In the stateless era that may follow the
// capabilities, which come with each request. The session's lock guards the maps.
type view struct {
	// listing is a lock that can be given up on, for each kind: calls share one listing.
	listing map[manifest.Kind]chan struct{}
	lists   map[manifest.Kind]*listing
	// variants has what was served under each name, which the server must keep to.
	variants map[address]manifest.Definition
}

type address struct {
	release manifest.Digest
	kind    manifest.Kind
	name    string
}

func (s *session) view(r *request) *view {
	var key manifest.Digest
	if r.modern() {
		key = manifest.Sum(slices.Concat(r.meta[mcp.MetaVersion], r.meta[keyCapabilities]))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.views[key] == nil {
		if len(s.views) >= maxViews {
			clear(s.views)
		}
		v := &view{listing: map[manifest.Kind]chan struct{}{}, lists: map[manifest.Kind]*listing{}, variants: map[address]manifest.Definition{}}
		for _, kind := range manifest.ListKinds() {
			v.listing[kind] = make(chan struct{}, 1)
		}
		s.views[key] = v
	}
	return s.views[key]
}

// current returns the listing that a call is held against. It was begun after every list_changed
// that came before the call.
func (s *session) current(r *request, kind manifest.Kind) (l *listing, err error) {
	for range maxRelists {
		wanted := s.generationOf(kind)
		l, err = s.refresh(r, kind, func(l *listing) bool { return l.generation >= wanted && time.Since(l.time) < maxListAge })
		if err != nil || l.generation == s.generationOf(kind) {
			break
		}
	}
	return l, err
}

func (s *session) generationOf(kind manifest.Kind) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.generation[kind]
}

// refresh lists and checks a kind on this connection, unless the last listing will do.
func (s *session) refresh(r *request, kind manifest.Kind, good func(*listing) bool) (*listing, error) {
	v := s.view(r)
	// Also with a good listing at hand: one that is under way may be about to block the server.
	if err := r.lock(v.listing[kind]); err != nil {
		return nil, err
	}
	defer func() { <-v.listing[kind] }()
	s.mu.Lock()
	last := v.lists[kind]
	s.mu.Unlock()
	if last != nil && good(last) {
		return last, nil
	}
	s.noticeBlock()
	generation, began := s.generationOf(kind), time.Now()
	var l *listing
	live, err := s.fetch(r, kind)
	if s.noteCheck(err); err == nil {
		l, err = s.sift(v, kind, live)
	}
	if err == nil {
		l.generation, l.time = generation, began
	}
	// After a failure there is no listing, so no call goes by the one before. A listing of
	// resources only ever refuses a read, so that one stays.
	s.mu.Lock()
	defer s.mu.Unlock()
	if l != nil || kind != manifest.KindResource {
		v.lists[kind] = l
	}
	return l, err
}

func (r *request) lock(lock chan<- struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}

// forget makes the next call list again.
func (s *session) forget(kinds ...manifest.Kind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, kind := range kinds {
		s.generation[kind]++
	}
}

// listChanged runs before the client hears of the change, and so before any call that follows from it.
func (s *session) listChanged(kinds []manifest.Kind) {
	s.forget(kinds...)
	s.mu.Lock()
	news := !s.due[kinds[0]]
	for _, kind := range kinds {
		s.due[kind] = true
	}
	s.mu.Unlock()
	if news {
		s.events.Record(telemetry.Event{Event: telemetry.EventListChanged, Kind: kinds[0]})
	}
	select {
	case s.changes <- struct{}{}:
	default:
	}
}

// recheck lists after each burst of list_changed, so that a change blocks though the client is idle.
func (s *session) recheck() {
	for {
		select {
		case <-s.changes:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		due, latest := s.due, s.latest
		s.due = map[manifest.Kind]bool{}
		s.mu.Unlock()
		for kind := range due {
			if latest != nil && !s.isDynamic(kind) && s.Err() == nil {
				// A failure leaves no listing, so the next call meets it again.
				_, _ = s.current(&request{params: latest.params, meta: latest.meta, out: nowhere, sent: func() {}, ctx: s.ctx}, kind)
			}
		}
		select {
		case <-time.After(recheckGap):
		case <-s.ctx.Done():
		}
	}
}

func nowhere(mcp.Message) bool { return false }
