package registry

import (
	"cmp"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/assay-mcp/assay/registry/internal/substring"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A server has the releases of one name.
type server struct {
	// listings starts with the listed ones: those that were ever approved, in that order.
	listings []*listing
	// latest is the place of the newest approved release, or -1.
	listed, latest int32
	// number is its place among the index's servers, once it has a listed release.
	number int32
	// due says that it is among the index's due servers.
	due bool
}

// A releaseIndex has every release of the proven ledger. Its lists only grow, in the ledger's order. A place
// in one therefore means the same later and on every replica, which is what keeps paging stable.
//
// Only the mirror writes it, so what runs in [Registry.consult] needs no lock.
type releaseIndex struct {
	mu sync.RWMutex
	// changes counts the entries that it has begun to apply.
	changes atomic.Int64
	// byName is in lower case.
	byName map[string]*server
	// submitted has every release, and phases the same for a quick scan.
	submitted []*listing
	phases    []phase
	// servers has those with a listed release, current the release that stands for each, and names their names in lower case.
	servers []*server
	current []*listing
	names   substring.Index
	// signers has each publisher's last, for its releases to share.
	signers map[ledger.PublisherID]*ledger.Signer

	// due has the servers with listings that are not rendered yet, and changed says that there are some.
	due     []*server
	changed chan struct{}
}

func newReleaseIndex() *releaseIndex {
	return &releaseIndex{byName: map[string]*server{}, signers: map[ledger.PublisherID]*ledger.Signer{}, changed: make(chan struct{}, 1)}
}

func (x *releaseIndex) listings(name manifest.Name) []*listing {
	if s := x.byName[name.Lower()]; s != nil {
		return s.listings
	}
	return nil
}

// named returns the releases of a name, oldest first.
func (x *releaseIndex) named(name manifest.Name) (rows []model.Release) {
	for _, l := range x.listings(name) {
		rows = append(rows, l.row())
	}
	slices.SortFunc(rows, func(a, b model.Release) int { return cmp.Compare(a.Entry, b.Entry) })
	return rows
}

// submittedAfter returns the place of the first release that was submitted after an entry.
func (x *releaseIndex) submittedAfter(entry int64) int {
	return sort.Search(len(x.submitted), func(i int) bool { return x.submitted[i].entry > entry })
}

func (x *releaseIndex) apply(e ledger.Entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.changes.Add(1)
	if e.Action == ledger.ReleaseSubmit {
		x.submit(e)
		return
	}
	s := x.byName[e.Release.Name.Lower()]
	i := slices.IndexFunc(x.listings(e.Release.Name), func(l *listing) bool { return l.digest == e.Release.Digest })
	if i < 0 || s.listings[i].state() == ledger.Revoked {
		return
	}
	l := x.replace(s, i, s.listings[i].after(e))
	if l.approvalEntry == 0 {
		return
	}
	if first := int(s.listed); i >= first {
		s.listings[i], s.listings[first], i = s.listings[first], l, first
		if s.listed++; first == 0 {
			s.number, x.servers, x.current = int32(len(x.servers)), append(x.servers, s), append(x.current, nil)
			x.names.Add(l.ref.Name.Lower())
		}
	}
	x.elect(s, i, e.Time.Unix())
	x.current[s.number] = s.listings[s.current()]
	if !s.due {
		s.due, x.due = true, append(x.due, s)
	}
	select {
	case x.changed <- struct{}{}:
	default:
	}
}

func (x *releaseIndex) submit(e ledger.Entry) {
	name, signer := e.Release.Name.Lower(), x.signers[e.Submission.Publisher]
	if signer == nil || *signer != e.Submission.Signer {
		signer = new(e.Submission.Signer)
		x.signers[signer.Publisher] = signer
	}
	s := x.byName[name]
	if s == nil {
		s = &server{latest: -1}
		x.byName[name] = s
	}
	l := &listing{facts: facts{ref: e.Release.Ref, digest: e.Release.Digest, artifact: e.Submission.Artifact, signer: signer}.after(e)}
	s.listings, x.submitted, x.phases = append(s.listings, l), append(x.submitted, l), append(x.phases, l.phase)
}

func (x *releaseIndex) replace(s *server, i int, f facts) *listing {
	l, place := &listing{facts: f}, len(x.submitted)-1
	if x.submitted[place].entry != f.entry {
		place = x.submittedAfter(f.entry - 1)
	}
	s.listings[i], x.submitted[place], x.phases[place] = l, l, f.phase
	return l
}

// elect finds the latest release after a change to one.
func (x *releaseIndex) elect(s *server, changed int, now int64) {
	latest, winner := int(s.latest), -1
	var rows []model.Release
	for i, l := range s.listings[:s.listed] {
		// The others have lost to the latest already, unless that is the one that changed.
		if i == changed || i == latest || changed == latest {
			rows = append(rows, l.row())
		}
	}
	if best := model.Newest(rows); best != nil {
		winner = slices.IndexFunc(s.listings, func(l *listing) bool { return l.digest == best.Digest })
	}
	if winner == latest {
		return
	}
	// A mirror that asks for what has changed must learn of the release that takes over.
	if s.latest = int32(winner); winner >= 0 {
		f := s.listings[winner].facts
		f.latest, f.changedAt = true, now
		x.replace(s, winner, f)
	}
	if latest >= 0 {
		f := s.listings[latest].facts
		f.latest = false
		x.replace(s, latest, f)
	}
}

// current returns the place of the release that stands for the server: the latest or,
// if all are withdrawn, that which was approved last.
func (s *server) current() int {
	if s.latest < 0 {
		return int(s.listed) - 1
	}
	return int(s.latest)
}
