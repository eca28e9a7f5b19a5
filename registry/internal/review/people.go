package review

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/ledger"
)

// maxListLength bounds each list in a publisher's record, and maxPersonBytes bounds a maintainer's name.
const maxListLength, maxPersonBytes = 100, 255

var personPattern = lazy.Regexp(`^[^\s,;\p{C}]+$`)

// CheckNamed refuses a sign-in that is known only by its OIDC subject. Such a person may be a maintainer,
// or may have voted already under their name.
func CheckNamed(by model.Actor) error {
	if strings.HasPrefix(string(by), "subject:") {
		return model.Errorf(model.SelfApproval, "this needs a named person, and the sign-in token has no verified "+
			"e-mail address; see the setting oidc-name-claim")
	}
	return nil
}

// CheckNotMaintainer refuses an actor who is, or may be, one of a publisher's maintainers.
func CheckNotMaintainer(by model.Actor, id ledger.PublisherID, maintainers []string) error {
	if err := CheckNamed(by); err != nil && len(maintainers) > 0 {
		return err
	}
	if slices.Contains(maintainers, by.Person()) {
		return model.Errorf(model.SelfApproval,
			"%s is a maintainer of the publisher %s, so someone else must approve this", by.Person(), id)
	}
	return nil
}

// A Vote is one person's approval of a release that needs several.
type Vote struct {
	model.Attribution
	// TokenID names the API token that cast the vote, directly or through a console session. It is
	// empty after a sign-in with OIDC, and in entries that the first release of Assay wrote.
	TokenID string
}

// TokenName returns the name of the API token that cast the vote, if a token did.
func (v Vote) TokenName() (string, bool) { return strings.CutPrefix(string(v.Actor), "token:") }

// signInVoteLife is how long a vote counts that was cast after a sign-in with OIDC. The issuer does not tell the
// registry when someone leaves, and a sign-in token expires too soon for a second person to review.
const signInVoteLife = 7 * 24 * time.Hour

// counts reports whether the vote's token is still valid. If the ledger does not say which token of
// that name cast it, every token that could have done so must be valid.
func (v Vote) counts(tokens []model.Token, now time.Time) bool {
	name, byToken := v.TokenName()
	if !byToken {
		return now.Sub(v.Time) < signInVoteLife
	}
	found := false
	for _, t := range tokens {
		couldHaveVoted := t.Role.Includes(model.Reviewer) && !t.CreatedAt.After(v.Time) && t.ExpiresAt.After(v.Time)
		if t.Name == name && (t.ID == v.TokenID || v.TokenID == "" && couldHaveVoted) {
			if t.Revoked || !now.Before(t.ExpiresAt) {
				return false
			}
			found = true
		}
	}
	return found
}

// ValidVotes returns the votes that still count: their token is valid, and the voter is not a maintainer.
func ValidVotes(votes []Vote, tokens []model.Token, maintainers []string, now time.Time) []Vote {
	return slices.DeleteFunc(slices.Clone(votes), func(v Vote) bool {
		return !v.counts(tokens, now) || slices.Contains(maintainers, v.Actor.Person())
	})
}

// VotesSinceWithdrawal drops the votes that are older than the withdrawal of an approved release of the same name.
// Those voters may have skipped the very text that it was withdrawn for, as unchanged.
func VotesSinceWithdrawal(votes []Vote, siblings []model.Release) []Vote {
	return slices.DeleteFunc(slices.Clone(votes), func(v Vote) bool {
		return slices.ContainsFunc(siblings, func(s model.Release) bool {
			return s.ApprovalEntry != 0 && s.ApprovalEntry < v.Entry && s.SetbackEntry > v.Entry
		})
	})
}

// Approvers returns one actor for each person who has voted.
func Approvers(votes []Vote) (actors []string) {
	seen := map[string]bool{}
	for _, v := range votes {
		if who := v.Actor.Person(); !seen[who] {
			seen[who] = true
			actors = append(actors, string(v.Actor))
		}
	}
	return actors
}

// AllIdentities returns a publisher's current, retired and leaked identities.
func AllIdentities(p ledger.Publisher) []signing.Identity {
	return slices.Concat(p.Identities, p.Retired, p.Leaked)
}

