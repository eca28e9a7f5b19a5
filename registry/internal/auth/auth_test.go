package auth

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/assay-mcp/assay/migrations"
	"github.com/assay-mcp/assay/registry/internal/pgserver"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func refused(t *testing.T, err error, words string) {
	t.Helper()
	const code = model.Unauthenticated
	var refusal *model.Error
	if !errors.As(err, &refusal) || refusal.Code != code || !strings.Contains(refusal.Message, words) {
		t.Errorf("got %v, want %s with %q", err, code, words)
	}
}

func TestAuth(t *testing.T) {
	if testing.Short() {
		t.Skip("starts Postgres")
	}
	postgres := must(pgserver.Start(t.Context(), pgserver.Options{Dir: filepath.Join(t.TempDir(), "postgres")}))
	t.Cleanup(func() { _ = postgres.Stop() })
	db := must(pgxpool.New(t.Context(), postgres.URL()))
	t.Cleanup(db.Close)
	if err := migrations.Up(t.Context(), stdlib.OpenDBFromPool(db)); err != nil {
		t.Fatal(err)
	}
	t.Run("tokens", func(t *testing.T) { testTokens(t, db) })
	t.Run("no edited row makes a session", func(t *testing.T) { testNoEditedRowMakesASession(t, db) })
}

// CVE-2026-4404: no secret is stored in the database.
func testTokens(t *testing.T, db *pgxpool.Pool) {
	tokens := NewTokens(db, []byte("this registry's"))
	secret := must(tokens.Create(t.Context(), "admin", model.Admin, time.Hour)).Secret
	must(tokens.Authenticate(t.Context(), secret))
	var stored string
	if err := db.QueryRow(t.Context(),
		`SELECT tokens::text || encode(hash, 'escape') FROM tokens`).Scan(&stored); err != nil ||
		strings.Contains(stored, secret[20:]) {
		t.Errorf("stored %s (%v)", stored, err)
	}
	_, err := tokens.Authenticate(t.Context(), secret[:19]+strings.Repeat("a", 52))
	refused(t, err, "unknown")

	expired := must(tokens.Create(t.Context(), "old", model.Admin, time.Hour))
	expired.ExpiresAt = expired.CreatedAt.Add(-time.Second)
	must(db.Exec(t.Context(), `UPDATE tokens SET expires_at = $1, hash = $2 WHERE id = $3`,
		expired.ExpiresAt, tokens.hash(expired, expired.Secret), expired.ID))
	_, err = tokens.Authenticate(t.Context(), expired.Secret)
	refused(t, err, "expired")
	must(db.Exec(t.Context(), `UPDATE tokens SET expires_at = expires_at + '1 year' WHERE name = 'old'`))
	_, err = tokens.Authenticate(t.Context(), expired.Secret)
	refused(t, err, "unknown")

	// The hash is keyed: with another secret, the same rows admit nobody.
	tokens.secret = []byte("another registry's")
	_, err = tokens.Authenticate(t.Context(), secret)
	refused(t, err, "unknown")
}

func testNoEditedRowMakesASession(t *testing.T, db *pgxpool.Pool) {
	tokens := NewTokens(db, []byte("this registry's"))
	c, ctx := NewSessions(db, tokens, &reserve.Table{DB: db}), t.Context()
	token := must(tokens.Create(ctx, "reader", model.Reader, time.Hour))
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
		`UPDATE sessions s SET (hash, actor, role, token, expires_at) =
			(o.hash, o.actor, o.role, o.token, o.expires_at)
			FROM sessions o WHERE o.actor = 'oidc:root'`,
	} {
		must(db.Exec(t.Context(), `DELETE FROM sessions`))
		must(c.Start(ctx, "oidc:root", model.Admin))
		s := must(c.SignIn(ctx, token.Secret))
		must(c.Find(ctx, s.Secret))
		must(db.Exec(t.Context(), edit))
		_, err := c.Find(ctx, s.Secret)
		ended(edit, err)
	}

	s, link := must(c.SignIn(ctx, token.Secret)), must(c.NewLink(ctx, token.Secret))
	_, err := c.Find(ctx, link)
	ended("a link as a session", err)
	_, err = c.Redeem(ctx, s.Secret)
	ended("a session as a link", err)
	_, err = c.Redeem(ctx, must(c.withToken(ctx, forLink, token.Secret, 0)).Secret)
	ended("an expired link", err)
	if s.ExpiresAt.After(token.ExpiresAt) {
		t.Errorf("a session lasts until %s, past its token", s.ExpiresAt)
	}

	must(tokens.Revoke(ctx, token.ID))
	must(db.Exec(t.Context(), `UPDATE tokens SET revoked = false, hash = 'x'`))
	_, err = c.Find(ctx, s.Secret)
	ended("a revoked token's session", err)
	_, err = c.Redeem(ctx, link)
	ended("a revoked token's link", err)
}
