package registry

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// CheckNames answers "may this name, from this identity, be used here?", once for each name, in order.
func (r *Registry) CheckNames(ctx context.Context, q model.NameQuery) ([]model.NameAnswer, error) {
	if len(q.Names) > model.PageSize {
		return nil, model.Errorf(model.Invalid, "one call checks at most the limit of %d names", model.PageSize)
	}
	return read(ctx, r, func(v *journal.View) (answers []model.NameAnswer, err error) {
		for _, name := range q.Names {
			answer, err := r.checkName(ctx, v, name, q.Key)
			if err != nil {
				return nil, err
			}
			answers = append(answers, answer)
		}
		return answers, nil
	})
}

func (r *Registry) checkName(ctx context.Context, v *journal.View, text string, key *manifest.Digest) (model.NameAnswer, error) {
	answer := model.NameAnswer{Name: text}
	var by admission
	name, err := manifest.ParseName(text)
	switch {
	case err != nil:
		err = model.Errorf(model.Invalid, "%v", err)
	case key != nil:
		by, err = r.admitName(ctx, v, *key, name, pushing)
	default:
		err = r.checkDenied(ctx, v, name)
	}
	var refusal *model.Error
	if err != nil && !errors.As(err, &refusal) {
		return answer, err
	}
	if allowed := err == nil; key != nil || !allowed && refusal.Code == model.DeniedName {
		answer.Allowed = &allowed
	}
	if refusal != nil {
		answer.Reasons = append(answer.Reasons, refusal.Message)
	} else if key != nil {
		answer.Reasons = append(answer.Reasons, by.why)
	}
	if answer.Matches, err = r.resemblances(ctx, v, text, by); err == nil && key != nil && slices.ContainsFunc(answer.Matches, isLookalike) {
		answer.Reasons = append(answer.Reasons, "the name is a lookalike, so its first release needs a reviewer's waiver")
	}
	return answer, err
}

func isLookalike(m lookalike.Match) bool { return m.Level == lookalike.Lookalike }

// A standing says how long a name has been in use. A name whose releases were all rejected or revoked has none.
type standing struct {
	since    int64
	approved bool
}

const never = math.MaxInt64

func (m *mirror) standingOf(name string) standing {
	s := standing{since: never}
	for _, l := range m.releases.listings(manifest.Name(name)) {
		if state := l.state(); state != ledger.Rejected && state != ledger.Revoked {
			s.since, s.approved = min(s.since, l.entry), s.approved || l.active()
		}
	}
	return s
}

// resemblances returns what a name could be mistaken for. The admission is zero if the publisher is unknown.
func (r *Registry) resemblances(ctx context.Context, v *journal.View, name string, by admission) (matches []lookalike.Match, err error) {
	err = r.consult(ctx, v, func(m *mirror) {
		// Until a person has approved something in the namespace, its own spelling is in question too.
		unproven := !m.namespaces[ledger.Namespace(manifest.Name(name).Namespace())].approved
		matches = slices.Concat(
			m.protected(by.Publisher, func(x *lookalike.Index) []lookalike.Match { return x.Check(name) }),
			m.names.CheckWithLimits(name, unproven, func(known string) lookalike.Level { return m.weigh(name, known, by) }))
	})
	for i := range matches {
		if by.exempt {
			matches[i].Level = lookalike.Notice
		}
	}
	slices.SortStableFunc(matches, func(a, b lookalike.Match) int { return cmp.Compare(a.Level, b.Level) })
	return matches, err
}

// weigh says how much a likeness to a known name or namespace may count. Of two, only the later is
// the lookalike: otherwise an imitator could hold up its victim.
func (m *mirror) weigh(name, known string, by admission) lookalike.Level {
	ours, theirs := ledger.Namespace(manifest.Name(name).Namespace()), ledger.Namespace(manifest.Name(known).Namespace())
	earlier := cmp.Or(m.namespaces[theirs].since, never) < cmp.Or(m.namespaces[ours].since, never)
	if strings.Contains(known, "/") {
		own, other := m.standingOf(name), m.standingOf(known)
		if other.since == never {
			return ""
		}
		earlier = other.since < own.since || other.approved && !own.approved
	}
	if earlier && !slices.Contains(by.namespaces, theirs) {
		return lookalike.Lookalike
	}
	return lookalike.Notice
}

func (r *Registry) enrolled(ctx context.Context, v *journal.View, p ledger.Publisher) (model.PublisherInfo, error) {
	e := model.PublisherInfo{Publisher: p}
	err := r.consult(ctx, v, func(m *mirror) {
		ids := lookalike.NewFilter([]string{string(p.ID)})
		ids.AddSimilar(m.ids)
		e.Matches = slices.DeleteFunc(ids.Check(string(p.ID)), func(match lookalike.Match) bool { return match.Name == string(p.ID) })
		for _, namespace := range p.Namespaces {
			check := func(x *lookalike.Index) []lookalike.Match { return x.CheckNamespace(string(namespace)) }
			others := slices.DeleteFunc(check(&m.names), func(match lookalike.Match) bool {
				return slices.Contains(p.Namespaces, ledger.Namespace(manifest.Name(match.Name).Namespace()))
			})
			e.Matches = slices.Concat(e.Matches, others, m.protected(p.ID, check))
		}
	})
	return e, err
}
