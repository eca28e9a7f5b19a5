package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

// maxListedReleases limits how many releases one answer of a registry can make a client fetch.
const maxListedReleases = 20

// A versionList has the newest releases of a name. It is not signed, so it only says what to fetch.
type versionList struct {
	Items []rank `json:"items"`
}

// A follower finds the release that a following pin should use.
type follower struct {
	pinned *Release
	store  followStore
	// releases has the pinned release and the stored ones, newest first, with their signatures checked.
	releases []*Release
	// anchor is the fingerprint of the trust that they were checked under.
	anchor manifest.Digest
	// listedAt is the ledger's size when the registry last listed its releases.
	listedAt int64
}

func newFollower(c *registryClient, pinned *Release) (*follower, error) {
	store, err := openFollowStore(c.home, pinned.pin)
	if err != nil {
		return nil, err
	}
	f := &follower{pinned: pinned, store: store}
	return f, f.load(c)
}

// load adds the releases that any process has stored. It skips those that do not verify under the current trust.
func (f *follower) load(c *registryClient) error {
	registry, err := c.trust.registry(f.pinned.pin.Registry)
	if err != nil {
		return err
	}
	if anchor := registry.Fingerprint(); anchor != f.anchor {
		f.anchor, f.releases, f.listedAt = anchor, []*Release{f.pinned}, 0
	}
	stored, err := f.store.digests()
	for _, digest := range slices.DeleteFunc(stored, f.has) {
		e, err := f.store.evidence(digest)
		if err != nil {
			continue
		}
		r, err := c.openEvidence(registry, e)
		if err == nil && r.manifest.Ref().Name.Lower() == f.pinned.pin.Name.Lower() {
			f.add(r)
		}
	}
	return err
}

func (f *follower) has(digest manifest.Digest) bool {
	return slices.ContainsFunc(f.releases, func(r *Release) bool { return r.manifest.Digest() == digest })
}

func (f *follower) add(r *Release) {
	if !f.has(r.manifest.Digest()) {
		r.pin = f.pinned.pin
		f.releases = append(f.releases, r)
		slices.SortFunc(f.releases, func(a, b *Release) int { return b.rank().compare(a.rank()) })
	}
}

// resolve returns the newest release that may be used. If the ledger has grown, it first fetches new releases.
func (f *follower) resolve(ctx context.Context, c *registryClient, s *statusResult) (*Release, error) {
	if s.state == nil {
		return nil, s.err
	}
	p, err := f.store.progress(f.pinned)
	if err != nil {
		return nil, err
	}
	if size := s.state.status.Size; s.err == nil && !s.offline && size != f.listedAt {
		fetched, err := f.fetchNew(ctx, c, s, p)
		if err != nil {
			return nil, err
		}
		// The status is fetched after the evidence, so that it is new enough to include the approvals.
		if fetched {
			unshared := *c
			unshared.due = time.Time{}
			*s = *unshared.status(ctx, s.registry, f.releases)
		}
		if s.state == nil {
			return nil, s.err
		}
		f.listedAt = size
	}
	return f.choose(c, s, p)
}

// usable returns the ranks of the releases that are not withdrawn, and that the pin can move to.
func (f *follower) usable(t Trust, m *ledgerState) (ranks []rank) {
	for _, r := range f.releases {
		if _, err := f.pinned.upgradeTo(t, r); err == nil && m.withdrawal(r.manifest.Digest()) == nil {
			ranks = append(ranks, r.rank())
		}
	}
	return ranks
}

// acceptedCount returns how many of the usable releases, newest first, the server may match. A package's version is in
// its command, so only a server that is updated by other means can match more than one.
func (f *follower) acceptedCount(usable []rank, m *ledgerState, p progress, now time.Time) int {
	deploying := f.pinned.launch.URL != "" && now.Sub(p.Since) < deployGracePeriod
	n := p.acceptedCount(usable, m.withdrawal(p.Floor.Digest) != nil, deploying)
	if f.pinned.runsPackage() {
		return min(1, n)
	}
	return n
}

