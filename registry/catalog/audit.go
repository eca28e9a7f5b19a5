package catalog

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Audit reports each difference between the search's table and the ledger. A search checks its hits against the
// ledger, so such a difference can only hide a server. Audit first writes the rows that are due.
func (c *Catalog) Audit(ctx context.Context, report func(format string, args ...any)) error {
	if _, err := c.options.CatchUp(ctx); err != nil {
		return err
	}
	// The rows are taken before the table is written, so that the table is at least as new as they are.
	rows := c.index.allRows()
	if err := c.updateTable(ctx, nil); err != nil {
		return err
	}
	var differing []tableRow
	for batch := range slices.Chunk(rows, rowsPerBatch) {
		found, err := c.differingRows(ctx, batch)
		if err != nil {
			return err
		}
		differing = append(differing, found...)
	}
	var stored int
	if err := c.options.DB.QueryRow(ctx, `SELECT count(*) FROM catalog_search`).Scan(&stored); err != nil {
		return err
	}
	// The table is outside any snapshot. What has been decided meanwhile explains a newer row, or one more.
	if _, err := c.options.CatchUp(ctx); err != nil {
		return err
	}
	c.index.mu.RLock()
	defer c.index.mu.RUnlock()
	for _, row := range differing {
		if c.index.byName[row.ref.Name.Lower()].lastEntry == row.lastEntry {
			report("the search's row for %s is not what the ledger leads to", row.ref.Name)
		}
	}
	if servers := len(c.index.servers); stored > servers {
		report("the search has %d rows, and the ledger leads to %d", stored, servers)
	}
	return nil
}

// differingRows returns those of the rows that the table does not have exactly. A row that was written while its blob
// was damaged is no fault of the table, so it is written again instead.
func (c *Catalog) differingRows(ctx context.Context, rows []tableRow) (differing []tableRow, _ error) {
	var incomplete []tableRow
	batch := &pgx.Batch{}
	for _, row := range rows {
		values, err := row.values(c.options.Blobs)
		if err != nil {
			return nil, err
		}
		batch.Queue(`
			SELECT entry,
				(entry, publisher, curated, withdrawn, changed_at, words) = ($2, $3, $4, $5, $6, $7::text::tsvector)
			FROM catalog_search WHERE name = $1`, values...,
		).QueryRow(func(answer pgx.Row) error {
			var entry int64
			var same bool
			if err := answer.Scan(&entry, &same); err != nil && !errors.Is(err, pgx.ErrNoRows) {
				return err
			}
			if entry == row.lastEntry-1 {
				incomplete = append(incomplete, row)
			} else if !same {
				differing = append(differing, row)
			}
			return nil
		})
	}
	if err := c.options.DB.SendBatch(ctx, batch).Close(); err != nil || len(incomplete) == 0 {
		return differing, err
	}
	_, err := writeRows(ctx, c.options.DB, c.options.Blobs, incomplete)
	return differing, err
}

func (x *Index) allRows() (rows []tableRow) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for number, s := range x.servers {
		rows = append(rows, tableRow{x.current[number], s.lastEntry})
	}
	return rows
}
