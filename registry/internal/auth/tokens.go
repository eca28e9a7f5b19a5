// Package auth keeps API tokens and console sessions in the database.
//
// [Tokens] and [Sessions] store only hashes that are keyed with a secret from the data folder. Someone who can read
// or edit the database therefore cannot sign in, or raise a role. Callers check what a role may do.
package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
)

const (
	maxTokenLife = 2 * 365 * 24 * time.Hour
	tokenColumns = `id, name, role, created_at, expires_at, revoked, hash`
)

var (
	namePattern  = lazyPattern(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`)
	idPattern    = lazyPattern(`^[a-z2-7]{12}$`)
	tokenPattern = lazyPattern(`^assay_([a-z2-7]{12})_[a-z2-7]{52}$`)

	errUnknown = model.Errorf(model.Unauthenticated, "the token is unknown to this registry, or has been revoked")
)

// lazyPattern compiles on first use, so that commands that run no registry start faster.
func lazyPattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

// Tokens creates, checks and revokes API tokens.
type Tokens struct {
	db     journal.Querier
	secret []byte
}

// NewTokens returns the tokens in db, whose hashes are keyed with secret.
func NewTokens(db journal.Querier, secret []byte) *Tokens { return &Tokens{db, secret} }

// hash covers the record as well as the secret, so an edited row matches no token.
func (s *Tokens) hash(t model.Token, secret string) []byte {
	mac := hmac.New(sha256.New, s.secret)
	fmt.Fprintf(mac, "%s\x00%s\x00%d\x00%s", t.Name, t.Role, t.ExpiresAt.Unix(), secret)
	return mac.Sum(nil)
}

// Create makes a token that expires after life.
func (s *Tokens) Create(ctx context.Context, name string, role model.Role, life time.Duration) (model.Token, error) {
	switch {
	case !namePattern().MatchString(name):
		return model.Token{}, model.Errorf(model.Invalid,
			"%.80q is not a name for a token: want letters, digits and ._@+-, such as ci or ada@acme.example", name)
	case !role.Includes(model.Reader):
		return model.Token{}, model.Errorf(model.Invalid, "%.80q is not a role: want reader, reviewer or admin", role)
	case life < time.Second || life > maxTokenLife:
		return model.Token{}, model.Errorf(model.Invalid, "a token lives for at least a second and at most 730 days")
	}
	now := time.Now().UTC().Truncate(time.Second)
	id := strings.ToLower(rand.Text()[:12])
	t := model.Token{ID: id, Name: name, Role: role, CreatedAt: now, ExpiresAt: now.Add(life)}
	t.Secret = "assay_" + id + "_" + strings.ToLower(rand.Text()[:26]+rand.Text()[:26])
	err := s.db.QueryRow(ctx, `
		INSERT INTO tokens (id, name, role, hash, created_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6) RETURNING id`,
		id, name, role, s.hash(t, t.Secret), t.CreatedAt, t.ExpiresAt).Scan(&id)
	return t, err
}

func scanToken(row pgx.Row) (t model.Token, hash []byte, err error) {
	err = row.Scan(&t.ID, &t.Name, &t.Role, &t.CreatedAt, &t.ExpiresAt, &t.Revoked, &hash)
	t.CreatedAt, t.ExpiresAt = t.CreatedAt.UTC(), t.ExpiresAt.UTC()
	return t, hash, err
}

// Authenticate returns the record of a token that is valid now.
func (s *Tokens) Authenticate(ctx context.Context, secret string) (model.Token, error) {
	match := tokenPattern().FindStringSubmatch(secret)
	if match == nil {
		return model.Token{}, errUnknown
	}
	t, hash, err := scanToken(s.db.QueryRow(ctx, `SELECT `+tokenColumns+` FROM tokens WHERE id = $1`, match[1]))
	switch {
	case err != nil && !errors.Is(err, pgx.ErrNoRows):
		return model.Token{}, err
	case err != nil || t.Revoked || !hmac.Equal(hash, s.hash(t, secret)):
		return model.Token{}, errUnknown
	case !time.Now().Before(t.ExpiresAt):
		expiry := t.ExpiresAt.Format(time.RFC3339)
		return model.Token{}, model.Errorf(model.Unauthenticated, "the token expired at %s", expiry)
	}
	return t, nil
}

// List returns every token's record, oldest first.
func (s *Tokens) List(ctx context.Context) ([]model.Token, error) {
	return selectTokens(ctx, s.db, `ORDER BY created_at, id`)
}

// Named returns the records of the tokens that have one of the names.
func Named(ctx context.Context, db journal.Querier, names []string) ([]model.Token, error) {
	return selectTokens(ctx, db, `WHERE name = ANY($1)`, names)
}

func selectTokens(ctx context.Context, db journal.Querier, clause string, args ...any) ([]model.Token, error) {
	rows, _ := db.Query(ctx, `SELECT `+tokenColumns+` FROM tokens `+clause, args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (model.Token, error) {
		t, _, err := scanToken(row)
		return t, err
	})
}

// Revoke ends a token. It erases the hash, so clearing the revoked column does not bring the token back.
func (s *Tokens) Revoke(ctx context.Context, id string) (model.Token, error) {
	if !idPattern().MatchString(id) {
		// The argument may be a whole token, so the message does not repeat it.
		return model.Token{}, model.Errorf(model.Invalid, `that is not a token's id; "assay token list" shows the ids`)
	}
	t, _, err := scanToken(s.db.QueryRow(ctx,
		`UPDATE tokens SET revoked = true, hash = '' WHERE id = $1 RETURNING `+tokenColumns, id))
	if errors.Is(err, pgx.ErrNoRows) {
		return model.Token{}, model.Errorf(model.NotFound, "no token has the id %s", id)
	}
	return t, err
}