// fetchNew fetches the listed releases that the server may match, and reports whether there were any.
func (f *follower) fetchNew(ctx context.Context, c *registryClient, s *statusResult, p progress) (bool, error) {
	name, fetched := f.pinned.pin.Name, false
	listed, err := get[versionList](ctx, s.endpoint, "/versions", url.Values{"name": {string(name)}})
	if err != nil {
		return false, refusalProblem(err)
	}
	newestFirst := func(a, b rank) int { return b.compare(a) }
	slices.SortFunc(listed.Items, newestFirst)
	for _, item := range listed.Items[:min(len(listed.Items), maxListedReleases)] {
		usable := append(f.usable(c.trust, s.state), item)
		slices.SortFunc(usable, newestFirst)
		// A withdrawn release is needed only to recognise a remote server that still serves it.
		needless := f.has(item.Digest) || s.state.withdrawal(item.Digest) != nil && f.pinned.runsPackage()
		if needless || slices.Index(usable, item) >= f.acceptedCount(usable, s.state, p, c.now()) {
			continue
		}
		r, err := c.fetch(ctx, s.registry, s.endpoint, manifest.Ref{Name: name, Version: item.Version})
		if err == nil {
			err = files.WriteJSON(f.store.releasePath(r.manifest.Digest()), r.evidence)
		}
		if err != nil {
			return fetched, err
		}
		f.add(r)
		fetched = true
	}
	return fetched, nil
}

// choose checks each release against the status. It returns the newest approved one, with the others as candidates.
func (f *follower) choose(c *registryClient, s *statusResult, p progress) (*Release, error) {
	var approved []*Release
	var ranks []rank
	var notes []Problem
	var unknown, withdrawn error
	all := &candidateReleases{follower: f, floor: p.Floor, now: c.now}
	if s.state.withdrawal(p.Floor.Digest) != nil {
		all.withdrawnFloor = p.Floor.Digest
	}
	for _, known := range f.releases {
		r, cannotFollow := f.pinned.upgradeTo(c.trust, known)
		err := c.checkApproved(s, r)
		switch {
		case cannotFollow != nil && err == nil && approved == nil && notes == nil:
			notes = append(notes, *asProblem(r.pin.Name, cannotFollow))
		case cannotFollow != nil:
		case err == nil:
			approved, ranks = append(approved, r), append(ranks, r.rank())
		case asProblem("", err).isWithdrawal():
			r.withdrawal = asProblem(r.pin.Name, err)
			all.withdrawn, withdrawn = append(all.withdrawn, r), cmp.Or(withdrawn, err)
		default:
			unknown = cmp.Or(unknown, err)
		}
	}
	var pending *Release
	if i := f.firstInstalled(approved, p.Floor); i > 0 {
		pending, approved, ranks = approved[0], approved[i:], ranks[i:]
		later := *all
		later.accepted, pending.candidates = []*Release{pending}, &later
	}
	n := f.acceptedCount(ranks, s.state, p, c.now())
	if n == 0 {
		none := problemf(Unapproved, "%s had reached version %s, and no release is left that its pin can follow "+
			"from there; pin it again", f.pinned.pin.Name, p.Floor.Version)
		return nil, cmp.Or(unknown, withdrawn, error(none))
	}
	if n < len(approved) {
		f.prune(ranks[n])
	}
	newest := approved[0]
	newest.pending = pending
	if len(all.withdrawn) > 0 && all.withdrawn[0].rank().compare(newest.rank()) > 0 {
		note := *all.withdrawn[0].withdrawal
		note.Message += "; the pin is now at " + newest.manifest.Ref().String()
		notes = append(notes, note)
	}
	all.accepted, newest.candidates, newest.notes = approved[:n], all, append(newest.notes, notes...)
	return newest, nil
}

// firstInstalled returns the index of the newest release that can start without an install, or -1. The pin stays at
// that one until a newer one is installed.
func (f *follower) firstInstalled(approved []*Release, floor rank) int {
	return slices.IndexFunc(approved, func(r *Release) bool {
		return r.rank().compare(floor) >= 0 && !f.pinned.runContext.code.NeedsInstall(r.Code())
	})
}

// prune drops the releases older than reserve, which the pin would fall back to after a withdrawal.
func (f *follower) prune(reserve rank) {
	f.releases = slices.DeleteFunc(f.releases, func(r *Release) bool {
		old := r != f.pinned && r.rank().compare(reserve) < 0
		if old {
			// A file that cannot be removed only takes up space.
			_ = os.Remove(f.store.releasePath(r.manifest.Digest()))
		}
		return old
	})
}

// runsPackage reports whether the launch names the version that it runs.
func (r *Release) runsPackage() bool {
	d, _ := documentOf(r.manifest)
	_, ok := d.Find(r.launch.Command)
	return ok
}

