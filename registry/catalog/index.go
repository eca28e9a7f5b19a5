package catalog

import (
	"cmp"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/registry/internal/substring"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A packedState is a release's state and its flag, in one byte.
type packedState uint8

const flagged packedState = 0x80

var states = [...]ledger.State{ledger.Pending, ledger.Approved, ledger.Rejected, ledger.Quarantined, ledger.Revoked}

func packState(row model.Release) packedState {
	p := packedState(slices.Index(states[:], row.State))
	if row.Flagged {
		p |= flagged
	}
	return p
}

func (p packedState) state() ledger.State { return states[p&^flagged] }

func (p packedState) active() bool { return p.state() == ledger.Approved }

func (p packedState) matches(f model.Filter) bool {
	queued := p.state() == ledger.Pending || p.active() && p&flagged != 0
	return (f.State == "" || f.State == p.state()) && (!f.Queued || queued)
}

// facts are what the ledger says about a release. They are compact, because a replica holds them for every release.
type facts struct {
	ref              manifest.Ref
	digest, artifact manifest.Digest
	signer           *ledger.Signer
	reason           string

	entry, approvalEntry, setbackEntry int64
	// These are seconds of Unix time. changedAt also moves when the release becomes its server's latest.
	submittedAt, approvedAt, updatedAt, changedAt int64

	packedState
	curated, latest bool
}

// A listing is a release in the index. Its facts never change: a decision replaces the whole listing.
// It can therefore be read without the index's lock, and its rendering is never out of date.
type listing struct {
	facts
	rendered atomic.Pointer[rendering]
}

func (f *facts) row() model.Release {
	return model.Release{
		Release: ledger.Release{Ref: f.ref, Digest: f.digest}, Publisher: f.signer.Publisher, Curated: f.curated,
		State: f.state(), Flagged: f.packedState&flagged != 0, Reason: f.reason,
		SubmittedAt: time.Unix(f.submittedAt, 0).UTC(), UpdatedAt: time.Unix(f.updatedAt, 0).UTC(),
		Entry: f.entry, ApprovalEntry: f.approvalEntry, SetbackEntry: f.setbackEntry,
	}
}

// after returns the facts as they are after a ledger entry.
func (f facts) after(e ledger.Entry) facts {
	row := f.row()
	row.Apply(e)
	if f.approvalEntry == 0 && row.ApprovalEntry != 0 {
		f.approvedAt = e.Time.Unix()
	}
	f.packedState, f.curated, f.reason = packState(row), row.Curated, row.Reason
	f.entry, f.approvalEntry, f.setbackEntry = row.Entry, row.ApprovalEntry, row.SetbackEntry
	f.submittedAt, f.updatedAt = row.SubmittedAt.Unix(), row.UpdatedAt.Unix()
	f.changedAt = max(f.changedAt, f.updatedAt)
	return f
}

// A server has the releases of one name.
type server struct {
	// listings starts with the releases that were ever approved, in the order of approval. listed counts those.
	listings []*listing
	listed   int32
	// latest is the position of the newest approved release, or -1.
	latest int32
	// number is the server's position in [Index.servers], once it has a listed release.
	number int32
	// lastEntry is the last ledger entry about one of its listed releases.
	lastEntry int64
	// due is true while the server is in [Index.due].
	due bool
}

// current returns the position of the release that represents the server. That is the latest release or,
// if all are withdrawn, the one that was approved last.
func (s *server) current() int {
	if s.latest < 0 {
		return int(s.listed) - 1
	}
	return int(s.latest)
}

// An Index has every release of the proven ledger. Its lists only grow, in the ledger's order. A position
// in one therefore means the same later and on every replica, which keeps paging stable.
//
// The caller must not call its exported methods concurrently. A [Catalog] may read it at any time.
type Index struct {
	// changes counts the entries that Apply has begun.
	changes atomic.Int64
	// changed signals that due is not empty.
	changed chan struct{}

	// mu guards the fields below between Apply and a Catalog.
	mu sync.RWMutex
	// byName is keyed by the name in lower case.
	byName map[string]*server
	// submitted has every release, and states has their states in the same order, for a fast scan.
	submitted []*listing
	states    []packedState
	// servers has the servers with a listed release. In the same order, current has the release that represents
	// each, and names has their names in lower case.
	servers []*server
	current []*listing
	names   substring.Index
	// signers has each publisher's last signer, so that its releases share one copy.
	signers map[ledger.PublisherID]*ledger.Signer
	// due has the servers with listings that are not rendered yet.
	due []*server
	// unwritten has the number of a server for each change that the search's table may lack.
	unwritten []int32
	// groups counts the servers by their current releases.
	groups map[group]int
}

// NewIndex returns the index of an empty ledger.
func NewIndex() *Index {
	return &Index{
		byName: map[string]*server{}, signers: map[ledger.PublisherID]*ledger.Signer{}, groups: map[group]int{},
		changed: make(chan struct{}, 1),
	}
}

func (x *Index) listings(name manifest.Name) []*listing {
	if s := x.byName[name.Lower()]; s != nil {
		return s.listings
	}
	return nil
}

// Named returns the releases of a name, oldest first.
func (x *Index) Named(name manifest.Name) (rows []model.Release) {
	for _, l := range x.listings(name) {
		rows = append(rows, l.row())
	}
	slices.SortFunc(rows, func(a, b model.Release) int { return cmp.Compare(a.Entry, b.Entry) })
	return rows
}

// Select returns the releases that match, oldest first.
func (x *Index) Select(match func(model.Release) bool) (rows []model.Release) {
	for _, l := range x.submitted {
		if row := l.row(); match(row) {
			rows = append(rows, row)
		}
	}
	return rows
}

// List returns one page of the releases that match, oldest first.
func (x *Index) List(f model.Filter) (rows []model.Release) {
	if f.Name != "" {
		rows = slices.DeleteFunc(x.Named(f.Name), func(row model.Release) bool {
			return row.Entry <= f.After || !packState(row).matches(f)
		})
		return rows[:min(len(rows), model.PageSize)]
	}
	for i := x.submittedAfter(f.After); i < len(x.states) && len(rows) < model.PageSize; i++ {
		if x.states[i].matches(f) {
			rows = append(rows, x.submitted[i].row())
		}
	}
	return rows
}

// Queue returns up to limit of the releases that wait for a person, after the first skip, and how many wait in all.
func (x *Index) Queue(skip, limit int) (rows []model.Release, total int) {
	for i, state := range x.states {
		if state.matches(model.Filter{Queued: true}) {
			if total++; total > skip && len(rows) < limit {
				rows = append(rows, x.submitted[i].row())
			}
		}
	}
	return rows, total
}

// FirstUse returns the entry of a name's first submission, or 0 if it has none, and whether a release of it is
// approved. Releases that were rejected or revoked do not count.
func (x *Index) FirstUse(name manifest.Name) (entry int64, approved bool) {
	for _, l := range x.listings(name) {
		if state := l.state(); state != ledger.Rejected && state != ledger.Revoked {
			entry = min(cmp.Or(entry, l.entry), l.entry)
			approved = approved || l.active()
		}
	}
	return entry, approved
}

// submittedAfter returns the position of the first release that was submitted after an entry.
func (x *Index) submittedAfter(entry int64) int {
	return sort.Search(len(x.submitted), func(i int) bool { return x.submitted[i].entry > entry })
}

// HasName reports whether a release with that name was ever submitted.
func (x *Index) HasName(name string) bool { return len(x.listings(manifest.Name(name))) > 0 }

// Submitted returns the release at a position that [Index.Apply] has returned, and its publisher.
func (x *Index) Submitted(position int) (manifest.Ref, ledger.PublisherID) {
	return x.submitted[position].ref, x.submitted[position].signer.Publisher
}

// Apply updates the index with an entry about a release. It returns that release's position in the order of
// submission, or -1 if it was never submitted.
func (x *Index) Apply(e ledger.Entry) int {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.changes.Add(1)
	if e.Action == ledger.ReleaseSubmit {
		x.submit(e)
		return len(x.submitted) - 1
	}
	i := slices.IndexFunc(x.listings(e.Release.Name), func(l *listing) bool { return l.digest == e.Release.Digest })
	if i < 0 {
		return -1
	}
	s := x.byName[e.Release.Name.Lower()]
	l := s.listings[i]
	if l.state() != ledger.Revoked && x.replace(s, i, l.after(e)).approvalEntry != 0 {
		s.lastEntry = e.Index
		x.relist(s, i, e.Time.Unix())
	}
	return x.positionOf(l.entry)
}

// positionOf returns the position of the release that an entry has submitted. Most often that is the last one.
func (x *Index) positionOf(entry int64) int {
	if last := len(x.submitted) - 1; x.submitted[last].entry == entry {
		return last
	}
	return x.submittedAfter(entry - 1)
}

func (x *Index) submit(e ledger.Entry) {
	signer := x.signers[e.Submission.Publisher]
	if signer == nil || *signer != e.Submission.Signer {
		signer = new(e.Submission.Signer)
		x.signers[signer.Publisher] = signer
	}
	f := facts{ref: e.Release.Ref, digest: e.Release.Digest, artifact: e.Submission.Artifact, signer: signer}
	name := f.ref.Name.Lower()
	s := x.byName[name]
	if s == nil {
		s = &server{latest: -1}
		x.byName[name] = s
	} else if known := s.listings[0].ref.Name; known == f.ref.Name {
		// The releases of a name share one string's memory.
		f.ref.Name = known
	}
	l := &listing{facts: f.after(e)}
	s.listings = append(s.listings, l)
	x.submitted = append(x.submitted, l)
	x.states = append(x.states, l.packedState)
}

func (x *Index) replace(s *server, i int, f facts) *listing {
	l, position := &listing{facts: f}, x.positionOf(f.entry)
	s.listings[i], x.submitted[position], x.states[position] = l, l, f.packedState
	return l
}

// relist updates what the catalog shows of a server, after a change to a release that is or was approved.
func (x *Index) relist(s *server, changed int, now int64) {
	if next := int(s.listed); changed >= next {
		s.listings[changed], s.listings[next] = s.listings[next], s.listings[changed]
		changed = next
		s.listed++
		if next == 0 {
			s.number = int32(len(x.servers))
			x.servers, x.current = append(x.servers, s), append(x.current, nil)
			x.names.Add(s.listings[0].ref.Name.Lower())
		}
	}
	x.updateLatest(s, changed, now)
	if old := x.current[s.number]; old != nil {
		x.groups[old.group()]--
	}
	x.current[s.number] = s.listings[s.current()]
	x.groups[x.current[s.number].group()]++
	x.unwritten = append(x.unwritten, s.number)
	if !s.due {
		s.due, x.due = true, append(x.due, s)
	}
	select {
	case x.changed <- struct{}{}:
	default:
	}
}

// updateLatest finds a server's latest release after a change to one release.
func (x *Index) updateLatest(s *server, changed int, now int64) {
	latest, next := int(s.latest), -1
	var rows []model.Release
	for i, l := range s.listings[:s.listed] {
		// The other releases are older than the latest, so they matter only if the latest has changed.
		if i == changed || i == latest || changed == latest {
			rows = append(rows, l.row())
		}
	}
	if best := model.Newest(rows); best != nil {
		next = slices.IndexFunc(s.listings, func(l *listing) bool { return l.digest == best.Digest })
	}
	if next == latest {
		return
	}
	s.latest = int32(next)
	if next >= 0 {
		// A client that asks only for what has changed must learn of the new latest release.
		f := s.listings[next].facts
		f.latest, f.changedAt = true, now
		x.replace(s, next, f)
	}
	if latest >= 0 {
		f := s.listings[latest].facts
		f.latest = false
		x.replace(s, latest, f)
	}
}

// takeDue returns the listings of the due servers. The current releases come first, so that a page of them
// is rendered into one continuous part of the spool.
func (x *Index) takeDue() (current []*listing) {
	x.mu.Lock()
	defer x.mu.Unlock()
	var others []*listing
	for _, s := range x.due {
		s.due = false
		i := s.current()
		current = append(current, s.listings[i])
		others = append(append(others, s.listings[:i]...), s.listings[i+1:s.listed]...)
	}
	x.due = nil
	return append(current, others...)
}
