package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/manifest"
)

const maxSearchWords = 8

// A searcher has the state of the console's search.
type searcher struct {
	// lock guards the fields below. It also allows only one search at a time, since each may read every summary.
	lock chan struct{}
	// byName has the numbers of the servers, sorted by name.
	byName []int32
	// These buffers are reused, because allocating them for each search would make the heap much larger.
	current, found []*listing
	order          [][2]int64
}

// Search returns a page of servers, and how many there are in all. It finds no unapproved text.
func (c *Catalog) Search(ctx context.Context, q model.Search) (hits []model.Hit, total int, err error) {
	words := bytes.Fields([]byte(strings.ToLower(q.Text)))
	if len(words) > maxSearchWords {
		return nil, 0, model.Errorf(model.Invalid, "a search has at most the limit of %d words", maxSearchWords)
	}
	select {
	case c.search.lock <- struct{}{}:
		defer func() { <-c.search.lock }()
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
	if err := c.catchUp(ctx); err != nil {
		return nil, 0, err
	}
	var s summary
	for _, l := range c.search.candidates(c.index, q) {
		shown := total >= q.Skip && len(hits) < model.ConsolePage
		if shown || len(words) > 0 {
			if s, err = c.renderer.summary(s, l); err != nil || ctx.Err() != nil {
				return nil, 0, cmp.Or(err, ctx.Err())
			}
		}
		if !s.has(words) {
			continue
		}
		total++
		if shown {
			hits = append(hits, model.Hit{Release: l.row(), Description: s.description(), Tools: s.tools()})
		}
	}
	return hits, total, nil
}

func (c *searcher) candidates(x *Index, q model.Search) []*listing {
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
		if l.active() != q.Withdrawn && (q.Publisher == "" || q.Publisher == l.signer.Publisher) &&
			(l.curated && !q.Owned || !l.curated && !q.Curated) {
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
func (c *searcher) sort(current []*listing) {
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

// These bound what is kept of each server, and searched.
const (
	maxSummaryBytes     = 300
	maxSummaryToolBytes = 64 << 10
)

// A summary is what the console shows and searches of a release: the number of tools, the length of
// the description, the description, and then all of its text in lower case.
type summary []byte

const summaryHead = 8

func (s summary) tools() int { return int(binary.BigEndian.Uint32(s)) }

func (s summary) textAt() int { return summaryHead + int(binary.BigEndian.Uint32(s[4:])) }

func (s summary) description() string { return string(s[summaryHead:s.textAt()]) }

func (s summary) has(words [][]byte) bool {
	for _, word := range words {
		if !bytes.Contains(s[s.textAt():], word) {
			return false
		}
	}
	return true
}

type described struct {
	Name        looseText `json:"name"`
	Description looseText `json:"description"`
}

// looseText is empty for what is not a string, which only makes the server harder to find.
type looseText string

func (t *looseText) UnmarshalJSON(data []byte) error {
	text, _ := jsontext.AppendUnquote(nil, data)
	if jsontext.Value(data).Kind() == '"' {
		*t = looseText(text)
	}
	return nil
}

func summarize(name manifest.Name, document []byte, tools []described) summary {
	cut := func(s string, n int) string { return strings.ToValidUTF8(s[:min(len(s), n)], "") }
	var about described
	_ = json.Unmarshal(document, &about)
	var names, descriptions []string
	for _, tool := range tools {
		names = append(names, string(tool.Name))
		descriptions = append(descriptions, cut(string(tool.Description), maxSummaryBytes))
	}
	description := cut(string(about.Description), maxSummaryBytes)
	toolText := cut(strings.Join(append(names, descriptions...), "\n"), maxSummaryToolBytes)
	text := string(name) + "\n" + description + "\n" + toolText
	s := binary.BigEndian.AppendUint32(make(summary, 0, summaryHead+len(description)+len(text)), uint32(len(tools)))
	s = binary.BigEndian.AppendUint32(s, uint32(len(description)))
	return append(append(s, description...), strings.ToLower(text)...)
}

// summary returns the summary of a server's current release, and may overwrite buffer.
func (c *renderer) summary(buffer []byte, l *listing) (summary, error) {
	if r := l.rendered.Load(); r != nil {
		if s, err := c.summaries.Append(buffer[:0], r.summary); err == nil {
			return s, nil
		}
	}
	_, s, err := c.render(l, c.blobs.Get)
	if errors.Is(err, oci.ErrCorrupt) {
		// One damaged blob must not take the catalog away. Its own page says what is wrong.
		return summarize(l.ref.Name, nil, nil), nil
	}
	return s, err
}
