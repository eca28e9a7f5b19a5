package registry

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// ConsolePage is how many servers or entries one call of a [Console] returns.
	ConsolePage = 30
	// These bound what is kept in memory of each server, and searched.
	maxSummaryBytes     = 300
	maxSummaryToolBytes = 64 << 10
	maxSearchWords      = 8
)

// A Console is what a web console needs beside a registry's decisions: search, history and sessions.
// As with a [Registry], the caller checks roles.
type Console struct {
	registry *Registry
	catalog  *Catalog
	history  history

	mu sync.Mutex
	// summaries has one for each name, so a superseded release takes no memory.
	summaries map[manifest.Name]*summary
}

// NewConsole returns a registry's console, which reads the ledger at its first use.
func NewConsole(r *Registry) *Console {
	return &Console{registry: r, catalog: NewCatalog(r), summaries: map[manifest.Name]*summary{}}
}

// A Search narrows the catalog. Its zero value finds every server that has an approved release.
type Search struct {
	// Text has words, each of which must be in the name, the description or a tool.
	Text      string
	Publisher ledger.PublisherID
	// Owned and Curated keep what was signed in that capacity.
	Owned, Curated bool
	// Withdrawn finds instead the servers whose approved releases are all withdrawn.
	Withdrawn bool
	// Recent sorts by the last decision instead of by name.
	Recent bool
	Skip   int
}

// A Hit is the release that stands for a server.
type Hit struct {
	Release
	Description string
	Tools       int
}

type summary struct {
	of          manifest.Digest
	description string
	tools       int
	// text is in lower case.
	text string
}

// Search returns a page of servers, and how many there are in all. It finds no unapproved text.
func (c *Console) Search(ctx context.Context, q Search) (hits []Hit, total int, err error) {
	if err := c.catalog.catchUp(ctx); err != nil {
		return nil, 0, err
	}
	words := strings.Fields(strings.ToLower(q.Text))
	if len(words) > maxSearchWords {
		return nil, 0, refuse(Invalid, "a search has at most the limit of %d words", maxSearchWords)
	}
	for _, l := range c.candidates(q) {
		if err := ctx.Err(); err != nil {
			return nil, 0, err
		}
		shown, s := total >= q.Skip && len(hits) < ConsolePage, &summary{}
		if shown || len(words) > 0 {
			if s, err = c.summarize(l); err != nil {
				return nil, 0, err
			}
		}
		if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(s.text, word) }) {
			continue
		}
		if total++; shown {
			hits = append(hits, Hit{l.Release, s.description, s.tools})
		}
	}
	return hits, total, nil
}

func (c *Console) candidates(q Search) (found []*listing) {
	x := &c.catalog.index
	x.mu.RLock()
	for _, name := range slices.Sorted(maps.Keys(x.byName)) {
		s := &x.servers[x.byName[name]]
		l := s.listings[s.current()]
		if l.active() != q.Withdrawn && cmp.Or(q.Publisher, l.Publisher) == l.Publisher && (l.Curated && !q.Owned || !l.Curated && !q.Curated) {
			found = append(found, l)
		}
	}
	x.mu.RUnlock()
	if q.Recent {
		slices.SortStableFunc(found, func(a, b *listing) int { return b.UpdatedAt.Compare(a.UpdatedAt) })
	}
	return found
}

func (c *Console) summarize(l *listing) (*summary, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.summaries[l.Name]; s != nil && s.of == l.Digest {
		return s, nil
	}
	data, err := c.registry.blobs.Get(l.Digest)
	if errors.Is(err, oci.ErrCorrupt) {
		// One damaged blob must not take the catalog away. Its own page says what is wrong.
		return &summary{text: l.Name.Lower()}, nil
	} else if err != nil {
		return nil, err
	}
	type described struct {
		Name        string `json:"name"`
		Description string `json:"description"`
	}
	var m struct {
		Server described   `json:"server"`
		Tools  []described `json:"tools"`
	}
	// A description that is not a string only makes the server harder to find.
	_ = json.Unmarshal(data, &m)
	cut := func(s string, n int) string { return strings.Clone(strings.ToValidUTF8(s[:min(len(s), n)], "")) }
	s := &summary{of: l.Digest, description: cut(m.Server.Description, maxSummaryBytes), tools: len(m.Tools)}
	var names, descriptions []string
	for _, tool := range m.Tools {
		names, descriptions = append(names, tool.Name), append(descriptions, cut(tool.Description, maxSummaryBytes))
	}
	tools := cut(strings.Join(append(names, descriptions...), "\n"), maxSummaryToolBytes)
	s.text = strings.ToLower(string(l.Name) + "\n" + s.description + "\n" + tools)
	c.summaries[l.Name] = s
	return s, nil
}
