package registry

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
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
	sketchRunBytes   = 256 << 10
)

// toolNames follows the table of that name. Approvals commit in the order of their entries.
type toolNames struct {
	mu sync.Mutex
	// file has the sketches of the names, which outnumber the servers several times, in runs.
	// The last run stays in memory until it is full, and longer if the disk is.
	file  spool.File
	runs  []spool.Span
	last  lookalike.EncodedWords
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

func indexTools(ctx context.Context, tx pgx.Tx, row *model.Release, m *manifest.Manifest) error {
	_, err := tx.Exec(ctx, `INSERT INTO tool_names (approval_entry, tool) SELECT $1, unnest($2::text[])`, row.ApprovalEntry, namesOfTools(m))
	return err
}

func (t *toolNames) catchUp(ctx context.Context, v *journal.View) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var tool string
	rows, _ := v.Query(ctx, `SELECT DISTINCT tool FROM tool_names WHERE approval_entry > $1`, pgx.QueryExecModeExec, t.entry)
	_, err := pgx.ForEachRow(rows, []any{&tool}, func() error {
		if t.last = t.last.Append(tool); len(t.last) >= sketchRunBytes {
			if run, err := t.file.Put(t.last); err == nil {
				t.runs, t.last = append(t.runs, run), nil
			}
		}
		return nil
	})
	if err == nil {
		t.entry = max(t.entry, v.Status.Size-1)
	}
	return err
}

// near returns all the known names that any of the tools resembles.
func (t *toolNames) near(tools []string) (*lookalike.Words, error) {
	t.mu.Lock()
	runs, last := t.runs, t.last
	t.mu.Unlock()
	sieve := lookalike.NewFilter(tools)
	var run []byte
	for _, span := range runs {
		var err error
		if run, err = t.file.Append(run[:0], span); err != nil {
			return nil, err
		}
		sieve.AddSimilar(run)
	}
	sieve.AddSimilar(last)
	return &sieve.Words, nil
}

func (r *Registry) toolMatches(ctx context.Context, v *journal.View, c candidate) (matches []model.ToolMatch, err error) {
	if err := r.tools.catchUp(ctx, v); err != nil {
		return nil, err
	}
	name, tools := c.manifest.Ref().Name, namesOfTools(c.manifest)
	known, err := r.tools.near(tools)
	if err != nil {
		return nil, err
	}
	for _, tool := range tools {
		for _, match := range known.Check(tool) {
			// A curator's servers come from many makers, so there another namespace counts as another publisher.
			rows, _ := v.Query(ctx, `
				SELECT DISTINCT name FROM tool_names JOIN releases USING (approval_entry)
				WHERE tool = $1 AND state = $2 AND name <> $3 AND (publisher <> $4 OR $5 AND split_part(lower(name), '/', 1) <> $6)
				ORDER BY name LIMIT $7`, match.Name, ledger.Approved, name, c.submission.Publisher, c.submission.Curated, name.Namespace(), serversPerTool)
			servers, err := pgx.CollectRows(rows, pgx.RowTo[manifest.Name])
			if err != nil {
				return nil, err
			}
			if len(servers) > 0 {
				matches = append(matches, model.ToolMatch{tool, match, servers})
			}
		}
	}
	slices.SortStableFunc(matches, func(a, b model.ToolMatch) int { return strings.Compare(string(a.Level), string(b.Level)) })
	return matches[:min(len(matches), maxToolMatches)], nil
}
