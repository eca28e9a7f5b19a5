package registry

import (
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/assay-mcp/assay/registry/internal/substring"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A listing is a release as the catalog knows it. One that is in a catalogServer never changes,
// but is replaced, so it can be read without the lock and its address can key its record.
type listing struct {
	Release
	signer     unique.Handle[ledger.Signer]
	artifact   manifest.Digest
	approvedAt int64
	curated    bool
	latest     bool
}

func (l *listing) active() bool { return l.State == ledger.Approved }

// A catalogServer has the releases of one name that were ever approved, in that order.
type catalogServer struct {
	listings []*listing
	// latest is the place of the newest approved release, or -1.
	latest int
}

// A catalogIndex only appends, in the ledger's order. A place in it therefore means the same
// later and on every replica, which is what keeps paging stable.
type catalogIndex struct {
	mu      sync.RWMutex
	servers []catalogServer
	// byName and names are in lower case.
	byName map[string]int
	names  substring.Index
	// waiting has the releases that may yet be approved for the first time.
	waiting map[manifest.Digest]*listing
}

func (x *catalogIndex) apply(e ledger.Entry) {
	if e.Release == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byName == nil {
		x.byName, x.waiting = map[string]int{}, map[manifest.Digest]*listing{}
	}
	if s := x.server(e.Release.Name); s != nil {
		if i := slices.IndexFunc(s.listings, func(l *listing) bool { return l.Digest == e.Release.Digest }); i >= 0 {
			if l := *s.listings[i]; l.State != ledger.Revoked {
				l.apply(e)
				s.listings[i] = &l
				s.elect(i, e.Time)
			}
			return
		}
	}
	if e.Action == ledger.ReleaseSubmit {
		x.waiting[e.Release.Digest] = &listing{signer: unique.Make(e.Submission.Signer), artifact: e.Submission.Artifact, curated: e.Submission.Curated}
	}
	l := x.waiting[e.Release.Digest]
	if l == nil {
		return
	}
	if l.apply(e); l.State == ledger.Pending || l.State == ledger.Quarantined {
		return
	}
	delete(x.waiting, l.Digest)
	if l.active() {
		l.approvedAt = e.Time.Unix()
		x.add(l)
	}
}

func (x *catalogIndex) server(name manifest.Name) *catalogServer {
	if i, ok := x.byName[name.Lower()]; ok {
		return &x.servers[i]
	}
	return nil
}

func (x *catalogIndex) add(l *listing) {
	if x.server(l.Name) == nil {
		name := l.Name.Lower()
		x.byName[name] = len(x.servers)
		x.names.Add(name)
		x.servers = append(x.servers, catalogServer{latest: -1})
	}
	s := x.server(l.Name)
	s.listings = append(s.listings, l)
	s.elect(len(s.listings)-1, l.UpdatedAt)
}

// elect finds the latest release after a change to one.
func (s *catalogServer) elect(changed int, now time.Time) {
	var rows []Release
	for i, l := range s.listings {
		// The others have lost to the latest already, unless that is the one that changed.
		if i == changed || i == s.latest || changed == s.latest {
			rows = append(rows, l.Release)
		}
	}
	winner := -1
	if best := newest(rows); best != nil {
		winner = slices.IndexFunc(s.listings, func(l *listing) bool { return l.Digest == best.Digest })
	}
	if winner == s.latest {
		return
	}
	if s.latest >= 0 {
		l := *s.listings[s.latest]
		l.latest, s.listings[s.latest] = false, &l
	}
	if s.latest = winner; winner >= 0 {
		// A mirror that asks for what has changed must learn of the release that takes over.
		l := *s.listings[winner]
		l.latest, l.UpdatedAt, s.listings[winner] = true, now.UTC(), &l
	}
}

// current returns the place of the release that stands for the server: the latest or,
// if all are withdrawn, that which was approved last.
func (s *catalogServer) current() int {
	if s.latest < 0 {
		return len(s.listings) - 1
	}
	return s.latest
}
