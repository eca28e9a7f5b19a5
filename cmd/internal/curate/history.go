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

// A History is what a ledger says about publishers and their releases.
type History struct {
	publishers map[ledger.PublisherID]ledger.Publisher
	byDigest   map[manifest.Digest]*timeline
	// byName has each server's releases in the order of submission. Its keys are in lower case.
	byName map[string][]*timeline
	// publisherChange is the last change to a publisher, as long as only quarantines have followed it. Otherwise it is
	// nil.
	publisherChange *ledger.Entry
	// size is the number of entries that were added.
	size int64
}

// timeline is the history of one release since its submission.
type timeline struct {
	ledger.Release
	ledger.Signer
	state     ledger.State
	entry     int64
	submitted time.Time
	// approval is the index of the entry in which approver approved the release, or 0.
	approval int64
	approver string
	// byPublisherChange is set if the release is quarantined because of its key or its publisher, and not its content.
	byPublisherChange bool
	// decision is the index of the last decision about this release itself. reason is the latest reason given.
	decision int64
	reason   string
}

// NewHistory returns the history of an empty ledger.
func NewHistory() *History {
	return &History{
		publishers: map[ledger.PublisherID]ledger.Publisher{},
		byDigest:   map[manifest.Digest]*timeline{}, byName: map[string][]*timeline{},
	}
}

// Add takes the ledger's next entry.
func (h *History) Add(e ledger.Entry) {
	h.size++
	if e.Action != ledger.ReleaseQuarantine {
		h.publisherChange = nil
	}
	if e.Publisher != nil {
		h.publishers[e.Publisher.ID], h.publisherChange = *e.Publisher, &e
	}
	if e.Release == nil {
		return
	}
	if e.Action == ledger.ReleaseSubmit {
		l := &timeline{
			Release: *e.Release, Signer: e.Submission.Signer, state: ledger.Pending, entry: e.Index, submitted: e.Time,
		}
		h.byDigest[l.Digest], h.byName[l.Name.Lower()] = l, append(h.byName[l.Name.Lower()], l)
	} else if l := h.byDigest[e.Release.Digest]; l != nil {
		l.apply(e, h.publisherChange)
	}
}

func (l *timeline) apply(e ledger.Entry, change *ledger.Entry) {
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
		l.byPublisherChange = change != nil && change.Publisher.ID == l.Publisher && change.Time.Equal(e.Time) &&
			change.Actor == e.Actor && change.Reason == e.Reason
	case ledger.ReleaseReinstate:
		l.state = ledger.Pending
		if l.approval != 0 {
			l.state = ledger.Approved
		}
	default:
		return
	}
	l.reason = e.Reason
	if e.Action != ledger.ReleaseQuarantine || !l.byPublisherChange {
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
			return "", fmt.Errorf("the publisher %s is %s; an admin must run \"assay publisher approve %[1]s\" first",
				id, p.State)
		case len(p.Leaked) == 0:
			return "", fmt.Errorf("no key of %s is marked as leaked; "+
				"an admin does that with \"assay publisher retire %[1]s --key PUB --leaked --reason TEXT\"", id)
		default:
			return id, nil
		}
	}
	return "", fmt.Errorf("%s is not a current key of any publisher; "+
		"an admin adds it with \"assay publisher add ID --key PUB\"", key)
}

// leakDamage lists the releases of one server after a key has leaked.
type leakDamage struct {
	// lost has the releases that are withdrawn only because of the leak, newest first.
	lost []*timeline
	// unaffected has the publisher's releases under other keys, in the order of submission.
	unaffected []*timeline
}

// leakDamages returns the servers of a publisher that lost a release to a leak, sorted by name.
func (h *History) leakDamages(id ledger.PublisherID) (all []leakDamage) {
	for _, name := range slices.Sorted(maps.Keys(h.byName)) {
		var l leakDamage
		for _, release := range h.byName[name] {
			switch {
			case release.Publisher != id:
			case !slices.Contains(h.publishers[id].Leaked, release.Identity):
				l.unaffected = append(l.unaffected, release)
			case h.lostToLeak(release):
				l.lost = append(l.lost, release)
			}
		}
		slices.SortFunc(l.lost, func(a, b *timeline) int {
			return cmp.Or(b.Version.Rank(a.Version), cmp.Compare(b.entry, a.entry))
		})
		if len(l.lost) > 0 {
			all = append(all, l)
		}
	}
	return all
}

// freeVersion returns a dated version above the release's own that nobody has used, not even a key's thief.
func (h *History) freeVersion(old ledger.Release, now time.Time) manifest.Version {
	base, next := old.Version, old.Version
	if datedForm.MatchString(string(base)) {
		base = ""
	}
	for slices.ContainsFunc(h.byName[old.Name.Lower()], func(l *timeline) bool { return l.Version == next }) {
		next = datedVersion(base, next, now)
	}
	return next
}

// lostToLeak reports whether a release is quarantined only because its key has leaked, which says nothing about the
// server itself.
func (h *History) lostToLeak(l *timeline) bool {
	return l.state == ledger.Quarantined && l.byPublisherChange &&
		slices.Contains(h.publishers[l.Publisher].Leaked, l.Identity)
}
