package registry

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/model"
)

const (
	diskPoll = time.Second
	// restartWait is longer than the longest pause between two attempts to start the private Postgres.
	restartWait = 30 * time.Second
)

// A disk knows whether the database has room.
type disk struct {
	// reserve is nil unless this process serves from the private Postgres, because no other's disk is within reach.
	reserve *reserve.Reserve
	// refused is true if an outside Postgres has refused a write for lack of space, and has recorded no decision since.
	refused atomic.Bool
}

// isFull reports whether the registry can take nothing but withdrawals, if even those.
func (d *disk) isFull() bool { return d.refused.Load() || d.reserve.Refill() != reserve.Roomy }

// checkRoom refuses a write that is not a withdrawal, if only the reserve is left.
func (d *disk) checkRoom() error {
	if d.reserve.Refill() == reserve.Roomy {
		return nil
	}
	return model.Errorf(model.DiskFull,
		"the registry's disk is full, so nothing was changed; its reserve is only for withdrawals")
}

// record takes the outcome of a write.
func (d *disk) record(err error) {
	if full := isDatabaseFull(err); d.reserve == nil && (full || err == nil) {
		d.refused.Store(full)
	}
}

// watch keeps the reserve filled until ctx ends. Postgres stops when it cannot extend its write-ahead log,
// and needs room to start again, so watch then releases the reserve until Postgres answers.
func (d *disk) watch(ctx context.Context, db *pgxpool.Pool) {
	for pause(ctx, diskPoll) {
		if d.reserve.Refill() == reserve.Roomy || db.Ping(ctx) == nil {
			continue
		}
		done := d.reserve.Release()
		restarting, cancel := context.WithTimeout(ctx, restartWait)
		for db.Ping(restarting) != nil && pause(restarting, diskPoll) {
		}
		cancel()
		done()
	}
}

// pause waits, and returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func isDatabaseFull(err error) bool {
	const diskFull = "53100"
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pg.Code == diskFull
}

// A TempFile is a file in the data folder that lasts until it is closed, or until the process ends.
type TempFile struct{ file *os.File }

// NewTempFile returns an empty file. The data folder is used because the system's temporary folder may be in memory.
func (r *Registry) NewTempFile() (*TempFile, error) {
	file, err := os.CreateTemp(r.storage.dir.root, ".upload-")
	if err != nil {
		return nil, asRefusal(err)
	}
	// Windows refuses this while the file is open, so Close tries again.
	_ = os.Remove(file.Name())
	return &TempFile{file}, nil
}

// Write appends to the file. A full disk is reported as a refusal.
func (f *TempFile) Write(data []byte) (int, error) {
	n, err := f.file.Write(data)
	return n, asRefusal(err)
}

// ReadAt implements [io.ReaderAt].
func (f *TempFile) ReadAt(into []byte, offset int64) (int, error) { return f.file.ReadAt(into, offset) }

// Close frees the disk space.
func (f *TempFile) Close() {
	_ = f.file.Close()
	_ = os.Remove(f.file.Name())
}
