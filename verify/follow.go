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

// maxOffers bounds the releases that one answer of a registry can have a client fetch.
const maxOffers = 20

// offers is a registry's list of the newest releases of a name. Nothing signs it, so it only says what to ask for.
type offers struct {
	Items []rank `json:"items"`
}

// A follower finds the release that a following pin stands for.
type follower struct {
	pinned *Release
	course course
	// held has the pinned release and those of the course, newest first, with their signatures checked.
	held []*Release
	// anchor is the fingerprint of the trust that they were checked under.
	anchor manifest.Digest
	// asked is the ledger's size when the registry last listed its releases.
	asked int64
}

func (v *Verifier) newFollower(t Trust, pinned *Release) (*follower, error) {
	c, err := v.courseOf(pinned.pin)
	if err != nil {
		return nil, err
	}
	f := &follower{pinned: pinned, course: c}
	return f, f.load(v, t)
}

// load takes up what has been stored, by any process. What the present trust does not vouch for is passed over.
func (f *follower) load(v *Verifier, t Trust) error {
	registry, err := t.registry(f.pinned.pin.Registry)
	if err != nil {
		return err
	}
	if anchor := registry.Fingerprint(); anchor != f.anchor {
		f.anchor, f.held, f.asked = anchor, []*Release{f.pinned}, 0
	}
	stored, err := f.course.stored()
	for _, digest := range slices.DeleteFunc(stored, f.holds) {
		r := &Release{approval: new(ledger.Approval)}
		var unusable error
		if r.evidence, unusable = f.course.evidence(digest); unusable == nil {
			r.manifest, *r.approval, unusable = Signatures(registry.Anchor, v.roots(t), r.evidence, v.options.Limits)
		}
		if unusable == nil && r.manifest.Ref().Name.Lower() == f.pinned.pin.Name.Lower() {
			f.hold(r)
		}
	}
	return err
}

func (f *follower) holds(digest manifest.Digest) bool {
	return slices.ContainsFunc(f.held, func(r *Release) bool { return r.manifest.Digest() == digest })
}

func (f *follower) hold(r *Release) {
	if !f.holds(r.manifest.Digest()) {
		r.pin = f.pinned.pin
		f.held = append(f.held, r)
		slices.SortFunc(f.held, func(a, b *Release) int { return b.rank().compare(a.rank()) })
	}
}

// settle learns of new releases, unless the ledger has not grown, and returns the newest that may be used.
func (f *follower) settle(ctx context.Context, v *Verifier, t Trust, w *view) (*Release, error) {
	if w.memory == nil {
		return nil, w.err
	}
	p, err := f.course.progress(f.pinned)
	if err != nil {
		return nil, err
	}
	if size := w.memory.status.Size; w.err == nil && !w.offline && size != f.asked {
		learnt, err := f.learn(ctx, v, t, w, p)
		if err != nil {
			return nil, err
		}
		// The status is asked for after the evidence, so that it is new enough to hold the approvals.
		if learnt {
			*w = *v.look(ctx, t, w.registry, f.held)
		}
		f.asked = size
	}
	return f.choose(v, t, w, p)
}

// usable returns the ranks of the held releases that are not withdrawn, and that the pin can take.
func (f *follower) usable(t Trust, m *memory) (ranks []rank) {
	for _, r := range f.held {
		if _, err := f.pinned.leadTo(t, r); err == nil && m.withdrawal(r.manifest.Digest()) == nil {
			ranks = append(ranks, r.rank())
		}
	}
	return ranks
}

// reach returns how many of the usable releases, newest first, a server may answer as. A package's
// version is in its command, so only a server that is updated by other means has more than one.
func (f *follower) reach(usable []rank, m *memory, p progress, now time.Time) int {
	rolling := f.pinned.launch.URL != "" && now.Sub(p.Since) < rollingDeploy
	n := p.reach(usable, m.withdrawal(p.Floor.Digest) != nil, rolling)
	if f.pinned.runsPackage() {
		return min(1, n)
	}
	return n
}

// learn fetches the offered releases that are within reach, and reports whether there were any.
func (f *follower) learn(ctx context.Context, v *Verifier, t Trust, w *view, p progress) (learnt bool, err error) {
	name := f.pinned.pin.Name
	offered, err := ask[offers](ctx, w.endpoint, "/versions", url.Values{"name": {string(name)}})
	if err != nil {
		return false, refusalProblem(err)
	}
	newestFirst := func(a, b rank) int { return b.compare(a) }
	slices.SortFunc(offered.Items, newestFirst)
	for _, offer := range offered.Items[:min(len(offered.Items), maxOffers)] {
		usable := append(f.usable(t, w.memory), offer)
		slices.SortFunc(usable, newestFirst)
		// A withdrawn release is worth holding only to know a server that still answers as that.
		pointless := w.memory.withdrawal(offer.Digest) != nil && f.pinned.runsPackage()
		if pointless || f.holds(offer.Digest) || slices.Index(usable, offer) >= f.reach(usable, w.memory, p, v.now()) {
			continue
		}
		r, err := v.fetch(ctx, t, w.registry, w.endpoint, manifest.Ref{Name: name, Version: offer.Version})
		if err == nil {
			err = f.course.store(r)
		}
		if err != nil {
			return learnt, err
		}
		f.hold(r)
		learnt = true
	}
	return learnt, nil
}

// choose holds each release against the status. The one that it returns carries the others that count.
func (f *follower) choose(v *Verifier, t Trust, w *view, p progress) (*Release, error) {
	var standing []*Release
	var ranks []rank
	var passed []Problem
	var unknown, withdrawn error
	s := &sides{follower: f, floor: p.Floor, now: v.now}
	if w.memory.withdrawal(p.Floor.Digest) != nil {
		s.gone = p.Floor.Digest
	}
	for _, held := range f.held {
		r, obstacle := f.pinned.leadTo(t, held)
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
	n := f.reach(ranks, w.memory, p, v.now())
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
	s.standing, newest.sides, newest.notes = standing[:n], s, append(newest.notes, passed...)
	return newest, nil
}

// prune drops what is older than the release that a withdrawal would lead back to.
func (f *follower) prune(reserve rank) {
	f.held = slices.DeleteFunc(f.held, func(r *Release) bool {
		old := r != f.pinned && r.rank().compare(reserve) < 0
		if old {
			// One that stays only takes room.
			_ = os.Remove(f.course.releasePath(r.manifest.Digest()))
		}
		return old
	})
}
