package client

import (
	"context"
	"fmt"
	"net/url"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
)

const maxCatalogPageBytes = 32 << 20

// A Record is a release in a registry's /v0.1 list. It is not signed, so it only suggests a name to verify.
type Record struct {
	manifest.Ref
	Withdrawn bool
	// Document is the server.json.
	Document jsontext.Value
}

// Catalog returns the latest release of every server, including withdrawn ones.
func (c Client) Catalog(ctx context.Context) ([]Record, error) {
	query := url.Values{"version": {"latest"}, "include_deleted": {"true"}, "limit": {"100"}}
	return listRecords(ctx, c.Endpoint, "/servers", query)
}

// Versions returns the approved releases of one server.
func (c Client) Versions(ctx context.Context, name manifest.Name) ([]Record, error) {
	return listRecords(ctx, c.Endpoint, "/servers/"+url.PathEscape(string(name))+"/versions", url.Values{})
}

type catalogPage struct {
	Servers []struct {
		Server jsontext.Value `json:"server"`
		Meta   struct {
			Official struct {
				Status string `json:"status"`
			} `json:"io.modelcontextprotocol.registry/official"`
		} `json:"_meta"`
	} `json:"servers"`
	Metadata *struct {
		Next string `json:"nextCursor"`
	} `json:"metadata"`
}

func listRecords(ctx context.Context, at endpoint.Endpoint, path string, query url.Values) ([]Record, error) {
	at.Prefix, at.MaxBytes = "/v0.1", maxCatalogPageBytes
	var records []Record
	for range maxPages {
		p, err := endpoint.Get[catalogPage](ctx, at, path, query)
		if err != nil {
			return nil, err
		}
		if p.Metadata == nil {
			return nil, fmt.Errorf("%w at %s: the answer is not a list of servers", endpoint.ErrUnreachable, at.URL)
		}
		for _, s := range p.Servers {
			r := Record{Withdrawn: s.Meta.Official.Status == "deleted", Document: s.Server}
			if err := json.Unmarshal(s.Server, &r.Ref); err != nil || r.Name == "" {
				return nil, fmt.Errorf("%w at %s: it lists a server without a valid name and version",
					endpoint.ErrUnreachable, at.URL)
			}
			records = append(records, r)
		}
		if p.Metadata.Next == "" {
			return records, nil
		}
		query.Set("cursor", p.Metadata.Next)
	}
	return nil, fmt.Errorf("%w at %s: its list goes on past the limit of %d pages",
		endpoint.ErrUnreachable, at.URL, maxPages)
}
