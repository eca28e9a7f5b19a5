package registry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/verify/await"
)

const (
	outboxPoll = 250 * time.Millisecond
	// outboxLease is how long other replicas leave a running job alone. They take it over if this replica dies.
	outboxLease      = 45 * time.Second
	updateTimeout    = 10 * time.Second
	webhookTimeout   = 10 * time.Second
	minWebhookSecret = 16
)

// A queue is one kind of work that follows a commit. Each job runs at least once, in no fixed order. A job is only
// the index of a ledger entry, so a forged row can do no more than repeat something true.
type queue struct {
	name       string
	maxBackoff time.Duration
	// maxAttempts is 0 if jobs are never given up.
	maxAttempts int
}

type jobFunc func(context.Context, ledger.Entry) error

// add queues a job for the transaction's last entry.
func (q queue) add(w *journal.Write) {
	w.Rows.Queue(`INSERT INTO outbox (queue, entry) VALUES ($1, $2) ON CONFLICT DO NOTHING`, q.name, w.Next()-1)
}

// work runs the queue's jobs until ctx ends.
func (q queue) work(ctx context.Context, l *Ledger, do jobFunc) {
	for ctx.Err() == nil {
		err := q.runOne(ctx, l, do)
		if err == nil {
			continue
		}
		wait := outboxPoll
		if !errors.Is(err, pgx.ErrNoRows) && ctx.Err() == nil {
			l.journal.Log.Warn("a job will be tried again", "queue", q.name, "error", err)
			wait = time.Second
		}
		await.Sleep(ctx, wait)
	}
}

func (q queue) runOne(ctx context.Context, l *Ledger, do jobFunc) error {
	var index int64
	var attempts int
	db := l.journal.DB
	if err := db.QueryRow(ctx, `
		UPDATE outbox SET attempts = attempts + 1, due = now() + $2 WHERE queue = $1 AND entry = (
			SELECT entry FROM outbox WHERE queue = $1 AND due <= now()
			ORDER BY due, entry LIMIT 1 FOR UPDATE SKIP LOCKED
		) RETURNING entry, attempts`, q.name, outboxLease).Scan(&index, &attempts); err != nil {
		return err
	}
	e, failure := read(ctx, l, func(v *journal.View) (ledger.Entry, error) { return v.Entry(ctx, index) })
	if failure == nil {
		failure = do(ctx, e)
	}
	// A replica that is stopping still updates the job, so that others need not wait for the lease to end.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), updateTimeout)
	defer cancel()
	if failure == nil || q.maxAttempts > 0 && attempts >= q.maxAttempts {
		if failure != nil {
			l.journal.Log.Error("a job is given up", "queue", q.name, "entry", index, "error", failure)
		}
		_, err := db.Exec(ctx, `DELETE FROM outbox WHERE queue = $1 AND entry = $2`, q.name, index)
		return err
	}
	backoff := min(time.Second<<min(max(attempts-1, 0), 12), q.maxBackoff)
	// If this replica was frozen, another may have finished the job, and what this one did afterwards may be out of
	// date. So the job is queued again even if it is gone.
	_, err := db.Exec(ctx, `
		INSERT INTO outbox (queue, entry, attempts, due) VALUES ($1, $2, $3, now() + $4)
		ON CONFLICT (queue, entry) DO UPDATE SET due = excluded.due`, q.name, index, attempts, backoff)
	return errors.Join(fmt.Errorf("entry %d, attempt %d: %w", index, attempts, failure), err)
}
