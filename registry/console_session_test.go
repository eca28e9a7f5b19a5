package registry

import (
	"errors"
	"testing"
	"time"

	"github.com/assay-mcp/assay/registry/model"
)

func TestNoEditedRowMakesASession(t *testing.T) {
	f := newFixture(t)
	c, ctx := NewConsole(f.Registry), t.Context()
	token := must(f.CreateToken(ctx, "reader", model.Reader, time.Hour))
	ended := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, errEnded) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	for _, edit := range []string{
		`UPDATE sessions SET role = 'admin'`,
		`UPDATE sessions SET actor = 'token:admin'`,
		`UPDATE sessions SET token = ''`,
		`UPDATE sessions SET expires_at = expires_at + interval '1 day'`,
		`UPDATE sessions s SET (hash, actor, role, token, expires_at) = (o.hash, o.actor, o.role, o.token, o.expires_at) FROM sessions o WHERE o.actor = 'oidc:root'`,
	} {
		f.sql(`DELETE FROM sessions`)
		must(c.Admit(ctx, "oidc:root", model.Admin))
		s := must(c.SignIn(ctx, token.Secret))
		must(c.Session(ctx, s.Secret))
		f.sql(edit)
		_, err := c.Session(ctx, s.Secret)
		ended(edit, err)
	}

	s, link := must(c.SignIn(ctx, token.Secret)), must(c.NewLink(ctx, token.Secret))
	_, err := c.Session(ctx, link)
	ended("a link as a session", err)
	_, err = c.Redeem(ctx, s.Secret)
	ended("a session as a link", err)
	_, err = c.Redeem(ctx, must(c.startWithToken(ctx, forLink, token.Secret, 0)).Secret)
	ended("an expired link", err)
	if s.ExpiresAt.After(token.ExpiresAt) {
		t.Errorf("a session lasts until %s, past its token", s.ExpiresAt)
	}

	must(f.RevokeToken(ctx, token.ID))
	f.sql(`UPDATE tokens SET revoked = false, hash = 'x'`)
	_, err = c.Session(ctx, s.Secret)
	ended("a revoked token's session", err)
	_, err = c.Redeem(ctx, link)
	ended("a revoked token's link", err)
}
