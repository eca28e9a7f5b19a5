package guard

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/await"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/scan"
	"github.com/assay-mcp/assay/verify/secret"
	"github.com/assay-mcp/assay/verify/telemetry"
)

const (
	// maxListAge is how long calls may rely on one listing. A server need not announce a change.
	maxListAge = time.Minute
	// maxRelists bounds how often a call lists again because the server announced a change meanwhile.
	maxRelists = 3
	// relistGap keeps a server that answers each list with list_changed from keeping the guard busy.
	relistGap = time.Second
	maxViews  = 64

	// These bound what is remembered about dynamic resources.
	maxCursors, maxCursorBytes, maxFlagged = 256, 64 << 10, 100_000
	// codeFlagged is why a dynamic resource is withheld.
	codeFlagged verify.Code = "flagged"
)

var errCursor = failf(mcp.CodeInvalidParams, "invalid cursor: list again from the start")

// A lister fetches the server's lists, verifies them, and keeps them for the calls that follow.
type lister struct {
	state   *sessionState
	server  *upstream
	options *Options
	// secrets are kept out of what is logged and stored about a live list.
	secrets *atomic.Pointer[secret.Set]
	// latest is the client's last request since the handshake. A listing in the background uses its era.
	latest atomic.Pointer[request]
	// changes wakes relistOnChange, which starts with the first change.
	changes   chan struct{}
	relisting sync.Once

	// mu guards the maps below and those of each view. It is never held while the server is asked.
	mu    sync.Mutex
	views map[manifest.Digest]*view
	// generation counts each kind's changes, and due has the kinds that have not been listed since one.
	generation map[manifest.Kind]int
	due        map[manifest.Kind]bool
	// cursors maps the guard's cursors to the server's, and flagged has the hashes of flagged URIs.
	cursors map[string]string
	flagged map[manifest.Digest]bool
}

// A view is the server as one client sees it. In the stateless era, that can depend on the
// capabilities in each request.
type view struct {
	// fetching has a lock for each kind, which lets calls share one listing. A call can stop waiting for it.
	fetching map[manifest.Kind]chan struct{}
	lists    map[manifest.Kind]*listing
	// variants has the signed variant that was served under each name that has several. The server must keep to it.
	variants map[variantKey]manifest.Definition
}

type variantKey struct {
	release manifest.Digest
	kind    manifest.Kind
	name    string
}

// A listing is one live list after verification. It does not change once a view holds it.
type listing struct {
	release    *verify.Release
	generation int
	time       time.Time
	// served has the signed bytes, in the server's order.
	served  []jsontext.Value
	entries map[string]entry
}

// An entry is the signed definition, or else the live one with the reason why it is withheld.
type entry struct {
	manifest.Definition
	withheld verify.Code
}

// sharedListings keeps the memory of a server's many sessions from growing with the size of its lists. Each session
// still verifies its own. The zero value is empty.
type sharedListings struct {
	// mu guards last.
	mu   sync.Mutex
	last map[manifest.Kind]*listing
}

// share makes l use the memory of the last listing of its kind, if the two have the same contents.
func (s *sharedListings) share(kind manifest.Kind, l *listing) {
	sameBytes := func(a, b jsontext.Value) bool { return bytes.Equal(a, b) }
	sameEntry := func(a, b entry) bool { return a.withheld == b.withheld && bytes.Equal(a.Raw, b.Raw) }
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.last = map[manifest.Kind]*listing{}
	}
	last := s.last[kind]
	if last != nil && slices.EqualFunc(last.served, l.served, sameBytes) &&
		maps.EqualFunc(last.entries, l.entries, sameEntry) {
		l.served, l.entries = last.served, last.entries
	}
	s.last[kind] = l
}

func newLister(state *sessionState, server *upstream, o *Options, secrets *atomic.Pointer[secret.Set]) *lister {
	return &lister{
		state: state, server: server, options: o, secrets: secrets, changes: make(chan struct{}, 1),
		views: map[manifest.Digest]*view{}, generation: map[manifest.Kind]int{}, due: map[manifest.Kind]bool{},
		cursors: map[string]string{}, flagged: map[manifest.Digest]bool{},
	}
}

