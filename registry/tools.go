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
	chunkBytes       = 256 << 10
)

// toolNames has each name in the table tool_names, to find the names that resemble a new tool's.
// There are several times more tools than servers, so the names are kept in a spool file, in chunks.
type toolNames struct {
	file spool.File
	// mu guards the fields below.
	mu     sync.Mutex
	chunks []spool.Span
	// last is the chunk that is still in memory, until it is full and can be written.
	last lookalike.EncodedWords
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

func indexTools(ctx context.Context, tx pgx.Tx, approvalEntry int64, m *manifest.Manifest) error {
	_, err := tx.Exec(ctx,
		`INSERT INTO tool_names (approval_entry, tool) SELECT $1, unnest($2::text[])`, approvalEntry, namesOfTools(m))
	return err
}

// load adds the names that were approved since the last call.
func (t *toolNames) load(ctx context.Context, v *journal.View) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var tool string
	rows, _ := v.Query(ctx,
		`SELECT DISTINCT tool FROM tool_names WHERE approval_entry > $1`, pgx.QueryExecModeExec, t.entry)
	_, err := pgx.ForEachRow(rows, []any{&tool}, func() error {
		t.last = t.last.Append(tool)
		if len(t.last) >= chunkBytes {
			if span, err := t.file.Put(t.last); err == nil {
				t.chunks, t.last = append(t.chunks, span), nil
			}
		}
		return nil
	})
	if err == nil {
		t.entry = max(t.entry, v.Status.Size-1)
	}
	return err
}

// similarTo returns all the known names that any of the tools resembles.
func (t *toolNames) similarTo(tools []string) (_ *lookalike.Words, err error) {
	t.mu.Lock()
	chunks, last := t.chunks, t.last
	t.mu.Unlock()
	filter := lookalike.NewFilter(tools)
	var chunk []byte
	for _, span := range chunks {
		if chunk, err = t.file.Append(chunk[:0], span); err != nil {
			return nil, err
		}
		filter.AddSimilar(chunk)
	}
	filter.AddSimilar(last)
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
	for _, tool := range tools {
		for _, match := range known.Check(tool) {
			// A curator's servers come from many authors, so there another namespace counts as another publisher.
			rows, _ := v.Query(ctx, `
				SELECT DISTINCT name FROM tool_names JOIN releases USING (approval_entry)
				WHERE tool = $1 AND state = $2 AND name <> $3
					AND (publisher <> $4 OR $5 AND split_part(lower(name), '/', 1) <> $6)
				ORDER BY name LIMIT $7`, match.Name, ledger.Approved, name,
				c.Submission.Publisher, c.Submission.Curated, name.Namespace(), serversPerTool)
			servers, err := pgx.CollectRows(rows, pgx.RowTo[manifest.Name])
			if err != nil {
				return nil, err
			}
			if len(servers) > 0 {
				matches = append(matches, model.ToolMatch{Tool: tool, Match: match, Servers: servers})
			}
		}
	}
	slices.SortStableFunc(matches, func(a, b model.ToolMatch) int { return cmp.Compare(a.Level, b.Level) })
	return matches[:min(len(matches), maxToolMatches)], nil
}
