package verify

import (
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
)

// sides are the releases that a followed server is told apart by, newest first.
type sides struct {
	standing, withdrawn []*Release

	follower *follower
	floor    rank
	// gone is the floor's digest, if that is withdrawn.
	gone manifest.Digest
	now  func() time.Time
}

// Serving returns the release to hold one live list against, or the instructions. That is r, unless
// its pin follows the catalog: a server may then be on either side of a deploy, and this is the
// oldest release that fits best. Once a server has answered as a newer release, that is remembered.
//
// The problem says that the server answers as a release that is withdrawn.
func (r *Release) Serving(live []manifest.Definition) (*Release, *Problem) {
	s := r.sides
	if s == nil {
		return r, nil
	}
	best, least := r, len(live)
	for _, side := range s.standing {
		// Where nothing fits, a person is shown the difference from the newest.
		if n := side.misfits(live); n < least || n == 0 {
			best, least = side, n
		}
	}
	// Releases that say the same cannot be told apart, so the newest of them stands for all.
	for i := slices.Index(s.standing, best); i > 0 && best.saysAs(s.standing[i-1]); i-- {
		best = s.standing[i-1]
	}
	if least > 0 {
		if i := slices.IndexFunc(s.withdrawn, func(gone *Release) bool { return gone.misfits(live) == 0 }); i >= 0 {
			p := *s.withdrawn[i].withdrawal
			p.Message += "; the server still answers as that release, and the last good one is " + r.manifest.Ref().String()
			return best, &p
		}
	} else if best.rank().compare(s.floor) > 0 || s.gone == s.floor.Digest {
		if err := s.follower.course.advance(s.follower.pinned, best.rank(), s.gone, s.now()); err != nil {
			return best, asProblem(r.pin.Name, err)
		}
	}
	return best, nil
}

// misfits counts the live definitions that the manifest does not have.
func (r *Release) misfits(live []manifest.Definition) (n int) {
	for _, d := range live {
		signed := slices.ContainsFunc(r.variants(d.Kind, d.Name), func(variant manifest.Definition) bool { return variant.Digest == d.Digest })
		if !signed && !slices.Contains(r.manifest.Contents().Dynamic, d.Kind) {
			n++
		}
	}
	return n
}

func (r *Release) saysAs(other *Release) bool {
	said := func(r *Release) []manifest.Definition {
		return slices.Concat(r.manifest.Contents().Instructions(), r.manifest.Contents().Definitions)
	}
	return slices.EqualFunc(said(r), said(other), func(a, b manifest.Definition) bool { return a.Digest == b.Digest })
}

// compareSides lets each connection reach another side of a deploy. It also returns the newest side that any reached.
func (r *Release) compareSides(listings []manifest.Listing) (served *Release, problems, removed []Problem) {
	if r.sides == nil || len(listings) == 0 {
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
	for _, side := range slices.Backward(r.sides.standing) {
		if bySide[side] != nil {
			differing, missing := side.compare(bySide[side])
			served, problems, removed = side, append(problems, differing...), append(removed, missing...)
		}
	}
	return served, problems, removed
}