func (ls *lister) view(r *request) *view {
	var key manifest.Digest
	if r.stateless() {
		key = manifest.Sum(slices.Concat(r.meta[mcp.MetaVersion], r.meta[mcp.MetaCapabilities]))
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if v := ls.views[key]; v != nil {
		return v
	}
	if len(ls.views) >= maxViews {
		clear(ls.views)
	}
	v := &view{map[manifest.Kind]chan struct{}{}, map[manifest.Kind]*listing{}, map[variantKey]manifest.Definition{}}
	for _, kind := range manifest.ListKinds() {
		v.fetching[kind] = make(chan struct{}, 1)
	}
	ls.views[key] = v
	return v
}

// list returns the members of a list's result. The whole list is one page, so a change on a later
// page is known before anything is served, and none of the server's cursors reaches the client.
func (ls *lister) list(r *request, kind manifest.Kind) ([]mcp.Member, error) {
	cursor, err := mcp.ParseCursor(r.params["cursor"], r.stateless())
	if err == nil && ls.isDynamic(kind) {
		return ls.listDynamic(r, cursor)
	}
	if err != nil || cursor != nil {
		return nil, errCursor
	}
	l, err := ls.refresh(r, kind, func(*listing) bool { return false })
	if err != nil {
		return nil, err
	}
	return []mcp.Member{member(kind.List(), mcp.Array(l.served))}, nil
}

// current returns the listing to check a call against. That listing began after every list_changed
// that came before the call.
func (ls *lister) current(r *request, kind manifest.Kind) (l *listing, err error) {
	for range maxRelists {
		wanted := ls.generationOf(kind)
		recent := func(l *listing) bool { return l.generation >= wanted && time.Since(l.time) < maxListAge }
		l, err = ls.refresh(r, kind, recent)
		if err != nil || l.generation == ls.generationOf(kind) {
			break
		}
	}
	return l, err
}

func (ls *lister) generationOf(kind manifest.Kind) int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.generation[kind]
}

// refresh fetches and verifies a list, unless the last listing is still usable.
func (ls *lister) refresh(r *request, kind manifest.Kind, usable func(*listing) bool) (*listing, error) {
	v := ls.view(r)
	// A call waits here even if there is a usable listing, since one in progress may block the server.
	select {
	case v.fetching[kind] <- struct{}{}:
		defer func() { <-v.fetching[kind] }()
	case <-r.ctx.Done():
		return nil, context.Cause(r.ctx)
	}
	ls.mu.Lock()
	last := v.lists[kind]
	ls.mu.Unlock()
	if last != nil && usable(last) {
		return last, nil
	}
	ls.state.pin.block.load()
	generation, began := ls.generationOf(kind), time.Now()
	live, err := ls.fetch(r, kind)
	ls.state.noteCheck(err)
	var l *listing
	if err == nil {
		l, err = ls.verifyListing(v, kind, live)
	}
	if err == nil {
		l.generation, l.time = generation, began
		ls.state.pin.listings.share(kind, l)
	}
	// A failure removes the previous listing, so that no call relies on it. A listing of resources is
	// only used to refuse a read, so that one stays.
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l != nil || kind != manifest.KindResource {
		v.lists[kind] = l
	}
	return l, err
}

// invalidate makes the next call list again.
func (ls *lister) invalidate(kinds ...manifest.Kind) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, kind := range kinds {
		ls.generation[kind]++
	}
}

// usesRelease reports whether a listing was verified against a release that matches.
func (ls *lister) usesRelease(matches func(*verify.Release) bool) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, v := range ls.views {
		for _, l := range v.lists {
			if l != nil && matches(l.release) {
				return true
			}
		}
	}
	return false
}

