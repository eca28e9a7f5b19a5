package gateway

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/destination"
)

// This file makes the database a [destination.Store], so that a result on one instance counts on all of them.

// AddRecord also removes the principal's records that are past the limits.
func (d *database) AddRecord(ctx context.Context, subject string, r *destination.Record) error {
	d.prune(ctx)
	const insert = `WITH newer AS (
			SELECT id, count(*) OVER newest AS records, sum(size) OVER newest AS hashes
			FROM gateway_destinations WHERE principal = $1 WINDOW newest AS (ORDER BY id DESC)
		), removed AS (
			DELETE FROM gateway_destinations
			WHERE id IN (SELECT id FROM newer WHERE records >= $8 OR hashes + $7::integer > $9)
		)
		INSERT INTO gateway_destinations (principal, server, tool, by_org, fields, in_text, size)
		VALUES ($1, $2, $3, $4, $5, $6, $7::integer) RETURNING id`
	_, err := d.query(ctx, insert, manifest.Sum([]byte(subject)).Hex(), string(r.Server), r.Tool, r.ByOrg,
		r.Fields, r.InText, r.Size(), destination.MaxRecords, destination.MaxHashes)
	return err
}

// FindRecords returns each record with only the hashes that were asked for.
func (d *database) FindRecords(
	ctx context.Context, subject string, hashes []destination.Hash,
) ([]*destination.Record, error) {
	bounded, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// An error of the query is also returned when its rows are collected.
	rows, _ := d.db.Query(bounded, `SELECT server, tool, by_org,
			ARRAY(SELECT unnest(fields) INTERSECT SELECT unnest($2::bigint[]) ORDER BY 1),
			ARRAY(SELECT unnest(in_text) INTERSECT SELECT unnest($2::bigint[]) ORDER BY 1)
		FROM gateway_destinations
		WHERE principal = $1 AND seen_at >= now() - $3::interval
			AND EXISTS (SELECT FROM unnest(fields || in_text) AS held WHERE held IN (SELECT unnest($2::bigint[])))
		ORDER BY id`, manifest.Sum([]byte(subject)).Hex(), hashes, destination.Lifetime)
	records, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*destination.Record, error) {
		r := new(destination.Record)
		return r, row.Scan(&r.Server, &r.Tool, &r.ByOrg, &r.Fields, &r.InText)
	})
	if err == nil {
		return records, nil
	}
	if ctx.Err() == nil {
		d.notice(fmt.Sprintf("a call is refused, since the database failed: %v", err))
	}
	return nil, ErrDatabase
}
