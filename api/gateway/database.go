package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/assay-mcp/assay/migrations"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/policy"
)

const (
	queryWait, pruneGap = 5 * time.Second, time.Minute
	// A spent state is kept for clockSkew after it has expired, and one that is older than half of that counts as spent.
	clockSkew    = time.Hour
	maxSpentRows = 1_000_000
)

// ErrDatabase is wrapped by the error of a [New] that could not reach Postgres.
var ErrDatabase = errors.New("the gateway's database cannot be reached")

// A database is what several instances share.
type database struct {
	db     *pgxpool.Pool
	notice func(string)
	// pruned is when the spent states were last counted, and full says whether there were too many.
	pruned atomic.Int64
	full   atomic.Bool
}

// openDatabase also returns the key under which all instances seal.
func openDatabase(ctx context.Context, url string, notice func(string)) (_ *database, key []byte, err error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The library's message repeats the URL, password and all.
		return nil, nil, errors.New("database-url is malformed; want postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, queryWait)
	// A connection from before a restart of Postgres would fail its first query.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	d := &database{notice: notice}
	if d.db, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return nil, nil, err
	}
	var durability string
	if err = d.db.QueryRow(ctx, `SHOW synchronous_commit`).Scan(&durability); err != nil {
		err = fmt.Errorf("%w: %w", ErrDatabase, err)
	} else if durability == "off" {
		err = errors.New("the database has synchronous_commit off, so a crash could make a spent confirmation good again; turn it on")
	} else {
		db := stdlib.OpenDB(*config.ConnConfig)
		defer db.Close()
		err = migrations.UpGateway(ctx, db)
	}
	if err == nil {
		// The update changes nothing, and makes the row that was there come back.
		err = d.db.QueryRow(ctx, `INSERT INTO gateway_key (key) VALUES ($1) ON CONFLICT (one) DO UPDATE SET one = true RETURNING key`, []byte(rand.Text()+rand.Text())).Scan(&key)
	}
	if err != nil {
		d.close()
		return nil, nil, err
	}
	return d, key, nil
}

func (d *database) close() { d.db.Close() }

func (d *database) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryWait)
	defer cancel()
	return d.db.Ping(ctx)
}

// query runs a statement that returns one number. The operator gets a failure's cause, and the client does not.
func (d *database) query(ctx context.Context, statement string, args ...any) (n int64, err error) {
	bounded, cancel := context.WithTimeout(ctx, queryWait)
	defer cancel()
	if err = d.db.QueryRow(bounded, statement, args...).Scan(&n); err == nil {
		return n, nil
	}
	if ctx.Err() == nil {
		d.notice(fmt.Sprintf("a call is refused, since the database failed: %v", err))
	}
	return 0, ErrDatabase
}

// Spend is a [policy.SpentStore]'s. The primary key decides between instances.
func (d *database) Spend(ctx context.Context, id string, expires time.Time) (first bool, err error) {
	if d.prune(ctx); d.full.Load() {
		return false, errors.New("too many confirmations are remembered")
	}
	n, err := d.query(ctx, `WITH added AS (
			INSERT INTO gateway_spent (id, expires_at) SELECT $1, $2::timestamptz WHERE $2 > now() - $3::interval ON CONFLICT DO NOTHING RETURNING 1
		) SELECT count(*) FROM added`, id, expires, clockSkew/2)
	return n == 1, err
}

func (d *database) prune(ctx context.Context) {
	if last := d.pruned.Load(); time.Since(time.Unix(0, last)) < pruneGap || !d.pruned.CompareAndSwap(last, time.Now().UnixNano()) {
		return
	}
	kept, err := d.query(ctx, `WITH spent AS (DELETE FROM gateway_spent WHERE expires_at < now() - $1::interval),
			seen AS (DELETE FROM gateway_seen WHERE seen_at < now() - $2::interval)
		SELECT count(*) FROM gateway_spent WHERE expires_at >= now() - $1::interval`, clockSkew, riskMemory)
	if err == nil {
		d.full.Store(kept >= maxSpentRows)
	}
}

func (d *database) AddRisk(ctx context.Context, subject string, add policy.Risk) (policy.Risk, error) {
	key := manifest.Sum([]byte(subject)).Hex()
	if add == 0 {
		n, err := d.query(ctx, `SELECT coalesce(bit_or(risk), 0) FROM gateway_seen WHERE principal = $1 AND seen_at >= now() - $2::interval`, key, riskMemory)
		return policy.Risk(n), err
	}
	d.prune(ctx)
	n, err := d.query(ctx, `INSERT INTO gateway_seen AS kept (principal, risk, seen_at) VALUES ($1, $2, now())
		ON CONFLICT (principal) DO UPDATE SET seen_at = now(), risk = $2 | CASE WHEN kept.seen_at >= now() - $3::interval THEN kept.risk ELSE 0 END
		RETURNING risk`, key, int32(add), riskMemory)
	return policy.Risk(n), err
}