// changed acts on list_changed. It runs before the client hears of the change, and so before any call
// that the change causes.
func (ls *lister) changed(kinds []manifest.Kind) {
	ls.mu.Lock()
	first := !ls.due[kinds[0]]
	for _, kind := range kinds {
		ls.generation[kind]++
		ls.due[kind] = true
	}
	ls.mu.Unlock()
	if first {
		ls.state.events.Record(telemetry.Event{Event: telemetry.EventListChanged, Kind: kinds[0]})
	}
	// spawn waits for a lock that is held while a session connects, and the server's reader must not wait for that.
	ls.relisting.Do(func() { go ls.state.pin.sessions.spawn(ls.relistOnChange) })
	select {
	case ls.changes <- struct{}{}:
	default:
	}
}

// relistOnChange lists after each burst of list_changed, so that a change is caught while the client is idle.
func (ls *lister) relistOnChange() {
	for ctx := ls.state.ctx; ; await.Sleep(ctx, relistGap) {
		select {
		case <-ls.changes:
		case <-ctx.Done():
			return
		}
		ls.mu.Lock()
		due, latest := ls.due, ls.latest.Load()
		ls.due = map[manifest.Kind]bool{}
		ls.mu.Unlock()
		for kind := range due {
			if latest != nil && !ls.isDynamic(kind) && ls.state.pin.err() == nil {
				r := &request{params: latest.params, meta: latest.meta, out: discard, sent: func() {}, ctx: ctx}
				// A failure leaves no listing, so the next call lists again and gets the error.
				_, _ = ls.current(r, kind)
			}
		}
	}
}

// withTimeout bounds a listing. A client that sent a call does not know that it is waiting for one.
func (ls *lister) withTimeout(r *request) (context.Context, context.CancelFunc) {
	late := failf(mcp.CodeServerFailed, "the server did not list within %s (timeout)", ls.options.Timeout)
	return context.WithTimeoutCause(r.ctx, ls.options.Timeout, late)
}

func listLimitError(limit int, unit, setting string) error {
	return failf(mcp.CodeServerFailed, "the list has more than the limit of %d %s (%s)", limit, unit, setting)
}

// fetch returns the definitions on every page of a live list.
func (ls *lister) fetch(r *request, kind manifest.Kind) (all []manifest.Definition, err error) {
	ctx, cancel := ls.withTimeout(r)
	defer cancel()
	var p page
	size, limits, seen := 0, ls.options.Limits, map[manifest.Digest]bool{}
	for range ls.options.MaxPages {
		if p, err = ls.fetchPage(ctx, r, kind, p.next); err != nil {
			return nil, err
		}
		for _, d := range p.definitions {
			size += len(d.Raw)
		}
		all = append(all, p.definitions...)
		switch {
		case len(all) > limits.Definitions:
			return nil, listLimitError(limits.Definitions, "definitions", "max-definitions")
		case size > limits.Bytes:
			return nil, listLimitError(limits.Bytes, "bytes", "max-manifest-bytes")
		case p.next == nil:
			return all, nil
		case seen[manifest.Sum([]byte(*p.next))]:
			return nil, failf(mcp.CodeServerFailed, "the server repeats a cursor, so its pages never end (max-pages)")
		}
		seen[manifest.Sum([]byte(*p.next))] = true
	}
	return nil, listLimitError(ls.options.MaxPages, "pages", "max-pages")
}

// A page is part of a live list. It has each item both as it came and as a definition.
type page struct {
	items       []jsontext.Value
	definitions []manifest.Definition
	next        *string
}

