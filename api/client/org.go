package client

import (
	"context"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// OrgPolicy returns the organisation's policy. Nothing is checked.
func (c Client) OrgPolicy(ctx context.Context) (model.OrgPolicy, error) {
	return endpoint.Get[model.OrgPolicy](ctx, c.Endpoint, "/org/policy", nil)
}

// ApplyOrgPolicy replaces the organisation's policy.
func (c Client) ApplyOrgPolicy(ctx context.Context, r model.PolicyRequest) (model.PolicyChange, error) {
	return endpoint.Post[model.PolicyChange](ctx, c.Endpoint, "/org/policy", r)
}
