package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/verify/await"
)

const (
	// lease is how long a transaction outlasts the last sign of life from its process.
	lease = 4 * time.Second
	// heartbeat is the time between two signs of life. A transaction that is shorter needs none.
	heartbeat     = 500 * time.Millisecond
	commitTimeout = 30 * time.Second

	// These are the first keys of two advisory locks. The second key is the id of the transaction's server process.
	// The transaction itself holds leasedLock, and its keeper holds aliveLock.
	leasedLock = 0x61737301
	aliveLock  = 0x61737302
)

// Leased runs f in a transaction, and commits it unless f fails. If this process freezes or is cut off, the next leased
// transaction that has to wait ends this one, so its locks stop nobody for much longer than the lease. A process that
// is only slow, for example because it waits for a KMS, keeps its transaction.
//
// The commit goes on if ctx ends, so that a caller who disconnects does not leave the outcome unknown.
// Only a [Watchdog] ends it early.
func Leased(ctx context.Context, db *pgxpool.Pool, f func(pgx.Tx) error) error {
	tx, err := db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	var pid int32
	const mark = `SELECT pg_backend_pid() FROM pg_advisory_xact_lock_shared($1, pg_backend_pid())`
	if err := tx.QueryRow(ctx, mark, leasedLock).Scan(&pid); err != nil {
		return err
	}
	keeping, stop := context.WithCancel(context.WithoutCancel(ctx))
	var keeper sync.WaitGroup
	defer keeper.Wait()
	defer stop()
	keeper.Go(func() {
		for await.Sleep(keeping, heartbeat) {
			// A keeper that fails is started again. At worst the transaction is ended, and then reports that itself.
			_ = keep(keeping, db.Config().ConnConfig, pid)
		}
	})

	if err := f(tx); err != nil {
		return err
	}
	committing, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), errSilent) {
			cancel()
		}
	})()
	return tx.Commit(committing)
}

// endFrozen ends each leased transaction in this database that is older than the lease and has no keeper.
const endFrozen = `
	WITH held AS (
		SELECT pid, classid::bigint, objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2
	), frozen AS MATERIALIZED (
		SELECT pid FROM held JOIN pg_stat_activity USING (pid)
		WHERE classid = $1 AND datname = current_database() AND usename = current_user
			AND xact_start < clock_timestamp() - $3::interval
			AND pid NOT IN (SELECT objid FROM held WHERE classid = $2)
	)
	SELECT pg_terminate_backend(pid) FROM frozen`

// keep shows that the owner of a transaction is alive, and ends the transactions whose owners are not, until ctx ends.
// It has a connection of its own, because the transaction's is busy and the pool may be empty. When it falls silent,
// Postgres closes that connection, which frees aliveLock.
func keep(ctx context.Context, config *pgx.ConnConfig, pid int32) error {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() {
		// A pooler can use its connection to Postgres again only if the transaction has ended.
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeat)
		defer cancel()
		_, _ = conn.Exec(closing, `ROLLBACK`)
		_ = conn.Close(closing)
	}()
	// Each statement is one message, so that Postgres counts this connection as idle wherever the process freezes.
	_, err = conn.Exec(ctx, fmt.Sprintf(`BEGIN; SET LOCAL idle_in_transaction_session_timeout = %d;
		SELECT pg_advisory_xact_lock_shared(%d, %d)`, lease.Milliseconds(), aliveLock, pid))
	for err == nil {
		_, err = conn.Exec(ctx, `SELECT pg_stat_clear_snapshot();`+endFrozen, pgx.QueryExecModeSimpleProtocol,
			leasedLock, aliveLock, lease)
		if !await.Sleep(ctx, heartbeat) {
			break
		}
	}
	return err
}
