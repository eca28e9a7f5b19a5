package reserve

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/verify/await"
)

const (
	// rowBytes is how much of the disk a row of disk_reserve takes: a page holds eight.
	rowBytes    = 1024
	fillTimeout = 10 * time.Second
)

// A Table is a reserve in the table disk_reserve, which all replicas share. Postgres does not say how much space is
// free, so the state is [Roomy] until a write fails.
type Table struct {
	DB *pgxpool.Pool

	state atomic.Int32
	// using is held for reading while the table is empty for a write, and for writing while the table is filled.
	using sync.RWMutex
}

// State returns what the last attempt to fill the table, or a later write, has found.
func (t *Table) State() State { return State(t.state.Load()) }

// Refused makes the state [Full] until the table can grow again.
func (t *Table) Refused() { t.state.CompareAndSwap(int32(Roomy), int32(Full)) }

// Use empties the table only after the write has failed without that.
func (t *Table) Use(ctx context.Context, write func() error) error {
	if err := write(); !IsDatabaseFull(err) {
		return err
	}
	t.Refused()
	defer t.fill(context.WithoutCancel(ctx))
	t.using.RLock()
	defer t.using.RUnlock()
	if _, err := t.DB.Exec(ctx, `TRUNCATE disk_reserve`); err != nil {
		return err
	}
	return write()
}

// Watch keeps the table filled until ctx ends.
func (t *Table) Watch(ctx context.Context, _ *pgxpool.Pool) {
	for await.Sleep(ctx, poll) {
		t.fill(ctx)
	}
}

// fill adds what the table lacks. On a disk that was full, it adds at least a step, to find out whether there is room
// again. An insert that fails keeps the pages that it has added, which is all that a reserve needs.
func (t *Table) fill(ctx context.Context) {
	if !t.using.TryLock() {
		return
	}
	defer t.using.Unlock()
	ctx, cancel := context.WithTimeout(ctx, fillTimeout)
	defer cancel()
	held, err := t.held(ctx)
	if err != nil {
		return
	}
	wanted := int64(size)
	if t.State() != Roomy {
		wanted = max(size, held) + step
	}
	if held >= wanted {
		return
	}
	// A batch is one transaction that is sent whole, so a replica that freezes does not keep the lock.
	batch := &pgx.Batch{}
	batch.Queue(`SELECT pg_advisory_xact_lock('disk_reserve'::regclass::oid::bigint)`)
	batch.Queue(`INSERT INTO disk_reserve SELECT ''
		FROM generate_series(0, $1 - pg_relation_size('disk_reserve'), $2)`, wanted, rowBytes)
	err = t.DB.SendBatch(ctx, batch).Close()
	if err != nil && !IsDatabaseFull(err) {
		return
	}
	if held, sizeErr := t.held(ctx); sizeErr == nil {
		t.state.Store(int32(stateAfter(held, err)))
	}
}

func (t *Table) held(ctx context.Context) (bytes int64, err error) {
	err = t.DB.QueryRow(ctx, `SELECT pg_relation_size('disk_reserve')`).Scan(&bytes)
	return bytes, err
}
