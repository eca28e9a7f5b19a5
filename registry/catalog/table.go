package catalog

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/oci"
)

// The table catalog_search follows the ledger, outside the transactions that decide. A withdrawal therefore never waits
// for a blob, and a replica that starts writes every row that is missing or old, for example after a restore.

const rowsPerBatch = 500

// A tableRow is a server's current release, as of the last ledger entry about that server.
type tableRow struct {
	*listing
	lastEntry int64
}

// updateTable brings the table up to the index.
func (c *Catalog) updateTable(ctx context.Context) error {
	select {
	case c.updatingTable <- struct{}{}:
		defer func() { <-c.updatingTable }()
	case <-ctx.Done():
		return ctx.Err()
	}
	written := 0
	for rows := c.index.nextRows(); len(rows) > 0; rows = c.index.nextRows() {
		n, err := c.writeRows(ctx, rows)
		if err != nil {
			return err
		}
		c.index.dropRows(len(rows))
		written += n
	}
	if written < rowsPerBatch {
		return nil
	}
	// Without statistics, Postgres may read the whole table for a search.
	_, err := c.options.DB.Exec(ctx, `VACUUM (ANALYZE, SKIP_LOCKED) catalog_search`)
	return err
}

// writeRows writes those of the rows that no replica has written yet, and returns their number.
func (c *Catalog) writeRows(ctx context.Context, rows []tableRow) (int, error) {
	var names []string
	var entries []int64
	for _, row := range rows {
		names, entries = append(names, row.ref.Name.Lower()), append(entries, row.lastEntry)
	}
	found, _ := c.options.DB.Query(ctx, `
		SELECT place - 1 FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS wanted (name, entry, place)
		WHERE coalesce((SELECT s.entry FROM catalog_search s WHERE s.name = wanted.name), 0) < wanted.entry
		ORDER BY name COLLATE "C"`, pgx.QueryExecModeExec, names, entries)
	// Every replica writes in the order of names, so that two cannot deadlock.
	outdated, err := pgx.CollectRows(found, pgx.RowTo[int])
	if err != nil || len(outdated) == 0 {
		return 0, err
	}
	batch := &pgx.Batch{}
	for _, i := range outdated {
		row := rows[i]
		var o outline
		data, err := c.options.Blobs.Get(row.digest)
		if err == nil {
			err = json.Unmarshal(data, &o)
		}
		if errors.Is(err, oci.ErrCorrupt) {
			// The server is found by its name alone. The row looks old, so the next start reads the blob again.
			row.lastEntry--
		} else if err != nil {
			return 0, err
		}
		batch.Queue(`
			INSERT INTO catalog_search AS s VALUES ($1, $2, $3, $4, $5, $6, $7::text::tsvector)
			ON CONFLICT (name) DO UPDATE
			SET (entry, publisher, curated, withdrawn, changed_at, words) = ($2, $3, $4, $5, $6, excluded.words)
			WHERE s.entry <= $2`,
			names[i], row.lastEntry, row.signer.Publisher, row.curated, !row.active(), row.changedAt,
			textVector(string(row.ref.Name), o.searchedTexts()))
	}
	return len(outdated), c.options.DB.SendBatch(ctx, batch).Close()
}

// nextRows returns the rows for the first servers in [Index.unwritten].
func (x *Index) nextRows() (rows []tableRow) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, number := range x.unwritten[:min(len(x.unwritten), rowsPerBatch)] {
		rows = append(rows, tableRow{x.current[number], x.servers[number].lastEntry})
	}
	return rows
}

// dropRows removes the servers that [Index.nextRows] has returned. One that has changed since is in the list again.
func (x *Index) dropRows(n int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.unwritten = x.unwritten[n:]; len(x.unwritten) == 0 {
		x.unwritten = nil
	}
}
