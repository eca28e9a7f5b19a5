package registry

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

const maxTokenLife = 2 * 365 * 24 * time.Hour

var (
	tokenName     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`) })
	personGrammar = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[^\s,;\p{C}]+$`) })
	tokenID       = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z2-7]{12}$`) })
	tokenGrammar  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^assay_([a-z2-7]{12})_[a-z2-7]{52}$`) })
)

// hash covers the record as well as the secret, so an edited row matches no token.
func (r *Registry) hash(t model.Token, secret string) []byte {
	mac := hmac.New(sha256.New, r.tokenSecret)
	fmt.Fprintf(mac, "%s\x00%s\x00%d\x00%s", t.Name, t.Role, t.ExpiresAt.Unix(), secret)
	return mac.Sum(nil)
}

// CreateToken makes a token that expires after life.
func (r *Registry) CreateToken(ctx context.Context, name string, role model.Role, life time.Duration) (model.Token, error) {
	switch {
	case !tokenName().MatchString(name):
		return model.Token{}, model.Errorf(model.Invalid, "%.80q is not a name for a token: want letters, digits and ._@+-, such as ci or ada@acme.example", name)
	case !role.Includes(model.Reader):
		return model.Token{}, model.Errorf(model.Invalid, "%.80q is not a role: want reader, reviewer or admin", role)
	case life < time.Second || life > maxTokenLife:
		return model.Token{}, model.Errorf(model.Invalid, "a token lives for at least a second and at most 730 days")
	}
	return r.issue(ctx, r.db, name, role, life)
}

func (r *Registry) issue(ctx context.Context, db journal.Querier, name string, role model.Role, life time.Duration) (model.Token, error) {
	now := time.Now().UTC().Truncate(time.Second)
	t := model.Token{ID: strings.ToLower(rand.Text()[:12]), Name: name, Role: role, CreatedAt: now, ExpiresAt: now.Add(life)}
	t.Secret = "assay_" + t.ID + "_" + strings.ToLower(rand.Text()[:26]+rand.Text()[:26])
	return t, db.QueryRow(ctx, `INSERT INTO tokens (id, name, role, hash, created_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6) RETURNING id`,
		t.ID, t.Name, t.Role, r.hash(t, t.Secret), t.CreatedAt, t.ExpiresAt).Scan(&t.ID)
}

const tokenColumns = `id, name, role, created_at, expires_at, revoked, hash`

func scanToken(row pgx.Row) (t model.Token, hash []byte, err error) {
	err = row.Scan(&t.ID, &t.Name, &t.Role, &t.CreatedAt, &t.ExpiresAt, &t.Revoked, &hash)
	t.CreatedAt, t.ExpiresAt = t.CreatedAt.UTC(), t.ExpiresAt.UTC()
	return t, hash, err
}

// Authenticate returns the record of a token that is valid now.
func (r *Registry) Authenticate(ctx context.Context, secret string) (model.Token, error) {
	unknown := model.Errorf(model.Unauthenticated, "the token is unknown to this registry, or has been revoked")
	match := tokenGrammar().FindStringSubmatch(secret)
	if match == nil {
		return model.Token{}, unknown
	}
	t, hash, err := scanToken(r.db.QueryRow(ctx, `SELECT `+tokenColumns+` FROM tokens WHERE id = $1`, match[1]))
	switch {
	case err != nil && !errors.Is(err, pgx.ErrNoRows):
		return model.Token{}, err
	case err != nil || t.Revoked || !hmac.Equal(hash, r.hash(t, secret)):
		return model.Token{}, unknown
	case !time.Now().Before(t.ExpiresAt):
		return model.Token{}, model.Errorf(model.Unauthenticated, "the token expired at %s", t.ExpiresAt.Format(time.RFC3339))
	}
	return t, nil
}

// Tokens returns every token's record, oldest first.
func (r *Registry) Tokens(ctx context.Context) ([]model.Token, error) {
	rows, _ := r.db.Query(ctx, `SELECT `+tokenColumns+` FROM tokens ORDER BY created_at, id`)
	return pgx.CollectRows(rows, collectToken)
}

func collectToken(row pgx.CollectableRow) (model.Token, error) {
	t, _, err := scanToken(row)
	return t, err
}

// RevokeToken ends a token. It erases the hash, so clearing the mark does not bring the token back.
func (r *Registry) RevokeToken(ctx context.Context, id string) (model.Token, error) {
	if !tokenID().MatchString(id) {
		// What was given may be a whole token, so it is not repeated.
		return model.Token{}, model.Errorf(model.Invalid, `that is not a token's id; "assay token list" shows the ids`)
	}
	t, _, err := scanToken(r.db.QueryRow(ctx, `UPDATE tokens SET revoked = true, hash = '' WHERE id = $1 RETURNING `+tokenColumns, id))
	if errors.Is(err, pgx.ErrNoRows) {
		return model.Token{}, model.Errorf(model.NotFound, "no token has the id %s", id)
	}
	return t, err
}