// fetchPage asks with the client's own _meta, so that the server answers as it would answer the client.
func (ls *lister) fetchPage(ctx context.Context, r *request, kind manifest.Kind, cursor *string) (p page, err error) {
	m, limits := mcp.Message{Method: mcp.ListMethod(kind), Params: mcp.Object()}, ls.options.Limits
	if meta := r.params["_meta"]; mcp.IsSet(meta) {
		m.Params = mcp.With(m.Params, mcp.With(meta, nil, mcp.KeyProgress), "_meta")
	}
	if cursor != nil {
		m.Params = mcp.With(m.Params, mcp.Quote(*cursor), "cursor")
	}
	result, err := ls.server.ask(ctx, r, m)
	if err != nil {
		return p, err
	}
	items, next, err := mcp.ParsePage(kind, result, r.stateless(), limits)
	if err == nil {
		err = strictjson.Unmarshal(items, &p.items)
	}
	switch {
	case errors.Is(err, mcp.ErrLargePage), errors.Is(err, strictjson.ErrTooDeep):
		return p, failf(mcp.CodeServerFailed, "%v", err)
	case errors.Is(err, strictjson.ErrTooManyValues), len(p.items) > limits.Definitions:
		return p, listLimitError(limits.Definitions, "definitions", "max-definitions")
	case err != nil:
		return p, ls.state.malformed()
	}
	for _, item := range p.items {
		d, err := manifest.ParseDefinition(kind, item)
		if err != nil {
			return p, ls.state.malformed()
		}
		p.definitions = append(p.definitions, d)
	}
	p.next = next
	return p, nil
}

// isDynamic reports whether the release declares a kind's list to be user data, which is not signed.
func (ls *lister) isDynamic(kind manifest.Kind) bool {
	return slices.Contains(ls.state.release().Manifest().Contents().Dynamic, kind)
}

// listDynamic returns one page of dynamic resources, without those that the scanner flags. Such a list
// has no bound, so it stays in pages, with cursors of the guard's own.
func (ls *lister) listDynamic(r *request, cursor *string) ([]mcp.Member, error) {
	if cursor != nil {
		ls.mu.Lock()
		theirs, known := ls.cursors[*cursor]
		ls.mu.Unlock()
		if !known {
			return nil, errCursor
		}
		cursor = &theirs
	}
	ctx, cancel := ls.withTimeout(r)
	defer cancel()
	p, err := ls.fetchPage(ctx, r, manifest.KindResource, cursor)
	if err != nil {
		return nil, err
	}
	var served []jsontext.Value
	for i, d := range p.definitions {
		if ls.passesScan(d) {
			served = append(served, p.items[i])
		}
	}
	members := []mcp.Member{member("resources", mcp.Array(served))}
	if p.next == nil {
		return members, nil
	}
	if len(*p.next) > maxCursorBytes {
		return nil, failf(mcp.CodeServerFailed, "the server's cursor is over the limit of %d bytes", maxCursorBytes)
	}
	ours := manifest.Sum([]byte(*p.next)).Hex()
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(ls.cursors) >= maxCursors {
		clear(ls.cursors)
	}
	ls.cursors[ours] = *p.next
	return append(members, member("nextCursor", mcp.Quote(ours))), nil
}

func (ls *lister) passesScan(d manifest.Definition) bool {
	findings := scan.Definitions([]manifest.Definition{d}, scan.Options{})
	first, uri := slices.IndexFunc(findings, scan.Finding.Flagged), manifest.Sum([]byte(d.Name))
	ls.mu.Lock()
	if first < 0 {
		delete(ls.flagged, uri)
	} else if len(ls.flagged) < maxFlagged {
		ls.flagged[uri] = true
	}
	ls.mu.Unlock()
	if first >= 0 {
		e := telemetry.DefinitionEvent(telemetry.EventWithheld, d)
		// The URI is user data, so it stays out of the log.
		e.Name, e.Code, e.Reason = "", codeFlagged, "the scanner's rule "+findings[first].Rule
		ls.state.events.RecordOnce(e)
	}
	return first < 0
}

// resource returns a resource's entry in the last listing, or the zero entry.
func (ls *lister) resource(r *request, uri string) entry {
	v := ls.view(r)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.flagged[manifest.Sum([]byte(uri))] {
		return entry{withheld: codeFlagged}
	}
	if l := v.lists[manifest.KindResource]; l != nil {
		return l.entries[uri]
	}
	return entry{}
}
