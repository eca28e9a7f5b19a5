package registry

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/assay-mcp/assay/registry/model"
)

// A Console is what a web console needs beside a registry's decisions: search, history and sessions.
// As with a [Registry], the caller checks roles.
type Console struct {
	registry *Registry

	// searching is held by one search at a time, since each may read every summary and anyone can ask.
	searching chan struct{}
	// byName has the numbers of the catalog's servers, sorted. Only the holder of searching uses it, or what follows.
	byName []int32
	// These are its room to work in. Made anew for each search, they would take the heap far past its usual size.
	current, found []*listing
	order          [][2]int64
}

// NewConsole returns a registry's console.
func NewConsole(r *Registry) *Console {
	return &Console{registry: r, searching: make(chan struct{}, 1)}
}

// Search returns a page of servers, and how many there are in all. It finds no unapproved text.
func (c *Console) Search(ctx context.Context, q model.Search) (hits []model.Hit, total int, err error) {
	words := bytes.Fields([]byte(strings.ToLower(q.Text)))
	if len(words) > maxSearchWords {
		return nil, 0, model.Errorf(model.Invalid, "a search has at most the limit of %d words", maxSearchWords)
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
		shown := total >= q.Skip && len(hits) < model.ConsolePage
		if shown || len(words) > 0 {
			if s, err = catalog.summary(s, l); err != nil || ctx.Err() != nil {
				return nil, 0, cmp.Or(err, ctx.Err())
			}
		}
		if !s.has(words) {
			continue
		}
		if total++; shown {
			hits = append(hits, model.Hit{l.row(), s.description(), s.tools()})
		}
	}
	return hits, total, nil
}

func (c *Console) candidates(q model.Search) []*listing {
	x := c.registry.catalog.index
	x.mu.RLock()
	current := append(c.current[:0], x.current...)
	x.mu.RUnlock()
	if len(current) > len(c.byName) {
		c.sort(current)
	}
	found := slices.Grow(c.found[:0], len(current))
	c.current, c.found = current, found
	for _, number := range c.byName {
		l := current[number]
		if l.active() != q.Withdrawn && (q.Publisher == "" || q.Publisher == l.signer.Publisher) && (l.curated && !q.Owned || !l.curated && !q.Curated) {
			found = append(found, l)
		}
	}
	if q.Recent {
		// Sorting pairs of numbers reads each listing once. The place keeps equal times in the order of names.
		order := slices.Grow(c.order[:0], len(found))[:len(found)]
		c.order = order
		for i, l := range found {
			order[i] = [2]int64{-l.changedAt, int64(i)}
		}
		slices.SortFunc(order, func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) })
		for i, pair := range order {
			current[i] = found[pair[1]]
		}
		return current[:len(found)]
	}
	return found
}

// sort merges the servers that are new since the last search into byName.
func (c *Console) sort(current []*listing) {
	type named struct {
		name   string
		number int32
	}
	var added []named
	for number := len(c.byName); number < len(current); number++ {
		added = append(added, named{current[number].ref.Name.Lower(), int32(number)})
	}
	slices.SortFunc(added, func(a, b named) int { return cmp.Compare(a.name, b.name) })
	merged, old := make([]int32, 0, len(current)), c.byName
	for _, s := range added {
		before := sort.Search(len(old), func(i int) bool { return current[old[i]].ref.Name.Lower() > s.name })
		merged, old = append(append(merged, old[:before]...), s.number), old[before:]
	}
	c.byName = append(merged, old...)
}

const maxSearchWords = 8
