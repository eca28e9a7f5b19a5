package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// checkNewRelease is the rule on names for a push, and for the question whether a push would be accepted. It also
// returns the name's releases. If the key is nil, it refuses only what it would refuse for every key.
func (r *Releases) checkNewRelease(
	ctx context.Context, v *journal.View, key *manifest.Digest, name manifest.Name,
) (by admission, siblings []model.Release, err error) {
	if siblings, err = r.named(ctx, v, name); err != nil {
		return by, nil, err
	}
	if key != nil {
		by, err = admitName(ctx, r.ledger, v, *key, name, forPush)
	} else {
		err = checkNotDenied(ctx, r.ledger, v, name)
	}
	if err == nil && len(siblings) > 0 && siblings[0].Name != name {
		err = model.Errorf(model.Conflict, "this server is published as %s, and names that differ only in "+
			"case are one name; spell it that way", siblings[0].Name)
	}
	return by, siblings, err
}

// nameMatches returns what a name could be mistaken for. The admission is zero if the publisher is unknown.
func nameMatches(ctx context.Context, l *Ledger, v *journal.View, name string, a admission) ([]lookalike.Match, error) {
	var approved bool
	matches, err := fromState(ctx, l, v, func(s *state.State) []lookalike.Match {
		_, approved = s.Releases.FirstUse(manifest.Name(name))
		return s.NameMatches(name, a.publisher)
	})
	// If the name has an approved release, a person has already accepted the name.
	if a.exempt || approved {
		for i := range matches {
			matches[i].Level = lookalike.Notice
		}
	}
	slices.SortStableFunc(matches, func(a, b lookalike.Match) int { return cmp.Compare(a.Level, b.Level) })
	return matches, err
}

// CheckNames says for each name, in order, whether the query's key may use it in this registry.
func (a *Allowlist) CheckNames(ctx context.Context, q model.NameQuery) ([]model.NameAnswer, error) {
	if len(q.Names) > model.PageSize {
		return nil, model.Errorf(model.Invalid, "one call checks at most the limit of %d names", model.PageSize)
	}
	return read(ctx, a.ledger, func(v *journal.View) ([]model.NameAnswer, error) {
		return collect(q.Names, func(name string) (model.NameAnswer, error) { return a.checkName(ctx, v, name, q.Key) })
	})
}

func (a *Allowlist) checkName(
	ctx context.Context, v *journal.View, text string, key *manifest.Digest,
) (answer model.NameAnswer, err error) {
	var by admission
	var siblings []model.Release
	name, refusal := manifest.ParseName(text)
	if refusal == nil {
		by, siblings, refusal = a.releases.checkNewRelease(ctx, v, key, name)
		if refusal != nil && model.CodeOf(refusal) == "" {
			return answer, refusal
		}
	}
	answer.Name = text
	if answer.Matches, err = nameMatches(ctx, a.ledger, v, text, by); err != nil {
		return answer, err
	}
	if len(siblings) > 0 {
		answer.TakenBy = siblings[len(siblings)-1].Publisher
	}
	isLookalike := slices.ContainsFunc(answer.Matches, review.IsLookalike)
	switch {
	case refusal != nil:
		answer.Allowed, answer.Reasons = new(false), []string{refusal.Error()}
		answer.Answer = "No, a release with this name would be refused."
		return answer, nil //nolint:nilerr // The refusal is the answer.
	case key != nil:
		answer.Allowed, answer.Reasons = new(true), []string{by.why}
		answer.Answer = "Yes, this key may publish it."
		if answer.TakenBy != "" {
			answer.Reasons = append(answer.Reasons,
				fmt.Sprintf("the name is taken by the publisher %s, so this would be a new version", answer.TakenBy))
		}
	case answer.TakenBy != "":
		answer.Answer = fmt.Sprintf("No, not for a new server: the name is taken by the publisher %s.", answer.TakenBy)
	default:
		holder, err := holderOf(ctx, a.ledger, v, "", ledger.Namespace(name.Namespace()))
		switch {
		case err != nil:
			return answer, err
		case holder == nil:
			answer.Answer = "Yes, the name is free, and nobody holds its namespace."
		case holder.State == ledger.PublisherBlocked:
			answer.Allowed, answer.Answer = new(false), fmt.Sprintf("No, %s.", holder)
		default:
			answer.Answer = fmt.Sprintf("Yes, the name is free, but %s.", holder)
			if isLookalike {
				answer.Reasons = []string{fmt.Sprint(holder)}
			}
		}
	}
	if isLookalike && !answer.IsNo() {
		answer.Answer = "Not without a reviewer's waiver, because the name could be mistaken for another."
	}
	return answer, nil
}
