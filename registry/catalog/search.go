package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	maxSearchCharacters = 500
	// maxCounted bounds how many matches a search counts from the start of its page, so that a common word costs no
	// more in a large catalog than in a small one.
	maxCounted = 500
	// tableWait is shorter than a client's timeout, so that the client learns why there is no answer.
	tableWait = 20 * time.Second
)

// Search returns a page of servers. It finds no unapproved text.
//
// Postgres only proposes names. Everything that a hit shows comes from the ledger and the blobs.
func (c *Catalog) Search(ctx context.Context, q model.Search) (result model.SearchResult, err error) {
	q.Text, q.Limit = strings.TrimSpace(q.Text), min(cmp.Or(q.Limit, model.PageSize), model.PageSize)
	if n := utf8.RuneCountInString(q.Text); n > maxSearchCharacters {
		return result, model.Errorf(model.Invalid,
			"the search has %d characters, and the limit is %d", n, maxSearchCharacters)
	}
	if err := c.catchUp(ctx); err != nil {
		return result, err
	}
	var found []*listing
	if ref, err := manifest.ParseRef(q.Text); err == nil && ref.Version != "" {
		found = c.index.findRelease(ref, q)
		result.Total, found = len(found), found[min(q.Skip, len(found)):]
	} else if found, result, err = c.searchTable(ctx, q); err != nil {
		return result, err
	}
	for _, l := range found {
		s, err := c.renderer.summary(l)
		if err != nil {
			return result, err
		}
		result.Hits = append(result.Hits, model.Hit{Release: l.row(), Description: s.description(), Tools: s.tools()})
	}
	return result, nil
}

// searchTable returns the releases on one page, and a result with only the total.
func (c *Catalog) searchTable(ctx context.Context, q model.Search) (_ []*listing, result model.SearchResult, _ error) {
	words := textQuery(q.Text)
	if words == "" && q.Text != "" {
		return nil, result, nil
	}
	if err := c.updateTable(ctx, time.After(tableWait)); err != nil {
		return nil, result, fmt.Errorf("cannot update the search index: %w", err)
	}
	totalIsKnown := words == "" && q.Publisher == ""
	limit, order := maxCounted+1, "name"
	if totalIsKnown {
		limit = q.Limit
	}
	if q.Recent {
		order = "changed_at DESC, name"
	}
	// The query is planned with its values, so the unused conditions fall away. For a common word Postgres then reads
	// the rows in order until it has enough, and for a rare one it uses the index of words.
	rows, _ := c.options.DB.Query(ctx, `
		SELECT name FROM catalog_search
		WHERE withdrawn = $1 AND ($2 = '' OR publisher = $2) AND NOT ($3 AND curated) AND NOT ($4 AND NOT curated)
			AND ($5::tsquery IS NULL OR words @@ $5::tsquery)
		ORDER BY `+order+` OFFSET $6 LIMIT $7`,
		pgx.QueryExecModeExec, q.Withdrawn, string(q.Publisher), q.Owned, q.Curated, nullIfEmpty(words), q.Skip, limit)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, result, err
	}
	found := c.index.confirm(names, q)
	if totalIsKnown {
		result.Total = c.index.count(q)
	} else if len(found) > 0 {
		result.Total, result.More = q.Skip+min(len(found), maxCounted), len(found) > maxCounted
	}
	return found[:min(len(found), q.Limit)], result, nil
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// A group has the servers that no filter but the publisher and the text can tell apart.
type group struct{ withdrawn, curated bool }

func (f *facts) group() group { return group{!f.active(), f.curated} }

func (g group) matches(q model.Search) bool {
	return g.withdrawn == q.Withdrawn && (g.curated && !q.Owned || !g.curated && !q.Curated)
}

func (f *facts) matchesSearch(q model.Search) bool {
	return f.group().matches(q) && (q.Publisher == "" || q.Publisher == f.signer.Publisher)
}

// confirm returns the current releases of those names that, according to the ledger, pass the search's filters.
func (x *Index) confirm(names []string, q model.Search) (found []*listing) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, name := range names {
		if s := x.byName[name]; s != nil && s.listed > 0 && x.current[s.number].matchesSearch(q) {
			found = append(found, x.current[s.number])
		}
	}
	return found
}

// findRelease returns the one release that ref names, if it was ever approved and passes the search's filters.
func (x *Index) findRelease(ref manifest.Ref, q model.Search) []*listing {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(x.listings(ref.Name)), func(l *listing) bool {
		return l.ref.Version != ref.Version || l.approvalEntry == 0 || !l.matchesSearch(q)
	})
}

// count returns the number of servers for a search that has no text and no publisher.
func (x *Index) count(q model.Search) (total int) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for g, n := range x.groups {
		if g.matches(q) {
			total += n
		}
	}
	return total
}
