package registry

import (
	"encoding/base64"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/model"
)

const latestVersion = "latest"

// A CatalogFilter narrows a catalog. Its zero value keeps every approved release.
type CatalogFilter struct {
	// Search is a part of the name, in any case.
	Search string `json:"q,omitzero"`
	// Version is an exact one, or "latest".
	Version string `json:"v,omitzero"`
	// Since keeps what has changed in or after that second of Unix time. The ledger has no finer times.
	Since int64 `json:"t,omitzero"`
	// Withdrawn adds the releases that were approved and then withdrawn.
	Withdrawn bool `json:"w,omitzero"`
}

// keeps leaves it to the caller to offer, for "latest", only the release that stands for its server.
func (f *CatalogFilter) keeps(l *listing) bool {
	return (l.active() || f.Withdrawn) && l.changedAt >= f.Since &&
		(f.Version == "" || f.Version == latestVersion || f.Version == string(l.ref.Version))
}

// A CatalogQuery asks for one page.
type CatalogQuery struct {
	CatalogFilter
	// Cursor is the nextCursor of the page before. Its filter replaces the query's.
	Cursor string
	// Limit is cut to what the catalog allows; 0 is the default.
	Limit int64
}

// A catalogPlace is where a listing is in the index.
type catalogPlace struct {
	Server  uint32 `json:"s"`
	Listing uint32 `json:"l"`
}

// A catalogCursor says where the next page starts. It carries the filter, since VS Code does not repeat it.
type catalogCursor struct {
	From   catalogPlace  `json:"p"`
	Filter CatalogFilter `json:"f"`
}

func (q CatalogQuery) start() (catalogCursor, error) {
	if q.Cursor == "" {
		return catalogCursor{Filter: q.CatalogFilter}, nil
	}
	var cursor catalogCursor
	data, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	if err != nil || json.Unmarshal(data, &cursor, json.RejectUnknownMembers(true)) != nil {
		return cursor, model.Errorf(model.Invalid, "cursor: this is not the nextCursor of an earlier page")
	}
	return cursor, nil
}

func (c catalogCursor) encode() (string, error) {
	data, err := json.Marshal(c)
	return base64.RawURLEncoding.EncodeToString(data), err
}