// NormalizePublisher checks a publisher's record, and returns it with sorted lists and each key in one list.
// A leaked key is not also retired, and a retired key is not also current.
func NormalizePublisher(p ledger.Publisher) (ledger.Publisher, error) {
	invalid := func(format string, args ...any) (ledger.Publisher, error) {
		return p, model.Errorf(model.Invalid, format, args...)
	}
	if id, err := ledger.ParsePublisherID(string(p.ID)); err != nil || id != p.ID {
		return invalid("%.80q is not a publisher id in lower case", p.ID)
	}
	if max(len(p.Namespaces), len(p.Maintainers), len(p.Identities), len(p.Retired), len(p.Leaked)) > maxListLength {
		return invalid("the publisher %s has more than the limit of %d namespaces, maintainers or keys",
			p.ID, maxListLength)
	}
	p.Leaked = Without(p.Leaked, nil)
	p.Retired = Without(p.Retired, p.Leaked)
	p.Identities = Without(p.Identities, slices.Concat(p.Retired, p.Leaked))
	p.Namespaces = slices.Compact(slices.Sorted(slices.Values(p.Namespaces)))
	// A blocked publisher may have lost its last namespace to a transfer.
	if len(p.Namespaces) == 0 && !p.Curator && p.State != ledger.PublisherBlocked || len(AllIdentities(p)) == 0 {
		return invalid("the publisher %s needs a key and, unless it is a curator, a namespace", p.ID)
	}
	for _, n := range p.Namespaces {
		if parsed, err := ledger.ParseNamespace(string(n)); err != nil || parsed != n {
			return invalid("%.80q is not a namespace in lower case", n)
		}
	}
	var people []string
	for _, name := range p.Maintainers {
		if len(name) > maxPersonBytes || !personPattern().MatchString(name) {
			return invalid("%.80q is not a maintainer: want a token's name or a sign-in's e-mail address", name)
		}
		people = append(people, strings.ToLower(name))
	}
	p.Maintainers = slices.Compact(slices.Sorted(slices.Values(people)))
	for _, identity := range AllIdentities(p) {
		if err := identity.Check(); err != nil {
			return invalid("a key of the publisher %s: %v", p.ID, err)
		}
	}
	return p, nil
}

// ComparePublishers describes each difference between two records, and says whether any lets the publisher do more.
func ComparePublishers(was, next ledger.Publisher) (changes []string, widens bool) {
	note := func(when, wider bool, format string, value any) {
		if when {
			changes = append(changes, fmt.Sprintf(format, value))
			widens = widens || wider
		}
	}
	each := func(wider bool, format string, items []string) {
		for _, item := range items {
			note(true, wider, format, item)
		}
	}
	note(was.State != next.State, next.State == ledger.PublisherApproved, "is %s", next.State)
	each(true, "gains %s", added(was.Identities, next.Identities))
	each(false, "retires %s", added(was.Retired, next.Retired))
	each(false, "marks %s as leaked", added(was.Leaked, next.Leaked))
	each(false, "drops the requested %s", added(AllIdentities(next), AllIdentities(was)))
	each(true, "gains the namespace %s", added(was.Namespaces, next.Namespaces))
	each(false, "loses the namespace %s", added(next.Namespaces, was.Namespaces))
	each(false, "gains the maintainer %s", added(was.Maintainers, next.Maintainers))
	each(true, "loses the maintainer %s", added(next.Maintainers, was.Maintainers))
	note(was.Curator != next.Curator, next.Curator, "has curator set to %v", next.Curator)
	note(was.PackageUpdates != next.PackageUpdates, next.PackageUpdates,
		"has package updates set to %v", next.PackageUpdates)
	return changes, widens
}

func added[T comparable](before, after []T) (names []string) {
	for _, item := range Without(after, before) {
		names = append(names, fmt.Sprint(item))
	}
	return names
}

// Without returns the items of list that are not in drop, each once.
func Without[T comparable](list, drop []T) (kept []T) {
	for _, item := range list {
		if !slices.Contains(drop, item) && !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}
