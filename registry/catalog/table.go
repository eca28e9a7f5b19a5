package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// The table catalog_search follows the ledger, outside the transactions that decide. A withdrawal therefore never waits
// for a blob, and a replica that starts writes every row that is missing or old, for example after an upgrade.

const rowsPerBatch = 500

// A tableRow is a server's current release, as of the last ledger entry about that server.
type tableRow struct {
	*listing
	lastEntry int64
}

// updateTable brings the table up to the index. It waits for another update until giveUp, which may be nil, fires.
func (c *Catalog) updateTable(ctx context.Context, giveUp <-chan time.Time) error {
	select {
	case c.updatingTable <- struct{}{}:
		defer func() { <-c.updatingTable }()
	case <-giveUp:
		return model.Errorf(model.Unavailable,
			"the search index is being built, and has %d changes to go; try again soon", c.index.countUnwritten())
	case <-ctx.Done():
		return ctx.Err()
	}
	written, err := c.index.writeTable(ctx, c.options.DB, c.options.Blobs)
	if err != nil || written < rowsPerBatch {
		return err
	}
	// Without statistics, Postgres may read the whole table for a search.
	_, err = c.options.DB.Exec(ctx, `VACUUM (ANALYZE, SKIP_LOCKED) catalog_search`)
	return err
}

// RebuildTable replaces the search's table with the rows that a whole ledger leads to. A replica that is running would
// not write them, because it has done so before.
func RebuildTable(ctx context.Context, tx pgx.Tx, blobs *oci.Store, entries []ledger.Entry) error {
	x := NewIndex()
	for _, e := range entries {
		if e.Release != nil {
			x.Apply(e)
		}
	}
	if _, err := tx.Exec(ctx, `DELETE FROM catalog_search`); err != nil {
		return err
	}
	if _, err := x.writeTable(ctx, tx, blobs); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `ANALYZE catalog_search`)
	return err
}

// A database is a pool of connections, or one transaction.
type database interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

// writeTable empties [Index.unwritten], and returns how many rows it had to write.
func (x *Index) writeTable(ctx context.Context, db database, blobs *oci.Store) (written int, _ error) {
	for rows := x.nextRows(); len(rows) > 0; rows = x.nextRows() {
		n, err := writeRows(ctx, db, blobs, rows)
		if err != nil {
			return written, err
		}
		x.dropRows(len(rows))
		written += n
	}
	return written, nil
}

// writeRows writes those of the rows that no replica has written yet, and returns their number.
func writeRows(ctx context.Context, db database, blobs *oci.Store, rows []tableRow) (int, error) {
	var names []string
	var entries []int64
	for _, row := range rows {
		names, entries = append(names, row.ref.Name.Lower()), append(entries, row.lastEntry)
	}
	found, _ := db.Query(ctx, `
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
		values, err := rows[i].values(blobs)
		if err != nil {
			return 0, err
		}
		batch.Queue(`
			INSERT INTO catalog_search AS s VALUES ($1, $2, $3, $4, $5, $6, $7::text::tsvector)
			ON CONFLICT (name) DO UPDATE
			SET (entry, publisher, curated, withdrawn, changed_at, words) = ($2, $3, $4, $5, $6, excluded.words)
			WHERE s.entry <= $2`, values...)
	}
	return len(outdated), db.SendBatch(ctx, batch).Close()
}

// values returns the row's columns, in the table's order.
func (row tableRow) values(blobs *oci.Store) ([]any, error) {
	var o outline
	data, err := blobs.Get(row.digest)
	if err == nil {
		err = json.Unmarshal(data, &o)
	}
	if errors.Is(err, oci.ErrCorrupt) {
		// The server is found by its name alone. The row looks old, so a start or an audit reads the blob again.
		row.lastEntry--
	} else if err != nil {
		return nil, err
	}
	return []any{
		row.ref.Name.Lower(), row.lastEntry, row.signer.Publisher, row.curated, !row.active(), row.changedAt,
		textVector(string(row.ref.Name), o.searchedTexts()),
	}, nil
}

func (x *Index) countUnwritten() int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return len(x.unwritten)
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
