package registry

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/spool"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

const (
	// maxToolNameBytes is twice the specification's limit. The scanner reports longer names.
	maxToolNameBytes = 256
	maxToolMatches   = 200
	serversPerTool   = 5
	// maxRecentBytes bounds the names that wait in memory to be written to the spool.
	maxRecentBytes = 8 << 20
	// maxSpans is how many parts a bucket may have in the spool before they are joined. A review reads each part.
	maxSpans = 8
)

// toolNames has each name in the table tool_names, to find the names that resemble a new tool's.
// There are several times more tools than servers, so the names are kept in a spool file.
type toolNames struct {
	file spool.File
	// mu guards the fields below.
	mu sync.Mutex
	// spooled has the parts of each bucket that are in the file, and recent has the rest.
	spooled     [len(lookalike.Buckets{})][]spool.Span
	recent      lookalike.Buckets
	recentBytes int
	// entry is the last ledger entry whose tools are loaded. Approvals commit in the order of their entries.
	entry int64
}

func namesOfTools(m *manifest.Manifest) (names []string) {
	for _, d := range m.Contents().Definitions {
		if d.Kind == manifest.KindTool && len(d.Name) <= maxToolNameBytes && !strings.ContainsRune(d.Name, 0) {
			names = append(names, d.Name)
		}
	}
	return slices.Compact(names)
}

func indexTools(batch *pgx.Batch, approvalEntry int64, m *manifest.Manifest) {
	batch.Queue(
		`INSERT INTO tool_names (approval_entry, tool) SELECT $1, unnest($2::text[])`, approvalEntry, namesOfTools(m))
}

// load adds the names that were approved since the last call.
func (t *toolNames) load(ctx context.Context, v *journal.View) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var tool string
	rows, _ := v.Query(ctx,
		`SELECT DISTINCT tool FROM tool_names WHERE approval_entry > $1`, pgx.QueryExecModeExec, t.entry)
	_, err := pgx.ForEachRow(rows, []any{&tool}, func() error {
		if t.recentBytes += t.recent.Add(tool); t.recentBytes >= maxRecentBytes {
			t.spool()
		}
		return nil
	})
	if err == nil {
		t.entry = max(t.entry, v.Status.Size-1)
		t.join()
	}
	return err
}

// join rewrites each bucket that has many parts as one. If that fails, the parts stay. The caller must hold mu.
func (t *toolNames) join() {
	var list []byte
	for i, spans := range &t.spooled {
		if len(spans) <= maxSpans {
			continue
		}
		list = list[:0]
		for _, span := range spans {
			var err error
			if list, err = t.file.Append(list, span); err != nil {
				return
			}
		}
		joined, err := t.file.Put(list)
		if err != nil {
			return
		}
		t.spooled[i] = []spool.Span{joined}
	}
}

// spool moves the recent names to the file. What cannot be written stays in memory. The caller must hold mu.
func (t *toolNames) spool() {
	t.recentBytes = 0
	for i, list := range t.recent {
		if len(list) == 0 {
			continue
		}
		span, err := t.file.Put(list)
		if err != nil {
			return
		}
		t.spooled[i], t.recent[i] = append(t.spooled[i], span), nil
	}
}

// similarTo returns all the known names that any of the tools resembles.
func (t *toolNames) similarTo(tools []string) (_ *lookalike.Words, err error) {
	filter := lookalike.NewFilter(tools)
	var list []byte
	for _, i := range filter.Buckets() {
		t.mu.Lock()
		spans, recent := t.spooled[i], t.recent[i]
		t.mu.Unlock()
		for _, span := range spans {
			if list, err = t.file.Append(list[:0], span); err != nil {
				return nil, err
			}
			filter.AddSimilar(list)
		}
		filter.AddSimilar(recent)
	}
	return &filter.Words, nil
}

// matches returns the candidate's tools whose names resemble those in other publishers' approved releases.
func (t *toolNames) matches(ctx context.Context, v *journal.View, c review.Candidate) ([]model.ToolMatch, error) {
	if err := t.load(ctx, v); err != nil {
		return nil, err
	}
	name, tools := c.Manifest.Ref().Name, namesOfTools(c.Manifest)
	known, err := t.similarTo(tools)
	if err != nil {
		return nil, err
	}
	var matches []model.ToolMatch
	var others []string
	for _, tool := range tools {
		for _, match := range known.Check(tool) {
			matches, others = append(matches, model.ToolMatch{Tool: tool, Match: match}), append(others, match.Name)
		}
	}
	// A curator's servers come from many authors, so there another namespace counts as another publisher.
	// The inner limit keeps a tool that thousands of servers have from costing more than a rare one.
	rows, _ := v.Query(ctx, `
		SELECT array(
			SELECT DISTINCT name FROM (
				SELECT name FROM tool_names t JOIN releases USING (approval_entry)
				WHERE t.tool = other.tool AND state = $2 AND name <> $3
					AND (publisher <> $4 OR $5 AND split_part(lower(name), '/', 1) <> $6)
				LIMIT $7) AS found
			ORDER BY name)
		FROM unnest($1::text[]) WITH ORDINALITY AS other (tool, place) ORDER BY place`,
		others, ledger.Approved, name, c.Submission.Publisher, c.Submission.Curated, name.Namespace(), serversPerTool)
	servers, err := pgx.CollectRows(rows, pgx.RowTo[[]manifest.Name])
	if err != nil {
		return nil, err
	}
	for i := range matches {
		matches[i].Servers = servers[i]
	}
	matches = slices.DeleteFunc(matches, func(m model.ToolMatch) bool { return len(m.Servers) == 0 })
	slices.SortStableFunc(matches, func(a, b model.ToolMatch) int { return cmp.Compare(a.Level, b.Level) })
	return matches[:min(len(matches), maxToolMatches)], nil
}
