// Package body defines the request and response bodies that only the HTTP layer uses.
package body

import (
	"github.com/assay-mcp/assay/registry/model"
)

// A List is one page. Next, if set, is the value of "after" for the following one.
type List[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
}

// NewToken asks for a token.
type NewToken struct {
	Name    string     `json:"name"`
	Role    model.Role `json:"role"`
	Seconds uint32     `json:"seconds"`
}

// Token names a token to revoke.
type Token struct {
	ID string `json:"id"`
}

// Page says where a rescan continues.
type Page struct {
	After int64 `json:"after"`
}

// The parts of a push that has an archive, in this order.
const (
	PushPart    = "push"
	ArchivePart = "archive"
)
