package verify

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxListedReleases bounds the releases that one answer of a registry can have a client fetch.
const maxListedReleases = 20

// versionList is a registry's list of the newest releases of a name. Nothing signs it, so it only says what to ask for.
type versionList struct {
	Items []rank `json:"items"`
}

// A follower finds the release that a following pin stands for.
type follower struct {
	pinned *Release
	store  followStore
	// releases has the pinned release and those of the course, newest first, with their signatures checked.
	releases []*Release
	// anchor is the fingerprint of the trust that they were checked under.
	anchor manifest.Digest
	// listedAt is the ledger's size when the registry last listed its releases.
	listedAt int64
}

func (v *Verifier) newFollower(t Trust, pinned *Release) (*follower, error) {
	c, err := v.courseOf(pinned.pin)
	if err != nil {
		return nil, err
	}
	f := &follower{pinned: pinned, store: c}
	return f, f.load(v, t)
}

// load takes up what has been stored, by any process. What the present trust does not vouch for is passed over.
func (f *follower) load(v *Verifier, t Trust) error {
	registry, err := t.registry(f.pinned.pin.Registry)
	if err != nil {
		return err
	}
	if anchor := registry.Fingerprint(); anchor != f.anchor {
		f.anchor, f.releases, f.listedAt = anchor, []*Release{f.pinned}, 0
	}
	stored, err := f.store.digests()
	for _, digest := range slices.DeleteFunc(stored, f.has) {
		r := &Release{approval: new(ledger.Approval)}
		var unusable error
		if r.evidence, unusable = f.store.evidence(digest); unusable == nil {
			r.manifest, *r.approval, unusable = Signatures(registry.Anchor, v.roots(t), r.evidence, v.options.Limits)
		}
		if unusable == nil && r.manifest.Ref().Name.Lower() == f.pinned.pin.Name.Lower() {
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

// resolve learns of new releases, unless the ledger has not grown, and returns the newest that may be used.
func (f *follower) resolve(ctx context.Context, v *Verifier, t Trust, w *statusResult) (*Release, error) {
	if w.state == nil {
		return nil, w.err
	}
	p, err := f.store.progress(f.pinned)
	if err != nil {
		return nil, err
	}
	if size := w.state.status.Size; w.err == nil && !w.offline && size != f.listedAt {
		learnt, err := f.fetchNew(ctx, v, t, w, p)
		if err != nil {
			return nil, err
		}
		// The status is asked for after the evidence, so that it is new enough to hold the approvals.
		if learnt {
			*w = *v.look(ctx, t, w.registry, f.releases)
		}
		f.listedAt = size
	}
	return f.choose(v, t, w, p)
}

// usable returns the ranks of the held releases that are not withdrawn, and that the pin can take.
func (f *follower) usable(t Trust, m *ledgerState) (ranks []rank) {
	for _, r := range f.releases {
		if _, err := f.pinned.upgradeTo(t, r); err == nil && m.withdrawal(r.manifest.Digest()) == nil {
			ranks = append(ranks, r.rank())
		}
	}
	return ranks
}

// acceptedCount returns how many of the usable releases, newest first, a server may answer as. A package's
// version is in its command, so only a server that is updated by other means has more than one.
func (f *follower) acceptedCount(usable []rank, m *ledgerState, p progress, now time.Time) int {
	rolling := f.pinned.launch.URL != "" && now.Sub(p.Since) < deployGracePeriod
	n := p.acceptedCount(usable, m.withdrawal(p.Floor.Digest) != nil, rolling)
	if f.pinned.runsPackage() {
		return min(1, n)
	}
	return n
}

// fetchNew fetches the offered releases that are within reach, and reports whether there were any.
func (f *follower) fetchNew(ctx context.Context, v *Verifier, t Trust, w *statusResult, p progress) (learnt bool, err error) {
	name := f.pinned.pin.Name
	offered, err := get[versionList](ctx, w.endpoint, "/versions", url.Values{"name": {string(name)}})
	if err != nil {
		return false, refusalProblem(err)
	}
	newestFirst := func(a, b rank) int { return b.compare(a) }
	slices.SortFunc(offered.Items, newestFirst)
	for _, offer := range offered.Items[:min(len(offered.Items), maxListedReleases)] {
		usable := append(f.usable(t, w.state), offer)
		slices.SortFunc(usable, newestFirst)
		// A withdrawn release is worth holding only to know a server that still answers as that.
		pointless := w.state.withdrawal(offer.Digest) != nil && f.pinned.runsPackage()
		if pointless || f.has(offer.Digest) || slices.Index(usable, offer) >= f.acceptedCount(usable, w.state, p, v.now()) {
			continue
		}
		r, err := v.fetch(ctx, t, w.registry, w.endpoint, manifest.Ref{Name: name, Version: offer.Version})
		if err == nil {
			err = f.store.store(r)
		}
		if err != nil {
			return learnt, err
		}
		f.add(r)
		learnt = true
	}
	return learnt, nil
}

// choose holds each release against the status. The one that it returns carries the others that count.
func (f *follower) choose(v *Verifier, t Trust, w *statusResult, p progress) (*Release, error) {
	var standing []*Release
	var ranks []rank
	var passed []Problem
	var unknown, withdrawn error
	s := &candidateReleases{follower: f, floor: p.Floor, now: v.now}
	if w.state.withdrawal(p.Floor.Digest) != nil {
		s.withdrawnFloor = p.Floor.Digest
	}
	for _, held := range f.releases {
		r, obstacle := f.pinned.upgradeTo(t, held)
		err := v.stands(t, w, r)
		switch gone := err != nil && asProblem("", err).isWithdrawal(); {
		case obstacle != nil && err == nil && standing == nil && passed == nil:
			passed = append(passed, *asProblem(r.pin.Name, obstacle))
		case obstacle != nil:
		case err == nil:
			standing, ranks = append(standing, r), append(ranks, r.rank())
		case gone:
			r.withdrawal = asProblem(r.pin.Name, err)
			s.withdrawn, withdrawn = append(s.withdrawn, r), cmp.Or(withdrawn, err)
		default:
			unknown = cmp.Or(unknown, err)
		}
	}
	n := f.acceptedCount(ranks, w.state, p, v.now())
	if n == 0 {
		return nil, cmp.Or(unknown, withdrawn, error(problemf(Unapproved, "%s had come to %s, and no release is left that its pin can follow from there; pin it again", f.pinned.pin.Name, p.Floor.Version)))
	}
	if n < len(standing) {
		f.prune(ranks[n])
	}
	newest := standing[0]
	if len(s.withdrawn) > 0 && s.withdrawn[0].rank().compare(newest.rank()) > 0 {
		note := *s.withdrawn[0].withdrawal
		note.Message += "; the pin is now at " + newest.manifest.Ref().String()
		passed = append(passed, note)
	}
	s.accepted, newest.candidates, newest.notes = standing[:n], s, append(newest.notes, passed...)
	return newest, nil
}

// prune drops what is older than the release that a withdrawal would lead back to.
func (f *follower) prune(reserve rank) {
	f.releases = slices.DeleteFunc(f.releases, func(r *Release) bool {
		old := r != f.pinned && r.rank().compare(reserve) < 0
		if old {
			// One that stays only takes room.
			_ = os.Remove(f.store.releasePath(r.manifest.Digest()))
		}
		return old
	})
}
