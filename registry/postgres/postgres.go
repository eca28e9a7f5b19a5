// Package postgres connects the registry and the gateway to their database.
//
// [Open] returns a pool, [Leased] runs a transaction whose locks a frozen process loses, and a [Watchdog] ends the wait
// for a database that hangs. All work through a pooler that lends a connection for one transaction at a time, as
// PgBouncer does. Callers must therefore keep no state in a session: no session lock, LISTEN, or SET without LOCAL.
// The Go names here are not supported API.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	connectTimeout = 10 * time.Second
	// pingTimeout is how long a pooled connection may be silent before another is tried, for example after a failover.
	pingTimeout = 3 * time.Second
)

var (
	// ErrURL does not repeat the URL, because the password in a malformed one cannot be hidden.
	ErrURL = errors.New("database-url is malformed; want postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	// ErrUnreachable is wrapped by the error of an [Open] that got no answer.
	ErrUnreachable = errors.New("cannot reach the database")
	// ErrNotDurable means that the database acknowledges a commit before it is on disk.
	ErrNotDurable = errors.New("the database has synchronous_commit off, so a crash could undo an acknowledged " +
		"revocation, or make a used confirmation valid again; turn it on")
)

// Open checks a database, brings its schema up to date with migrate, and returns a pool of connections to it.
func Open(ctx context.Context, url string, migrate func(context.Context, *sql.DB) error) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, ErrURL
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	// Without a ping, a connection from before a restart of Postgres would fail its first request.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	config.PingTimeout = cmp.Or(config.PingTimeout, pingTimeout)

	durable, pooled, err := inspect(ctx, config.ConnConfig)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if !durable {
		return nil, ErrNotDurable
	}
	if pooled {
		// A prepared statement would stay on a connection that the pooler then lends to someone else.
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	db := stdlib.OpenDB(*config.ConnConfig)
	defer db.Close()
	if err := migrate(ctx, db); err != nil {
		return nil, err
	}
	return pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
}

func inspect(ctx context.Context, config *pgx.ConnConfig) (durable, pooled bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, false, err
	}
	defer conn.Close(ctx)
	var pid int64
	err = conn.QueryRow(ctx, `SELECT current_setting('synchronous_commit') <> 'off', pg_backend_pid()`,
		pgx.QueryExecModeSimpleProtocol).Scan(&durable, &pid)
	// A pooler has not chosen a server process when a client connects, so it announces a number of its own.
	return durable, pid != int64(conn.PgConn().PID()), err
}
