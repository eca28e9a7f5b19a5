package client

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/assay-mcp/assay/api/internal/body"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// RequestPublisher asks to be put on the allowlist.
func (c Client) RequestPublisher(ctx context.Context, e ledger.SignedEnrolment) (model.PublisherInfo, error) {
	return endpoint.Post[model.PublisherInfo](ctx, c.Endpoint, "/publishers/request", e)
}

// AddPublisher approves a new publisher, or adds to one.
func (c Client) AddPublisher(ctx context.Context, g model.Grant) (model.PublisherChange, error) {
	return endpoint.Post[model.PublisherChange](ctx, c.Endpoint, "/publishers", g)
}

// ApprovePublisher approves a request, or lifts a block.
func (c Client) ApprovePublisher(ctx context.Context, id ledger.PublisherID) (model.PublisherChange, error) {
	d := model.PublisherDecision{Publisher: id}
	return endpoint.Post[model.PublisherChange](ctx, c.Endpoint, "/publishers/approve", d)
}

// RefusePublisher removes a request.
func (c Client) RefusePublisher(ctx context.Context, d model.PublisherDecision) (model.PublisherChange, error) {
	return endpoint.Post[model.PublisherChange](ctx, c.Endpoint, "/publishers/refuse", d)
}

// BlockPublisher blocks a publisher, and quarantines its releases.
func (c Client) BlockPublisher(ctx context.Context, b model.Block) (model.PublisherChange, error) {
	return endpoint.Post[model.PublisherChange](ctx, c.Endpoint, "/publishers/block", b)
}

// RetireKey stops one of a publisher's keys from signing new releases.
func (c Client) RetireKey(ctx context.Context, r model.Retirement) (model.PublisherChange, error) {
	return endpoint.Post[model.PublisherChange](ctx, c.Endpoint, "/publishers/retire", r)
}

// SetPublisher changes what a publisher may do.
func (c Client) SetPublisher(ctx context.Context, s model.Settings) (model.PublisherChange, error) {
	return endpoint.Post[model.PublisherChange](ctx, c.Endpoint, "/publishers/set", s)
}

// Publishers lists the publishers.
func (c Client) Publishers(ctx context.Context) ([]model.PublisherInfo, error) {
	return list[model.PublisherInfo](ctx, c, "/publishers", url.Values{})
}

// Rules lists the allow, deny and protect entries.
func (c Client) Rules(ctx context.Context) ([]model.Rule, error) {
	return list[model.Rule](ctx, c, "/rules", url.Values{})
}

// AddRule adds an entry.
func (c Client) AddRule(ctx context.Context, r model.Rule) (model.AllowlistChange, error) {
	return endpoint.Post[model.AllowlistChange](ctx, c.Endpoint, "/rules", r)
}

// RemoveRule removes an entry.
func (c Client) RemoveRule(ctx context.Context, r ledger.Rule) (model.AllowlistChange, error) {
	return endpoint.Post[model.AllowlistChange](ctx, c.Endpoint, "/rules/remove", r)
}

// Apply declares the whole allowlist.
func (c Client) Apply(ctx context.Context, a model.Allowlist) (model.AllowlistChange, error) {
	return endpoint.Post[model.AllowlistChange](ctx, c.Endpoint, "/allowlist", a)
}

// CheckNames returns one answer for each name, in order. It takes any number of names.
func (c Client) CheckNames(ctx context.Context, q model.NameQuery) (answers []model.NameAnswer, err error) {
	for names := range slices.Chunk(q.Names, model.PageSize) {
		query := model.NameQuery{Names: names, Key: q.Key}
		page, err := endpoint.Post[body.List[model.NameAnswer]](ctx, c.Endpoint, "/names/check", query)
		if err != nil {
			return nil, err
		}
		if len(page.Items) != len(names) {
			return nil, fmt.Errorf("%w: it has answered for %d names of %d",
				endpoint.ErrUnreachable, len(page.Items), len(names))
		}
		answers = append(answers, page.Items...)
	}
	return answers, nil
}
