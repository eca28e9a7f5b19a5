package curate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A History is what a ledger says of publishers and their releases. It does no I/O.
type History struct {
	publishers map[ledger.PublisherID]ledger.Publisher
	byDigest   map[manifest.Digest]*life
	// byName is keyed in lower case, and in the order of submission.
	byName map[string][]*life
	// sweep is the change to a publisher that the entries since have only carried out, if any.
	sweep *ledger.Entry
	// size is the number of entries that were added.
	size int64
}

// A life is one release, from its submission on.
type life struct {
	ledger.Release
	ledger.Signer
	state     ledger.State
	entry     int64
	submitted time.Time
	// approval is 0, or the entry by which approver approved it.
	approval int64
	approver string
	// swept means that it is quarantined for its key or its publisher, and not for anything in it.
	swept bool
	// decision is the entry of the last decision that was about this release itself, and reason is the latest one given.
	decision int64
	reason   string
}

// NewHistory returns the history of an empty ledger.
func NewHistory() *History {
	return &History{publishers: map[ledger.PublisherID]ledger.Publisher{}, byDigest: map[manifest.Digest]*life{}, byName: map[string][]*life{}}
}

// Add takes the ledger's next entry.
func (h *History) Add(e ledger.Entry) {
	h.size++
	if e.Action != ledger.ReleaseQuarantine {
		h.sweep = nil
	}
	if e.Publisher != nil {
		h.publishers[e.Publisher.ID], h.sweep = *e.Publisher, &e
	}
	if e.Release == nil {
		return
	}
	if e.Action == ledger.ReleaseSubmit {
		l := &life{Release: *e.Release, Signer: e.Submission.Signer, state: ledger.Pending, entry: e.Index, submitted: e.Time}
		h.byDigest[l.Digest], h.byName[l.Name.Lower()] = l, append(h.byName[l.Name.Lower()], l)
	} else if l := h.byDigest[e.Release.Digest]; l != nil {
		l.apply(e, h.sweep)
	}
}

func (l *life) apply(e ledger.Entry, sweep *ledger.Entry) {
	switch e.Action {
	case ledger.ReleaseApprove:
		l.state, l.approval, l.approver = ledger.Approved, e.Index, e.Actor
	case ledger.ReleaseReject:
		l.state = ledger.Rejected
	case ledger.ReleaseRevoke:
		l.state = ledger.Revoked
	case ledger.ReleaseQuarantine:
		// The entries of one transaction share its time.
		l.state = ledger.Quarantined
		l.swept = sweep != nil && sweep.Publisher.ID == l.Publisher && sweep.Time.Equal(e.Time) && sweep.Actor == e.Actor && sweep.Reason == e.Reason
	case ledger.ReleaseReinstate:
		if l.state = ledger.Pending; l.approval != 0 {
			l.state = ledger.Approved
		}
	default:
		return
	}
	l.reason = e.Reason
	if e.Action != ledger.ReleaseQuarantine || !l.swept {
		l.decision = e.Index
	}
}

// signerOf returns the publisher for which a key may sign now.
func (h *History) signerOf(key signing.Identity) (ledger.PublisherID, error) {
	for id, p := range h.publishers {
		switch {
		case slices.Contains(p.Leaked, key):
			return "", fmt.Errorf("%s is the one that leaked; give the new key", key)
		case !slices.Contains(p.Identities, key):
		case p.State != ledger.PublisherApproved:
			return "", fmt.Errorf("the publisher %s is %s; an admin must run \"assay publisher approve %[1]s\" first", id, p.State)
		case len(p.Leaked) == 0:
			return "", fmt.Errorf("no key of %s is marked as leaked; an admin does that with \"assay publisher retire %[1]s --key PUB --leaked --reason TEXT\"", id)
		default:
			return id, nil
		}
	}
	return "", fmt.Errorf("%s is no publisher's present key; an admin adds it with \"assay publisher add ID --key PUB\"", key)
}

// A loss is what a leak did to one name.
type loss struct {
	// lost has the releases that the leak alone has withdrawn, the newest first.
	lost []*life
	// sound has the publisher's releases under other keys, in the order of submission.
	sound []*life
}

// losses returns one for each name that has lost a release, by name.
func (h *History) losses(id ledger.PublisherID) (all []loss) {
	for _, name := range slices.Sorted(maps.Keys(h.byName)) {
		var l loss
		for _, release := range h.byName[name] {
			switch {
			case release.Publisher != id:
			case !slices.Contains(h.publishers[id].Leaked, release.Identity):
				l.sound = append(l.sound, release)
			case h.lostToLeak(release):
				l.lost = append(l.lost, release)
			}
		}
		slices.SortFunc(l.lost, func(a, b *life) int { return cmp.Or(b.Version.Rank(a.Version), cmp.Compare(b.entry, a.entry)) })
		if len(l.lost) > 0 {
			all = append(all, l)
		}
	}
	return all
}

// freeVersion returns a dated version above the release's that nobody has taken, a thief included.
func (h *History) freeVersion(old ledger.Release, now time.Time) manifest.Version {
	base, next := old.Version, old.Version
	if datedForm.MatchString(string(base)) {
		base = ""
	}
	for slices.ContainsFunc(h.byName[old.Name.Lower()], func(l *life) bool { return l.Version == next }) {
		next = datedVersion(base, next, now)
	}
	return next
}
