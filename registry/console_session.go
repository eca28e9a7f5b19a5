package registry

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/model"
)

const (
	sessionLife = 8 * time.Hour
	// Nothing tells the registry that a person has left a group, so it asks the issuer again soon.
	issuerSessionLife = time.Hour
	linkLife          = 15 * time.Minute
)

// A secretKind keeps a link from passing as a session, and a session as a link.
type secretKind string

const (
	forSession secretKind = "session"
	forLink    secretKind = "link"
)

// Key returns 32 bytes for one use, which all replicas share and the database does not have.
func (c *Console) Key(use string) []byte {
	// It fails only for a length that SHA-256 cannot give.
	key, _ := hkdf.Key(sha256.New, c.registry.tokenSecret, nil, "assay console: "+use, sha256.Size)
	return key
}

func (c *Console) keyed(p secretKind, text string) []byte {
	mac := hmac.New(sha256.New, c.Key(string(p)))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// hash also covers the token's own hash, which revoking erases: clearing the mark revives no session.
func (c *Console) hash(ctx context.Context, p secretKind, s model.Session) ([]byte, error) {
	var token []byte
	if s.TokenID != "" {
		err := c.registry.db.QueryRow(ctx, `SELECT hash FROM tokens WHERE id = $1 AND NOT revoked AND hash <> ''`, s.TokenID).Scan(&token)
		if err != nil {
			return nil, ended(err)
		}
	}
	text := fmt.Sprintf("%q %q %q %q %x %d", s.Secret, s.Actor, s.Role, s.TokenID, token, s.ExpiresAt.Unix())
	return c.keyed(p, text), nil
}

var errEnded = model.Errorf(model.Unauthenticated, "this sign-in has expired, was used before or has been revoked")

func ended(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return errEnded
	}
	return err
}

// start stores s under a new secret, for life at most.
func (c *Console) start(ctx context.Context, p secretKind, s model.Session, life time.Duration) (model.Session, error) {
	if end := time.Now().Add(life).Truncate(time.Second); s.ExpiresAt.IsZero() || end.Before(s.ExpiresAt) {
		s.ExpiresAt = end
	}
	s.Secret = rand.Text() + rand.Text()
	hash, err := c.hash(ctx, p, s)
	if err == nil {
		_, err = c.registry.db.Exec(ctx, `
			WITH swept AS (DELETE FROM sessions WHERE expires_at < now())
			INSERT INTO sessions (id, hash, actor, role, token, expires_at) VALUES ($1, $2, $3, $4, $5, $6)`,
			c.keyed(p, s.Secret), hash, s.Actor, s.Role, s.TokenID, s.ExpiresAt)
	}
	if err != nil {
		return model.Session{}, err
	}
	return s, nil
}

func (c *Console) find(ctx context.Context, p secretKind, query, secret string) (model.Session, error) {
	s, stored := model.Session{Secret: secret}, []byte(nil)
	row := c.registry.db.QueryRow(ctx, query, c.keyed(p, secret))
	if err := row.Scan(&stored, &s.Actor, &s.Role, &s.TokenID, &s.ExpiresAt); err != nil {
		return model.Session{}, ended(err)
	}
	hash, err := c.hash(ctx, p, s)
	if err != nil {
		return model.Session{}, err
	}
	if !hmac.Equal(hash, stored) || !time.Now().Before(s.ExpiresAt) {
		return model.Session{}, errEnded
	}
	return s, nil
}

func (c *Console) startWithToken(ctx context.Context, p secretKind, secret string, life time.Duration) (model.Session, error) {
	t, err := c.registry.Authenticate(ctx, secret)
	if err != nil {
		return model.Session{}, err
	}
	return c.start(ctx, p, model.Session{Actor: t.Actor(), Role: t.Role, ExpiresAt: t.ExpiresAt, TokenID: t.ID}, life)
}

// SignIn starts a session that ends with its API token, at the latest.
func (c *Console) SignIn(ctx context.Context, token string) (model.Session, error) {
	return c.startWithToken(ctx, forSession, token, sessionLife)
}

// Admit starts a session for a person whom the caller has authenticated.
func (c *Console) Admit(ctx context.Context, actor model.Actor, role model.Role) (model.Session, error) {
	return c.start(ctx, forSession, model.Session{Actor: actor, Role: role}, issuerSessionLife)
}

// NewLink returns a code that [Console.Redeem] takes once, within 15 minutes, in place of the token.
func (c *Console) NewLink(ctx context.Context, token string) (code string, err error) {
	link, err := c.startWithToken(ctx, forLink, token, linkLife)
	return link.Secret, err
}

// Redeem uses up a link's code, and starts a session.
func (c *Console) Redeem(ctx context.Context, code string) (model.Session, error) {
	s, err := c.find(ctx, forLink, `DELETE FROM sessions WHERE id = $1 RETURNING hash, actor, role, token, expires_at`, code)
	if err != nil {
		return model.Session{}, err
	}
	row := c.registry.db.QueryRow(ctx, `SELECT expires_at FROM tokens WHERE id = $1`, s.TokenID)
	if err := row.Scan(&s.ExpiresAt); err != nil {
		return model.Session{}, ended(err)
	}
	return c.start(ctx, forSession, s, sessionLife)
}

// Session returns the session that has this secret, if it is valid now.
func (c *Console) Session(ctx context.Context, secret string) (model.Session, error) {
	return c.find(ctx, forSession, `SELECT hash, actor, role, token, expires_at FROM sessions WHERE id = $1`, secret)
}

// SignOut ends a session on every replica.
func (c *Console) SignOut(ctx context.Context, secret string) error {
	_, err := c.registry.db.Exec(ctx, `DELETE FROM sessions WHERE id = $1`, c.keyed(forSession, secret))
	return err
}
