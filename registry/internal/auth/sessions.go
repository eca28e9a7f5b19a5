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
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/model"
)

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
	db     *pgxpool.Pool
	tokens *Tokens
}

// NewSessions returns the sessions in db. Their hashes are keyed with the same secret as the tokens.
func NewSessions(db *pgxpool.Pool, tokens *Tokens) *Sessions { return &Sessions{db, tokens} }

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

// start stores s under a new secret. It expires after life, or earlier if s says so.
func (c *Sessions) start(ctx context.Context, k secretKind, s model.Session, life time.Duration) (model.Session, error) {
	if end := time.Now().Add(life).Truncate(time.Second); s.ExpiresAt.IsZero() || end.Before(s.ExpiresAt) {
		s.ExpiresAt = end
	}
	s.Secret = rand.Text() + rand.Text()
	hash, err := c.hash(ctx, k, s)
	if err == nil {
		_, err = c.db.Exec(ctx, `
			WITH expired AS (DELETE FROM sessions WHERE expires_at < now())
			INSERT INTO sessions (id, `+sessionColumns+`) VALUES ($1, $2, $3, $4, $5, $6)`,
			c.mac(k, s.Secret), hash, s.Actor, s.Role, s.TokenID, s.ExpiresAt)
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

func (c *Sessions) fromToken(ctx context.Context, k secretKind, token string, life time.Duration) (model.Session, error) {
	t, err := c.tokens.Authenticate(ctx, token)
	if err != nil {
		return model.Session{}, err
	}
	return c.start(ctx, k, model.Session{Actor: t.Actor(), Role: t.Role, ExpiresAt: t.ExpiresAt, TokenID: t.ID}, life)
}

// SignIn starts a session with an API token. The session never outlasts the token.
func (c *Sessions) SignIn(ctx context.Context, token string) (model.Session, error) {
	return c.fromToken(ctx, forSession, token, sessionLife)
}

// Start starts a session for a person whom the caller has authenticated with OIDC.
func (c *Sessions) Start(ctx context.Context, actor model.Actor, role model.Role) (model.Session, error) {
	return c.start(ctx, forSession, model.Session{Actor: actor, Role: role}, oidcSessionLife)
}

// NewLink returns a code that [Sessions.Redeem] accepts once, within 15 minutes, in place of the token.
func (c *Sessions) NewLink(ctx context.Context, token string) (code string, err error) {
	link, err := c.fromToken(ctx, forLink, token, linkLife)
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
