package registry

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
)

// A vote is one person's approval of a release that needs several.
type vote struct {
	actor model.Actor
	// tokenID names the API token that cast the vote, directly or through a console session. It is
	// empty after a sign-in with OIDC, and in entries that the first release of Assay wrote.
	tokenID string
	time    time.Time
}

// tokenName returns the name of the API token that cast the vote, if one did.
func (v vote) tokenName() (string, bool) { return strings.CutPrefix(string(v.actor), "token:") }

// counts reports whether the vote's token is still valid. If the ledger does not say which token of
// that name cast it, every one that could have must be valid.
//
// A vote by OIDC always counts. It belongs to the person: a sign-in token lives for minutes, and the
// issuer does not tell the registry when someone leaves.
func (v vote) counts(tokens []model.Token, now time.Time) bool {
	name, byToken := v.tokenName()
	if !byToken {
		return true
	}
	found := false
	for _, t := range tokens {
		couldHaveVoted := t.Role.Includes(model.Reviewer) && !t.CreatedAt.After(v.time) && t.ExpiresAt.After(v.time)
		if t.Name == name && (t.ID == v.tokenID || v.tokenID == "" && couldHaveVoted) {
			if t.Revoked || !now.Before(t.ExpiresAt) {
				return false
			}
			found = true
		}
	}
	return found
}

// validVotes returns the votes that still count: their token is valid, and their person is no maintainer.
func validVotes(ctx context.Context, v *journal.View, votes []vote, maintainers []string) ([]vote, error) {
	var names []string
	for _, cast := range votes {
		if name, byToken := cast.tokenName(); byToken {
			names = append(names, name)
		}
	}
	rows, _ := v.Query(ctx, `SELECT `+tokenColumns+` FROM tokens WHERE name = ANY($1)`, names)
	tokens, err := pgx.CollectRows(rows, collectToken)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(votes), func(cast vote) bool {
		return !cast.counts(tokens, time.Now()) || slices.Contains(maintainers, person(string(cast.actor)))
	}), nil
}

// approvers returns one actor for each person who has voted.
func approvers(votes []vote) (actors []string) {
	seen := map[string]bool{}
	for _, cast := range votes {
		if who := person(string(cast.actor)); !seen[who] {
			seen[who] = true
			actors = append(actors, string(cast.actor))
		}
	}
	return actors
}
