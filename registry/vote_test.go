package registry

import (
	"slices"
	"testing"
	"time"
)

func TestVoteCounts(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	token := func(id string, from, until int) Token {
		return Token{ID: id, Name: "ada", Role: Reviewer, CreatedAt: day(from), ExpiresAt: day(until)}
	}
	valid, second, expired, later := token("a", 1, 30), token("b", 1, 30), token("a", 1, 15), token("b", 16, 30)
	revoked, reader := valid, token("b", 1, 15)
	revoked.Revoked, reader.Role = true, Reader
	tied, untied := vote{"token:ada", "a", day(10)}, vote{"token:ada", "", day(10)}
	for name, c := range map[string]struct {
		vote   vote
		tokens []Token
		want   bool
	}{
		"valid":                              {tied, []Token{valid}, true},
		"expired":                            {tied, []Token{expired}, false},
		"expired and made again":             {tied, []Token{expired, later}, false},
		"revoked beside another of its name": {tied, []Token{second, revoked}, false},
		"another of its name has expired":    {tied, []Token{token("b", 1, 15), valid}, true},
		"lost in a restore and made again":   {tied, []Token{later}, false},
		"OIDC":                               {vote{actor: "oidc:ada"}, nil, true},

		"no id, valid":                       {untied, []Token{valid}, true},
		"no id, expired":                     {untied, []Token{expired}, false},
		"no id, revoked and made again":      {untied, []Token{revoked, later}, false},
		"no id, one of two is revoked":       {untied, []Token{second, revoked}, false},
		"no id, lost and made again":         {untied, []Token{later}, false},
		"no id, others could not have voted": {untied, []Token{token("c", 1, 5), reader, valid}, true},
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
	ada := must(f.CreateToken(ctx, "ada", Reviewer, time.Hour))
	must(f.Approve(ctx, ada.Actor(), Verdict{Ref: notes}))
	restarted := f.open(Options{DatabaseURL: f.postgres.URL(), Approvers: 2})
	if got := must(restarted.Review(ctx, notes)).Approvers; !slices.Equal(got, []string{"token:ada"}) {
		t.Errorf("after a restart the approvers are %v", got)
	}
	must(f.RevokeToken(ctx, ada.ID))
	must(f.CreateToken(ctx, "ada", Reviewer, time.Hour))
	if got := must(restarted.Review(ctx, notes)).Approvers; len(got) > 0 {
		t.Errorf("after the token was made again the approvers are %v", got)
	}
}
