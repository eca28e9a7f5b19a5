package postgres

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/pgserver"
)

// The tests of the whole registry freeze real replicas. This one shows which transactions are left alone.
func TestOnlyAFrozenTransactionIsEnded(t *testing.T) {
	if testing.Short() {
		t.Skip("starts Postgres")
	}
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, err := pgserver.Start(ctx, pgserver.Options{Dir: t.TempDir()})
	check(err)
	defer func() { check(server.Stop()) }()
	db, err := Open(ctx, server.URL(), func(context.Context, *sql.DB) error { return nil })
	check(err)
	defer db.Close()

	// This is what a leased transaction looks like once its keeper has fallen silent.
	frozen, err := db.Begin(ctx)
	check(err)
	_, err = frozen.Exec(ctx, `SELECT pg_advisory_xact_lock_shared($1, pg_backend_pid()), pg_advisory_xact_lock(1)`,
		leasedLock)
	check(err)
	operators, err := db.Begin(ctx)
	check(err)

	waiter := make(chan error, 1)
	slow := Leased(ctx, db, func(pgx.Tx) error {
		go func() {
			waiter <- Leased(ctx, db, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(1)`)
				return err
			})
		}()
		err := <-waiter
		time.Sleep(2 * heartbeat)
		return err
	})
	if slow != nil {
		t.Errorf("a slow transaction, or the one that waited, got %v", slow)
	}
	if err := operators.Commit(ctx); err != nil {
		t.Errorf("a transaction without a lease got %v", err)
	}
	if frozen.Commit(ctx) == nil {
		t.Error("the frozen transaction was committed")
	}
}
