package client

import (
	"context"
	"net/url"
	"strconv"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/verify/endpoint"
)

// Search returns up to [model.PageSize] servers in the order of their names. It uses the search's text, publisher,
// Withdrawn and Skip. The answer is not signed.
func (c Client) Search(ctx context.Context, q model.Search) (model.SearchResult, error) {
	query := withoutEmpty(url.Values{
		"q": {q.Text}, "publisher": {string(q.Publisher)},
		"withdrawn": {strconv.FormatBool(q.Withdrawn)}, "skip": {strconv.Itoa(q.Skip)},
	})
	return endpoint.Get[model.SearchResult](ctx, c.Endpoint, "/search", query)
}
