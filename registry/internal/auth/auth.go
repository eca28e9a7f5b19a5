// Package auth keeps API tokens and console sessions in the database.
//
// [Tokens] and [Sessions] store only hashes that are keyed with a secret from the data folder. Someone who can read
// or edit the database therefore cannot sign in, or raise a role. Callers check what a role may do.
package auth

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/lazy"
)

const (
	maxTokenLife = 2 * 365 * 24 * time.Hour
	tokenColumns = `id, name, role, created_at, expires_at, revoked, hash`
)

var (
	namePattern  = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`)
	idPattern    = lazy.Regexp(`^[a-z2-7]{12}$`)
	tokenPattern = lazy.Regexp(`^assay_([a-z2-7]{12})_[a-z2-7]{52}$`)

	errUnknown = model.Errorf(model.Unauthenticated, "the token is unknown to this registry, or has been revoked")
)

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

const (
	sessionLife = 8 * time.Hour
	// An OIDC session is short, because the issuer does not tell the registry when a person leaves a group.
	oidcSessionLife = time.Hour
	linkLife        = 15 * time.Minute
	sessionColumns  = `hash, actor, role, token, expires_at`
)

// A secretKind goes into each hash, so that a link cannot be used as a session, nor a session as a link.
type secretKind string

const (
	forSession secretKind = "session"
	forLink    secretKind = "link"
)

var errEnded = model.Errorf(model.Unauthenticated, "this sign-in has expired, was used before or has been revoked")

// Sessions starts, finds and ends console sessions. All replicas share them.
type Sessions struct {
	db      *pgxpool.Pool
	tokens  *Tokens
	reserve reserve.Reserve
}

// NewSessions returns the sessions in db. Their hashes are keyed with the same secret as the tokens.
func NewSessions(db *pgxpool.Pool, tokens *Tokens, room reserve.Reserve) *Sessions {
	return &Sessions{db, tokens, room}
}

// Key derives a 32-byte key for one use. All replicas derive the same key, and the database does not have it.
func (c *Sessions) Key(use string) []byte {
	// This fails only for a length that SHA-256 cannot give.
	key, _ := hkdf.Key(sha256.New, c.tokens.secret, nil, "assay console: "+use, sha256.Size)
	return key
}

func (c *Sessions) mac(kind secretKind, text string) []byte {
	mac := hmac.New(sha256.New, c.Key(string(kind)))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// hash covers the session and its token's hash. Revoking a token erases that hash, so no edit restores its sessions.
func (c *Sessions) hash(ctx context.Context, kind secretKind, s model.Session) ([]byte, error) {
	var token []byte
	if s.TokenID != "" {
		row := c.db.QueryRow(ctx, `SELECT hash FROM tokens WHERE id = $1 AND NOT revoked AND hash <> ''`, s.TokenID)
		if err := row.Scan(&token); err != nil {
			return nil, endedIfMissing(err)
		}
	}
	text := fmt.Sprintf("%q %q %q %q %x %d", s.Secret, s.Actor, s.Role, s.TokenID, token, s.ExpiresAt.Unix())
	return c.mac(kind, text), nil
}

func endedIfMissing(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return errEnded
	}
	return err
}

// start stores s under a new secret. It expires after ttl, or earlier if s says so.
func (c *Sessions) start(ctx context.Context, k secretKind, s model.Session, ttl time.Duration) (model.Session, error) {
	if end := time.Now().Add(ttl).Truncate(time.Second); s.ExpiresAt.IsZero() || end.Before(s.ExpiresAt) {
		s.ExpiresAt = end
	}
	s.Secret = rand.Text() + rand.Text()
	hash, err := c.hash(ctx, k, s)
	if err != nil {
		return model.Session{}, err
	}
	insert := func() error {
		_, err := c.db.Exec(ctx, `
			WITH expired AS (DELETE FROM sessions WHERE expires_at < now())
			INSERT INTO sessions (id, `+sessionColumns+`) VALUES ($1, $2, $3, $4, $5, $6)`,
			c.mac(k, s.Secret), hash, s.Actor, s.Role, s.TokenID, s.ExpiresAt)
		return err
	}
	if s.Role.Includes(model.Reviewer) {
		// This person may have come to withdraw a release.
		err = c.reserve.Use(ctx, insert)
	} else {
		err = insert()
	}
	if err != nil {
		return model.Session{}, err
	}
	return s, nil
}

func (c *Sessions) find(ctx context.Context, kind secretKind, query, secret string) (model.Session, error) {
	var stored []byte
	s := model.Session{Secret: secret}
	row := c.db.QueryRow(ctx, query, c.mac(kind, secret))
	if err := row.Scan(&stored, &s.Actor, &s.Role, &s.TokenID, &s.ExpiresAt); err != nil {
		return model.Session{}, endedIfMissing(err)
	}
	hash, err := c.hash(ctx, kind, s)
	if err != nil || !hmac.Equal(hash, stored) || !time.Now().Before(s.ExpiresAt) {
		return model.Session{}, cmp.Or(err, errEnded)
	}
	return s, nil
}

func (c *Sessions) withToken(ctx context.Context, k secretKind, text string, ttl time.Duration) (model.Session, error) {
	t, err := c.tokens.Authenticate(ctx, text)
	if err != nil {
		return model.Session{}, err
	}
	return c.start(ctx, k, model.Session{Actor: t.Actor(), Role: t.Role, ExpiresAt: t.ExpiresAt, TokenID: t.ID}, ttl)
}

// SignIn starts a session with an API token. The session never outlasts the token.
func (c *Sessions) SignIn(ctx context.Context, token string) (model.Session, error) {
	return c.withToken(ctx, forSession, token, sessionLife)
}

// Start starts a session for a person whom the caller has authenticated with OIDC.
func (c *Sessions) Start(ctx context.Context, actor model.Actor, role model.Role) (model.Session, error) {
	return c.start(ctx, forSession, model.Session{Actor: actor, Role: role}, oidcSessionLife)
}

// NewLink returns a code that [Sessions.Redeem] accepts once, within 15 minutes, in place of the token.
func (c *Sessions) NewLink(ctx context.Context, token string) (code string, err error) {
	link, err := c.withToken(ctx, forLink, token, linkLife)
	return link.Secret, err
}

// Redeem uses up a link's code, and starts a session.
func (c *Sessions) Redeem(ctx context.Context, code string) (model.Session, error) {
	s, err := c.find(ctx, forLink, `DELETE FROM sessions WHERE id = $1 RETURNING `+sessionColumns, code)
	if err == nil {
		err = c.db.QueryRow(ctx, `SELECT expires_at FROM tokens WHERE id = $1`, s.TokenID).Scan(&s.ExpiresAt)
	}
	if err != nil {
		return model.Session{}, endedIfMissing(err)
	}
	return c.start(ctx, forSession, s, sessionLife)
}

// Find returns the session that has this secret, if it is valid now.
func (c *Sessions) Find(ctx context.Context, secret string) (model.Session, error) {
	return c.find(ctx, forSession, `SELECT `+sessionColumns+` FROM sessions WHERE id = $1`, secret)
}

// SignOut ends a session on every replica.
func (c *Sessions) SignOut(ctx context.Context, secret string) error {
	_, err := c.db.Exec(ctx, `DELETE FROM sessions WHERE id = $1`, c.mac(forSession, secret))
	return err
}
