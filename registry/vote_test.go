package registry

import (
	"slices"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/model"
)

func TestVoteCounts(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	token := func(id string, from, until int) model.Token {
		return model.Token{ID: id, Name: "ada", Role: model.Reviewer, CreatedAt: day(from), ExpiresAt: day(until)}
	}
	valid, second, expired, later := token("a", 1, 30), token("b", 1, 30), token("a", 1, 15), token("b", 16, 30)
	revoked, reader := valid, token("b", 1, 15)
	revoked.Revoked, reader.Role = true, model.Reader
	tied, untied := vote{"token:ada", "a", day(10)}, vote{"token:ada", "", day(10)}
	for name, c := range map[string]struct {
		vote   vote
		tokens []model.Token
		want   bool
	}{
		"valid":                              {tied, []model.Token{valid}, true},
		"expired":                            {tied, []model.Token{expired}, false},
		"expired and made again":             {tied, []model.Token{expired, later}, false},
		"revoked beside another of its name": {tied, []model.Token{second, revoked}, false},
		"another of its name has expired":    {tied, []model.Token{token("b", 1, 15), valid}, true},
		"lost in a restore and made again":   {tied, []model.Token{later}, false},
		"OIDC":                               {vote{actor: "oidc:ada"}, nil, true},

		"no id, valid":                       {untied, []model.Token{valid}, true},
		"no id, expired":                     {untied, []model.Token{expired}, false},
		"no id, revoked and made again":      {untied, []model.Token{revoked, later}, false},
		"no id, one of two is revoked":       {untied, []model.Token{second, revoked}, false},
		"no id, lost and made again":         {untied, []model.Token{later}, false},
		"no id, others could not have voted": {untied, []model.Token{token("c", 1, 5), reader, valid}, true},
	} {
		if got := c.vote.counts(c.tokens, day(20)); got != c.want {
			t.Errorf("%s: counts is %v", name, got)
		}
	}
}

// The first release of Assay logged a vote without its token's id, as Approve does here.
func TestStoredVoteWithoutATokenIDEndsWithItsToken(t *testing.T) {
	f := newFixture(t)
	ctx, notes := t.Context(), ref("com.acme/notes@1.0.0")
	f.options.Approvers = 2
	must(f.Submit(ctx, push(f.key, notes.String(), "Search.")))
	ada := must(f.CreateToken(ctx, "ada", model.Reviewer, time.Hour))
	must(f.Approve(ctx, ada.Actor(), model.ApprovalRequest{Ref: notes}))
	restarted := f.open(Options{DatabaseURL: f.postgres.URL(), Approvers: 2})
	if got := must(restarted.Review(ctx, notes)).Approvers; !slices.Equal(got, []string{"token:ada"}) {
		t.Errorf("after a restart the approvers are %v", got)
	}
	must(f.RevokeToken(ctx, ada.ID))
	must(f.CreateToken(ctx, "ada", model.Reviewer, time.Hour))
	if got := must(restarted.Review(ctx, notes)).Approvers; len(got) > 0 {
		t.Errorf("after the token was made again the approvers are %v", got)
	}
}
