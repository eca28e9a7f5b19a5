package registry

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
)

// A Role says what a token may do. Each includes those before it.
type Role string

// The roles.
const (
	Reader   Role = "reader"
	Reviewer Role = "reviewer"
	Admin    Role = "admin"
)

var roles = []Role{Reader, Reviewer, Admin}

// Includes reports whether r may do what other may. An unknown role includes nothing and is included by none.
func (r Role) Includes(other Role) bool {
	return slices.Contains(roles, other) && slices.Index(roles, r) >= slices.Index(roles, other)
}

const maxTokenLife = 2 * 365 * 24 * time.Hour

var (
	tokenName     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`) })
	personGrammar = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[^\s,;\p{C}]+$`) })
	tokenID       = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z2-7]{12}$`) })
	tokenGrammar  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^assay_([a-z2-7]{12})_[a-z2-7]{52}$`) })
)

// A Token is an API token's record.
type Token struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Role      Role      `json:"role"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	Revoked   bool      `json:"revoked"`
	// Secret is set only when the token is made. The registry cannot give it again.
	Secret string `json:"token,omitempty"`
}

// Actor returns the token's name in the ledger.
func (t Token) Actor() Actor { return Actor("token:" + t.Name) }

// hash covers the record as well as the secret, so an edited row matches no token.
func (r *Registry) hash(t Token, secret string) []byte {
	mac := hmac.New(sha256.New, r.tokenSecret)
	fmt.Fprintf(mac, "%s\x00%s\x00%d\x00%s", t.Name, t.Role, t.ExpiresAt.Unix(), secret)
	return mac.Sum(nil)
}

// CreateToken makes a token that expires after life.
func (r *Registry) CreateToken(ctx context.Context, name string, role Role, life time.Duration) (Token, error) {
	switch {
	case !tokenName().MatchString(name):
		return Token{}, refuse(Invalid, "%.80q is not a name for a token: want letters, digits and ._@+-, such as ci or ada@acme.example", name)
	case !slices.Contains(roles, role):
		return Token{}, refuse(Invalid, "%.80q is not a role: want reader, reviewer or admin", role)
	case life < time.Second || life > maxTokenLife:
		return Token{}, refuse(Invalid, "a token lives for at least a second and at most 730 days")
	}
	return r.issue(ctx, r.db, name, role, life)
}

func (r *Registry) issue(ctx context.Context, db journal.Querier, name string, role Role, life time.Duration) (Token, error) {
	now := time.Now().UTC().Truncate(time.Second)
	t := Token{ID: strings.ToLower(rand.Text()[:12]), Name: name, Role: role, CreatedAt: now, ExpiresAt: now.Add(life)}
	t.Secret = "assay_" + t.ID + "_" + strings.ToLower(rand.Text()[:26]+rand.Text()[:26])
	return t, db.QueryRow(ctx, `INSERT INTO tokens (id, name, role, hash, created_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6) RETURNING id`,
		t.ID, t.Name, t.Role, r.hash(t, t.Secret), t.CreatedAt, t.ExpiresAt).Scan(&t.ID)
}

const tokenColumns = `id, name, role, created_at, expires_at, revoked, hash`

func scanToken(row pgx.Row) (t Token, hash []byte, err error) {
	err = row.Scan(&t.ID, &t.Name, &t.Role, &t.CreatedAt, &t.ExpiresAt, &t.Revoked, &hash)
	t.CreatedAt, t.ExpiresAt = t.CreatedAt.UTC(), t.ExpiresAt.UTC()
	return t, hash, err
}

// Authenticate returns the record of a token that is valid now.
func (r *Registry) Authenticate(ctx context.Context, secret string) (Token, error) {
	unknown := refuse(Unauthenticated, "the token is unknown to this registry, or has been revoked")
	match := tokenGrammar().FindStringSubmatch(secret)
	if match == nil {
		return Token{}, unknown
	}
	t, hash, err := scanToken(r.db.QueryRow(ctx, `SELECT `+tokenColumns+` FROM tokens WHERE id = $1`, match[1]))
	switch {
	case err != nil && !errors.Is(err, pgx.ErrNoRows):
		return Token{}, err
	case err != nil || t.Revoked || !hmac.Equal(hash, r.hash(t, secret)):
		return Token{}, unknown
	case !time.Now().Before(t.ExpiresAt):
		return Token{}, refuse(Unauthenticated, "the token expired at %s", t.ExpiresAt.Format(time.RFC3339))
	}
	return t, nil
}

// Tokens returns every token's record, oldest first.
func (r *Registry) Tokens(ctx context.Context) ([]Token, error) {
	rows, _ := r.db.Query(ctx, `SELECT `+tokenColumns+` FROM tokens ORDER BY created_at, id`)
	return pgx.CollectRows(rows, collectToken)
}

func collectToken(row pgx.CollectableRow) (Token, error) {
	t, _, err := scanToken(row)
	return t, err
}

// RevokeToken ends a token. It erases the hash, so clearing the mark does not bring the token back.
func (r *Registry) RevokeToken(ctx context.Context, id string) (Token, error) {
	if !tokenID().MatchString(id) {
		// What was given may be a whole token, so it is not repeated.
		return Token{}, refuse(Invalid, `that is not a token's id; "assay token list" shows the ids`)
	}
	t, _, err := scanToken(r.db.QueryRow(ctx, `UPDATE tokens SET revoked = true, hash = '' WHERE id = $1 RETURNING `+tokenColumns, id))
	if errors.Is(err, pgx.ErrNoRows) {
		return Token{}, refuse(NotFound, "no token has the id %s", id)
	}
	return t, err
}
