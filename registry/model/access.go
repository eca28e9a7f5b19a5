package model

import (
	"slices"
	"time"
)

// An Actor is who made a decision, as the ledger records it: the kind of sign-in, a colon and a name.
type Actor string

// A Role says what a token or a person may do.
type Role string

// Each role includes the ones before it.
const (
	Reader   Role = "reader"
	Reviewer Role = "reviewer"
	Admin    Role = "admin"
)

var roles = []Role{Reader, Reviewer, Admin}

// Includes reports whether r may do what other may. It is false if either role is unknown.
func (r Role) Includes(other Role) bool {
	return slices.Contains(roles, other) && slices.Index(roles, r) >= slices.Index(roles, other)
}

// A Token is the record of an API token.
type Token struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Role      Role      `json:"role"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	Revoked   bool      `json:"revoked"`
	// Secret is set only when the token is created. The registry cannot show it again.
	Secret string `json:"token,omitempty"`
}

// Actor returns the token's name in the ledger.
func (t Token) Actor() Actor { return Actor("token:" + t.Name) }

// A Session is one sign-in to the console.
type Session struct {
	Actor     Actor
	Role      Role
	ExpiresAt time.Time
	// Secret is what the browser holds. The database has only keyed hashes of it.
	Secret string
	// TokenID names the API token that started the session. It is empty after a sign-in with OIDC.
	TokenID string
}
