package editors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/endpoint"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	maxPages     = 10000
	maxPageBytes = 32 << 20
)

// A Record is a release as a registry's /v0.1 lists it. It only suggests a name: no pin is made on its word.
type Record struct {
	manifest.Ref
	Withdrawn bool
	document  jsontext.Value
}

// Catalog returns the latest release of every server, withdrawn ones too.
func Catalog(ctx context.Context, at endpoint.Endpoint) ([]Record, error) {
	return walk(ctx, at, "/servers", url.Values{"version": {"latest"}, "include_deleted": {"true"}, "limit": {"100"}})
}

func versions(ctx context.Context, at endpoint.Endpoint, name manifest.Name) ([]Record, error) {
	return walk(ctx, at, "/servers/"+url.PathEscape(string(name))+"/versions", url.Values{})
}

type page struct {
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

func walk(ctx context.Context, at endpoint.Endpoint, path string, query url.Values) (records []Record, err error) {
	for range maxPages {
		p, err := getPage(ctx, at, path+"?"+query.Encode())
		if err != nil {
			return nil, err
		}
		for _, s := range p.Servers {
			r := Record{Withdrawn: s.Meta.Official.Status == "deleted", document: s.Server}
			if err := json.Unmarshal(s.Server, &r.Ref); err != nil || r.Name == "" {
				return nil, fmt.Errorf("%w at %s: it lists a server without a valid name and version", endpoint.ErrUnreachable, at.URL)
			}
			records = append(records, r)
		}
		if p.Metadata.Next == "" {
			return records, nil
		}
		query.Set("cursor", p.Metadata.Next)
	}
	return nil, fmt.Errorf("%w at %s: its list goes on past the limit of %d pages", endpoint.ErrUnreachable, at.URL, maxPages)
}

func getPage(ctx context.Context, at endpoint.Endpoint, path string) (p page, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(at.URL, "/")+"/v0.1"+path, nil)
	if err != nil {
		return p, err
	}
	if token := strings.TrimSpace(at.Token); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	// A redirect could carry the token.
	resp, err := outbound.Client(at.Timeout).Do(req)
	if err != nil {
		return p, fmt.Errorf("%w at %s: %w", endpoint.ErrUnreachable, at.URL, cmp.Or(errors.Unwrap(err), err))
	}
	defer resp.Body.Close()
	body, refusal := io.LimitReader(resp.Body, maxPageBytes), &endpoint.Error{Status: resp.StatusCode}
	switch {
	case resp.StatusCode == http.StatusOK && json.UnmarshalRead(body, &p) == nil && p.Metadata != nil:
		return p, nil
	case resp.StatusCode/100 == 4 && resp.StatusCode != http.StatusTooManyRequests && json.UnmarshalRead(body, refusal) == nil && refusal.Code != "":
		return p, refusal
	}
	return p, fmt.Errorf("%w at %s: the answer (HTTP %d) is no list of servers", endpoint.ErrUnreachable, at.URL, resp.StatusCode)
}
