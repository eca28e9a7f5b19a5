package postgres

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"
)

const (
	// probeAfter is how long work runs before the database is probed, and how long a probe's answer is then believed.
	probeAfter   = 500 * time.Millisecond
	probeTimeout = 4 * time.Second
)

var errSilent = errors.New("the database does not answer")

// A Watchdog tells a database that hangs from work that is only slow. It costs nothing while all work is quick.
type Watchdog struct {
	DB *pgxpool.Pool
	// Query is the probe, which a healthy database answers at once.
	Query string
	Log   *slog.Logger

	probes singleflight.Group
}

// Watch returns a context that ends within five seconds if the database hangs. Call stop when the work is done.
func (w *Watchdog) Watch(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(probeAfter, func() {
		for ctx.Err() == nil {
			if _, err, _ := w.probes.Do("", func() (any, error) { return nil, w.probe() }); err != nil {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// probe fails only if there is no answer in time. The work meets any other error itself.
// It uses a new connection, because those of the pool may all be busy.
func (w *Watchdog) probe() error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, w.DB.Config().ConnConfig)
	if err == nil {
		_, err = conn.Exec(ctx, w.Query)
		_ = conn.Close(ctx)
	}
	if err != nil && ctx.Err() != nil {
		w.Log.Error("the database does not answer, so the requests that are waiting fail", "waited", probeTimeout)
		return errSilent
	}
	time.Sleep(probeAfter)
	return nil
}
