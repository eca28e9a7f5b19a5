package registry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
)

const (
	outboxPoll = 250 * time.Millisecond
	// outboxLease keeps other replicas off a job that is running, and ends if this one dies.
	outboxLease = 45 * time.Second
)

// A queue is one kind of work that follows a commit. A job is the index of a ledger entry, so a row
// from outside can at most repeat something true. Each runs at least once, in no promised order.
type queue struct {
	name       string
	maxBackoff time.Duration
	// maxAttempts is 0 for a job that is never given up.
	maxAttempts int
}

// add queues a job for the transaction's last entry.
func (q queue) add(ctx context.Context, w *journal.Write) error {
	_, err := w.Exec(ctx, `INSERT INTO outbox (queue, entry) VALUES ($1, $2) ON CONFLICT DO NOTHING`, q.name, w.Next()-1)
	return err
}

// work runs the queue's jobs until ctx ends.
func (r *Registry) work(ctx context.Context, q queue, do func(context.Context, ledger.Entry) error) {
	for ctx.Err() == nil {
		err := r.workOnce(ctx, q, do)
		pause := outboxPoll
		if err != nil && !errors.Is(err, pgx.ErrNoRows) && ctx.Err() == nil {
			r.log.Warn("a job will be tried again", "queue", q.name, "error", err)
			pause = time.Second
		}
		if err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	}
}

func (r *Registry) workOnce(ctx context.Context, q queue, do func(context.Context, ledger.Entry) error) error {
	var index int64
	var attempts int
	if err := r.db.QueryRow(ctx, `
		UPDATE outbox SET attempts = attempts + 1, due = now() + $2 WHERE queue = $1 AND entry = (
			SELECT entry FROM outbox WHERE queue = $1 AND due <= now() ORDER BY due, entry LIMIT 1 FOR UPDATE SKIP LOCKED
		) RETURNING entry, attempts`, q.name, outboxLease).Scan(&index, &attempts); err != nil {
		return err
	}
	e, failure := read(ctx, r, func(v *journal.View) (ledger.Entry, error) { return v.Entry(ctx, index) })
	if failure == nil {
		failure = do(ctx, e)
	}
	// A replica that is stopping hands the job back, so that it does not wait out the lease.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	if failure == nil || attempts == q.maxAttempts {
		if failure != nil {
			r.log.Error("a job is given up", "queue", q.name, "entry", index, "error", failure)
		}
		_, err := r.db.Exec(ctx, `DELETE FROM outbox WHERE queue = $1 AND entry = $2`, q.name, index)
		return err
	}
	_, err := r.db.Exec(ctx, `UPDATE outbox SET due = now() + $3 WHERE queue = $1 AND entry = $2`, q.name, index, min(time.Second<<min(max(attempts-1, 0), 12), q.maxBackoff))
	return errors.Join(fmt.Errorf("entry %d, attempt %d: %w", index, attempts, failure), err)
}
