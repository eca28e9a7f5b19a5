package verify

import (
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

// candidateReleases are the releases that a followed server is told apart by, newest first.
type candidateReleases struct {
	accepted, withdrawn []*Release

	follower *follower
	floor    rank
	// withdrawnFloor is the floor's digest, if that is withdrawn.
	withdrawnFloor manifest.Digest
	now            func() time.Time
}

// Serving returns the release to hold one live list against, or the instructions. That is r, unless
// its pin follows the catalog: a server may then be on either side of a deploy, and this is the
// oldest release that fits best. Once a server has answered as a newer release, that is remembered.
//
// The problem says that the server answers as a release that is withdrawn.
func (r *Release) Serving(live []manifest.Definition) (*Release, *Problem) {
	s := r.candidates
	if s == nil {
		return r, nil
	}
	best, least := r, len(live)
	for _, side := range s.accepted {
		// Where nothing fits, a person is shown the difference from the newest.
		if n := side.countUnsigned(live); n < least || n == 0 {
			best, least = side, n
		}
	}
	// Releases that say the same cannot be told apart, so the newest of them stands for all.
	for i := slices.Index(s.accepted, best); i > 0 && best.sameDefinitions(s.accepted[i-1]); i-- {
		best = s.accepted[i-1]
	}
	if least > 0 {
		if i := slices.IndexFunc(s.withdrawn, func(gone *Release) bool { return gone.countUnsigned(live) == 0 }); i >= 0 {
			p := *s.withdrawn[i].withdrawal
			p.Message += "; the server still answers as that release, and the last good one is " + r.manifest.Ref().String()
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
		signed := slices.ContainsFunc(r.variants(d.Kind, d.Name), func(variant manifest.Definition) bool { return variant.Digest == d.Digest })
		if !signed && !slices.Contains(r.manifest.Contents().Dynamic, d.Kind) {
			n++
		}
	}
	return n
}

func (r *Release) sameDefinitions(other *Release) bool {
	said := func(r *Release) []manifest.Definition {
		return slices.Concat(r.manifest.Contents().Instructions(), r.manifest.Contents().Definitions)
	}
	return slices.EqualFunc(said(r), said(other), func(a, b manifest.Definition) bool { return a.Digest == b.Digest })
}

// compareByRelease lets each connection reach another side of a deploy. It also returns the newest side that any reached.
func (r *Release) compareByRelease(listings []manifest.Listing) (served *Release, problems, removed []Problem) {
	if r.candidates == nil || len(listings) == 0 {
		problems, removed = r.compare(listings)
		return r, problems, removed
	}
	bySide := map[*Release][]manifest.Listing{}
	for _, listing := range listings {
		live := listing.Definitions
		if len(listing.Greetings) > 0 {
			live = slices.Concat(listing.Instructions(), live)
		}
		side, problem := r.Serving(live)
		if problem != nil {
			return r, []Problem{*problem}, nil
		}
		bySide[side] = append(bySide[side], listing)
	}
	for _, side := range slices.Backward(r.candidates.accepted) {
		if bySide[side] != nil {
			differing, missing := side.compare(bySide[side])
			served, problems, removed = side, append(problems, differing...), append(removed, missing...)
		}
	}
	return served, problems, removed
}
