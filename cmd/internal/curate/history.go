package curate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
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

const maxLedgerPages = 10_000

// A candidate is a server that is about to be captured or signed again.
type candidate struct {
	// Ref has the document's own version, which is never a dated one.
	manifest.Ref
	// packages is empty for a remote, and for a command that runs none of the document's packages. Such a server is
	// identified only by its version.
	packages []launch.PackageVersion
	remote   bool
}

func (c confirmation) candidate() candidate {
	// The document was checked when it was imported.
	d, _ := parseDocument(c.Document)
	server := candidate{Ref: d.Ref, remote: c.Launch.URL != ""}
	if p, ok := d.Find(c.Launch.Command); ok {
		server.packages = launch.Document{Packages: []launch.Package{p}}.Versions()
	}
	return server
}

func (c candidate) runsAnyOf(others []launch.PackageVersion) bool {
	return slices.ContainsFunc(c.packages, func(p launch.PackageVersion) bool {
		return slices.ContainsFunc(others, p.Same)
	})
}

// refuseWithdrawn fails if a reviewer has withdrawn the server that a confirmation would start, or if the registry
// cannot say. It reads the ledger's new entries each time, since a run over many servers can take hours.
func (c *Curator) refuseWithdrawn(ctx context.Context, confirmed confirmation) error {
	if c.AllowWithdrawn {
		return nil
	}
	var withdrawn *timeline
	err := c.readNewEntries(ctx)
	if err == nil {
		withdrawn, err = c.findWithdrawn(ctx, c.history, confirmed.candidate())
	}
	if err != nil {
		return fmt.Errorf("not started, because the registry could not say whether it is withdrawn: %w", err)
	}
	if withdrawn != nil {
		return fmt.Errorf("not started, because %s", withdrawn.describeWithdrawal())
	}
	return nil
}

func (l *timeline) describeWithdrawal() string {
	return fmt.Sprintf("%s is %s in the registry (%.200s)", l.Ref, l.state, l.reason)
}

// readNewEntries brings the history up to date. It checks no signature, because a curator may not have the registry's
// trust file. This is safe because an entry can only keep a server from starting.
func (c *Curator) readNewEntries(ctx context.Context) error {
	if c.history == nil {
		c.history = NewHistory()
	}
	for range maxLedgerPages {
		query := url.Values{"start": {strconv.FormatInt(c.history.size, 10)}}
		page, err := getFromRegistry[ledger.Page](ctx, c, "/ledger/entries", query)
		if err != nil {
			// Every later server would wait for the same failure.
			c.halted = err
			return err
		}
		if len(page.Entries) == 0 {
			return nil
		}
		for _, data := range page.Entries {
			e, err := ledger.ParseEntry(data, c.history.size)
			if err != nil {
				return err
			}
			c.history.Add(e)
		}
	}
	c.halted = fmt.Errorf("the registry's ledger goes on past the limit of %d pages", maxLedgerPages)
	return c.halted
}

// findWithdrawn returns a withdrawn release of the same server that no approval has overruled, or nil.
func (c *Curator) findWithdrawn(ctx context.Context, h *History, server candidate) (*timeline, error) {
	releases := h.byName[server.Name.Lower()]
	for _, withdrawn := range slices.Backward(releases) {
		if withdrawn.isPendingOrApproved() || h.lostToLeak(withdrawn) {
			continue
		}
		counts, err := c.isReleaseOf(ctx, withdrawn, server)
		for _, other := range releases {
			if counts && err == nil && h.overrules(other, withdrawn, server) {
				var same bool
				same, err = c.isReleaseOf(ctx, other, server)
				counts = !same
			}
		}
		if err != nil {
			return nil, err
		}
		if counts {
			return withdrawn, nil
		}
	}
	return nil, nil
}

// lostToLeak reports whether a release is quarantined only because its key has leaked, which says nothing about the
// server itself.
func (h *History) lostToLeak(l *timeline) bool {
	return l.state == ledger.Quarantined && l.byPublisherChange &&
		slices.Contains(h.publishers[l.Publisher].Leaked, l.Identity)
}

// overrules reports whether the approval of one release of a server outweighs the withdrawal of another.
func (h *History) overrules(approved, withdrawn *timeline, server candidate) bool {
	switch {
	case approved.approval == 0 || approved.state != ledger.Approved && !h.lostToLeak(approved):
		return false
	case len(server.packages) > 0:
		// The code is the same in both, so the later decision holds.
		return approved.decision > withdrawn.decision
	case server.remote && withdrawn.state == ledger.Rejected:
		// A reviewer rejected a change of a remote server, and its owner may undo that change. Contacting the server
		// runs no code here.
		return true
	}
	return approved.entry > withdrawn.entry
}

// isReleaseOf reports whether a release runs the same server. It compares package versions if it can, and otherwise
// the versions of the server.
func (c *Curator) isReleaseOf(ctx context.Context, l *timeline, server candidate) (bool, error) {
	if last := c.Book.Servers[l.Name.Lower()]; last.Release == l.Release {
		captured := last.Confirmed.candidate()
		if len(captured.packages) > 0 && len(server.packages) > 0 {
			return server.runsAnyOf(captured.packages), nil
		}
		return captured.Version == server.Version, nil
	}
	// The registry gives out only the manifests that it has approved at some time.
	if l.approval != 0 && len(server.packages) > 0 {
		m, err := c.fetchManifest(ctx, l.Release)
		if err != nil {
			return false, err
		}
		if packages := packagesOf(m); len(packages) > 0 {
			return server.runsAnyOf(packages), nil
		}
	}
	prefix, _ := prefixAbove(server.Version)
	dated := datedForm.FindStringSubmatch(string(l.Version))
	return l.Version == server.Version || dated != nil && dated[1] == prefix, nil
}

// packagesOf returns none for a document that cannot be read, since no launch can be derived from that.
func packagesOf(m *manifest.Manifest) []launch.PackageVersion {
	d, _ := launch.Parse(m.Contents().Server)
	return d.Versions()
}

var datedForm = regexp.MustCompile(`^(.*[-.])(\d{14})$`)

// datedVersion returns a semantic version above base, the version in the document, and below the author's next
// version: 1.4.1-20260302091500 for 1.4.0. If last was dated from the same base, the result is above that too,
// whatever the clock says.
func datedVersion(base, last manifest.Version, now time.Time) manifest.Version {
	stamp, _ := strconv.ParseInt(now.UTC().Format("20060102150405"), 10, 64)
	prefix, ordered := prefixAbove(base)
	match := datedForm.FindStringSubmatch(string(last))
	if match != nil && canonical(last) != "" && (!ordered || match[1] == prefix) {
		earlier, _ := strconv.ParseInt(match[2], 10, 64)
		prefix, stamp = match[1], max(stamp, earlier+1)
	} else if !ordered {
		prefix, _ = prefixAbove(last)
	}
	return manifest.Version(prefix + strconv.FormatInt(stamp, 10))
}

// prefixAbove returns the part of a dated version before the date. It returns false if v is not a semantic version.
func prefixAbove(v manifest.Version) (string, bool) {
	text := canonical(v)
	switch {
	case text == "":
		return "0.0.0-", false
	case strings.Contains(text, "-"):
		return text + ".", true
	}
	dot := strings.LastIndex(text, ".")
	patch, _ := new(big.Int).SetString(text[dot+1:], 10)
	return fmt.Sprintf("%s.%s-", text[:dot], patch.Add(patch, big.NewInt(1))), true
}

func canonical(v manifest.Version) string {
	return strings.TrimPrefix(semver.Canonical("v"+strings.TrimPrefix(string(v), "v")), "v")
}
