package client

import (
	"context"
	"net/url"
	"strconv"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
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

// Devices lists the machines that have checked in.
func (o Org) Devices(ctx context.Context, f model.DeviceFilter) ([]model.Device, error) {
	query := byRef(f.Server)
	query.Set("ever", strconv.FormatBool(f.Ever))
	query.Set("outdated", strconv.FormatBool(f.Outdated))
	return list[model.Device](ctx, o.client, "/fleet/devices", withoutEmpty(query))
}

// FleetPolicies counts the present machines by their version of the organisation's policy.
func (o Org) FleetPolicies(ctx context.Context) ([]model.PolicyCount, error) {
	return list[model.PolicyCount](ctx, o.client, "/fleet/policies", url.Values{})
}

// SeenChanges lists the changes that guards have seen in the approved releases of one name, or of all.
func (o Org) SeenChanges(ctx context.Context, name manifest.Name) ([]model.SeenChange, error) {
	return list[model.SeenChange](ctx, o.client, "/fleet/changes", withoutEmpty(url.Values{"name": {string(name)}}))
}

// OldClients lists the addresses of clients that ignore the organisation's policy.
func (o Org) OldClients(ctx context.Context) ([]model.OldClient, error) {
	return list[model.OldClient](ctx, o.client, "/fleet/old-clients", url.Values{})
}

// AddRequest asks the curators for a server.
func (o Org) AddRequest(ctx context.Context, r model.NewRequest) (model.Request, error) {
	return endpoint.Post[model.Request](ctx, o.client.Endpoint, "/requests", r)
}

// Request returns one request with its answer. It needs a token only on a private registry.
func (o Org) Request(ctx context.Context, id string) (model.Request, error) {
	return endpoint.Get[model.Request](ctx, o.client.Endpoint, "/requests/state", url.Values{"id": {id}})
}

// Requests lists the open requests, and then those that were answered last.
func (o Org) Requests(ctx context.Context) ([]model.Request, error) {
	return list[model.Request](ctx, o.client, "/requests", url.Values{})
}

// AnswerRequest accepts or declines a request.
func (o Org) AnswerRequest(ctx context.Context, a model.RequestAnswer) (model.Request, error) {
	return endpoint.Post[model.Request](ctx, o.client.Endpoint, "/requests/answer", a)
}
