package registry

import (
	"context"

	"github.com/assay-mcp/assay/registry/internal/auth"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
)

// Tokens creates, checks and revokes API tokens.
type Tokens struct {
	*auth.Tokens
	reserve reserve.Reserve
}

// Revoke ends a token. Like every withdrawal, it may use the disk's reserve.
func (t Tokens) Revoke(ctx context.Context, id string) (revoked model.Token, err error) {
	err = t.reserve.Use(ctx, func() (err error) {
		revoked, err = t.Tokens.Revoke(ctx, id)
		return err
	})
	return revoked, asRefusal(err)
}
