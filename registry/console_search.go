package registry

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/ledger"
)

const (
	// ConsolePage is how many servers or entries one call of a [Console] returns.
	ConsolePage    = 30
	maxSearchWords = 8
)

// A Console is what a web console needs beside a registry's decisions: search, history and sessions.
// As with a [Registry], the caller checks roles.
type Console struct {
	registry *Registry

	// searching is held by one search at a time, since each may read every summary and anyone can ask.
	searching chan struct{}
	// byName has the catalog's servers, sorted. Only the holder of searching uses it.
	byName []sortedServer
}

type sortedServer struct {
	name string
	*server
}

// NewConsole returns a registry's console.
func NewConsole(r *Registry) *Console {
	return &Console{registry: r, searching: make(chan struct{}, 1)}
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

// Search returns a page of servers, and how many there are in all. It finds no unapproved text.
func (c *Console) Search(ctx context.Context, q Search) (hits []Hit, total int, err error) {
	words := bytes.Fields([]byte(strings.ToLower(q.Text)))
	if len(words) > maxSearchWords {
		return nil, 0, refuse(Invalid, "a search has at most the limit of %d words", maxSearchWords)
	}
	select {
	case c.searching <- struct{}{}:
		defer func() { <-c.searching }()
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
	catalog := c.registry.catalog
	if err := catalog.catchUp(ctx); err != nil {
		return nil, 0, err
	}
	var s summary
	for _, l := range c.candidates(q) {
		shown := total >= q.Skip && len(hits) < ConsolePage
		if shown || len(words) > 0 {
			if s, err = catalog.summary(s, l); err != nil || ctx.Err() != nil {
				return nil, 0, cmp.Or(err, ctx.Err())
			}
		}
		if !s.has(words) {
			continue
		}
		if total++; shown {
			hits = append(hits, Hit{l.row(), s.description(), s.tools()})
		}
	}
	return hits, total, nil
}

func (c *Console) candidates(q Search) []*listing {
	x := c.registry.catalog.index
	c.sort(x)
	found := make([]*listing, 0, len(c.byName))
	// The lock is let go often, since a decision that waits for it holds up every editor.
	for some := range slices.Chunk(c.byName, 1000) {
		x.mu.RLock()
		for _, s := range some {
			l := s.listings[s.current()]
			if l.active() != q.Withdrawn && (q.Publisher == "" || q.Publisher == l.signer.Publisher) && (l.curated && !q.Owned || !l.curated && !q.Curated) {
				found = append(found, l)
			}
		}
		x.mu.RUnlock()
	}
	if q.Recent {
		slices.SortFunc(found, func(a, b *listing) int {
			if a.changedAt != b.changedAt {
				return cmp.Compare(b.changedAt, a.changedAt)
			}
			return cmp.Compare(a.ref.Name.Lower(), b.ref.Name.Lower())
		})
	}
	return found
}

// sort merges the servers that are new since the last search into byName.
func (c *Console) sort(x *releaseIndex) {
	var added []sortedServer
	x.mu.RLock()
	for _, s := range x.servers[len(c.byName):] {
		added = append(added, sortedServer{s.listings[0].ref.Name.Lower(), s})
	}
	x.mu.RUnlock()
	slices.SortFunc(added, func(a, b sortedServer) int { return cmp.Compare(a.name, b.name) })
	old := len(c.byName) - 1
	c.byName = append(c.byName, added...)
	for place := len(c.byName) - 1; len(added) > 0; place-- {
		if last := added[len(added)-1]; old < 0 || c.byName[old].name < last.name {
			c.byName[place], added = last, added[:len(added)-1]
		} else {
			c.byName[place], old = c.byName[old], old-1
		}
	}
}
