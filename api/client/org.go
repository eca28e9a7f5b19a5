package client

import (
	"context"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// Org has the calls about the organisation: its policy, its machines, and its people's requests.
type Org struct{ client Client }

// Org returns those calls of this client.
func (c Client) Org() Org { return Org{c} }

// Policy returns the organisation's policy. Nothing is checked.
func (o Org) Policy(ctx context.Context) (model.OrgPolicy, error) {
	return endpoint.Get[model.OrgPolicy](ctx, o.client.Endpoint, "/org/policy", nil)
}

// ApplyPolicy replaces the organisation's policy.
func (o Org) ApplyPolicy(ctx context.Context, r model.PolicyRequest) (model.PolicyChange, error) {
	return endpoint.Post[model.PolicyChange](ctx, o.client.Endpoint, "/org/policy", r)
}