// upgradeTo returns next with the pin and the launch of r. The error says why the pin cannot follow to it.
func (r *Release) upgradeTo(t Trust, next *Release) (*Release, error) {
	upgraded := &Release{
		manifest: next.manifest, evidence: next.evidence, approval: next.approval,
		pin: r.pin, launch: r.launch, runContext: r.runContext, selfService: r.selfService,
	}
	notFollowed := func(code Code, why error) error {
		return problemf(code, "%s is approved but not followed, since %v; pin the server again to take it",
			next.manifest.Ref(), why)
	}
	if theirs, pinned := next.approval.Publisher, r.approval.Publisher; theirs != pinned {
		return upgraded, notFollowed(WrongPublisher, fmt.Errorf("it is %s's and the pin follows %s", theirs, pinned))
	}
	if r.Code() != nil && upgraded.Code() == nil {
		return upgraded, notFollowed(LaunchChanged, errors.New("its code is not locked"))
	}
	if wider := next.manifest.Contents().Permissions.Beyond(r.manifest.Contents().Permissions); len(wider) > 0 {
		return upgraded, notFollowed(LaunchChanged, fmt.Errorf("it now %s", strings.Join(wider, " and ")))
	}
	earlier, _ := documentOf(r.manifest)
	later, err := documentOf(next.manifest)
	if err == nil && next.manifest.Digest() != r.manifest.Digest() {
		upgraded.launch, err = followLaunch(r.launch, earlier, later)
		err = cmp.Or(err, checkSameFolders(upgraded.Permissions(), r.launch, upgraded.launch))
	}
	if err == nil {
		err = upgraded.checkLaunch(t)
	}
	if err != nil {
		return upgraded, notFollowed(LaunchChanged, err)
	}
	return upgraded, nil
}

// candidateReleases are the releases that the server of a following pin is compared with, newest first.
type candidateReleases struct {
	accepted, withdrawn []*Release

	follower *follower
	floor    rank
	// withdrawnFloor is the floor's digest, if that release is withdrawn.
	withdrawnFloor manifest.Digest
	now            func() time.Time
}

// Serving returns the release with which to compare one live list, or the instructions. That is r, unless its pin
// follows the catalog. The server may then be in the middle of a deployment, and the result is the oldest of the
// releases that match best. When a server matches a newer release than before, that is stored.
//
// The problem says that the server matches a withdrawn release, or that its progress could not be stored.
func (r *Release) Serving(live []manifest.Definition) (*Release, *Problem) {
	s := r.candidates
	if s == nil {
		return r, nil
	}
	best, least := r, len(live)
	for _, candidate := range s.accepted {
		// If no release matches, a person is shown the difference from the newest.
		if n := candidate.countUnsigned(live); n < least || n == 0 {
			best, least = candidate, n
		}
	}
	// Releases with the same definitions cannot be told apart, so the newest of them is used.
	for i := slices.Index(s.accepted, best); i > 0 && best.sameDefinitions(s.accepted[i-1]); i-- {
		best = s.accepted[i-1]
	}
	if least > 0 {
		matches := func(withdrawn *Release) bool { return withdrawn.countUnsigned(live) == 0 }
		if i := slices.IndexFunc(s.withdrawn, matches); i >= 0 {
			p := *s.withdrawn[i].withdrawal
			p.Message += "; the server still serves that release, and the last good one is " +
				r.manifest.Ref().String()
			return best, &p
		}
	} else if best.rank().compare(s.floor) > 0 || s.withdrawnFloor == s.floor.Digest {
		if err := s.follower.store.advance(s.follower.pinned, best.rank(), s.withdrawnFloor, s.now()); err != nil {
			return best, asProblem(r.pin.Name, err)
		}
	}
	return best, nil
}

// countUnsigned counts the live definitions that the manifest does not have.
func (r *Release) countUnsigned(live []manifest.Definition) (n int) {
	for _, d := range live {
		if indexOf(r.variants(d.Kind, d.Name), d) < 0 && !slices.Contains(r.manifest.Contents().Dynamic, d.Kind) {
			n++
		}
	}
	return n
}

func (r *Release) sameDefinitions(other *Release) bool {
	all := func(r *Release) []manifest.Definition {
		return slices.Concat(r.manifest.Contents().Instructions(), r.manifest.Contents().Definitions)
	}
	return slices.EqualFunc(all(r), all(other), manifest.Definition.Equivalent)
}
