// Package journal keeps the ledger in Postgres, and trusts nothing that it reads from there.
//
// [Journal.Read] gives a [View] of one snapshot, and [Journal.Write] appends entries and signs a new head.
// The head is trusted because it is signed and continues the newest one that this replica has
// seen. Entries and hashes are trusted only through proofs against that head. A new head is made
// from the old one and the transaction's own entries, so no edited row can get itself signed.
//
// A transaction that may wait for something besides the database, such as the storage of blobs, must use
// [Journal.SlowRead] or [Journal.SlowWrite]. The other transactions wait for those for at most a second.
package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

// ErrCorrupt means that the database does not hold what the registry signed.
var ErrCorrupt = errors.New("the registry's database does not match its ledger")

// A Querier is a pool or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// A Journal is one replica's access to the ledger. Set the exported fields, then call [Journal.Start].
type Journal struct {
	DB *pgxpool.Pool
	// SlowDB has the connections for slow transactions, so that these cannot use up those of DB.
	SlowDB *pgxpool.Pool
	Key    *signing.Key
	Anchor ledger.Anchor
	// SeenFile keeps the newest status across restarts, outside the database.
	SeenFile string
	Log      *slog.Logger

	writes, slowWrites writeQueue

	// mu guards seen, the newest status that this replica has seen, and SeenFile.
	mu   sync.Mutex
	seen ledger.Status
	// size is the size of seen, for callers that must not wait while SeenFile is written.
	size atomic.Int64
	// parsed is the last list of withdrawals that a view has opened.
	parsed atomic.Pointer[parsedList]
}

// Exists reports whether a ledger was ever begun, according to the database or this replica's own file.
func Exists(ctx context.Context, db Querier, seenFile string) (found bool, err error) {
	if _, err := os.Stat(seenFile); !errors.Is(err, fs.ErrNotExist) {
		return true, err
	}
	const query = `SELECT EXISTS (SELECT FROM ledger_head) OR EXISTS (SELECT FROM ledger_entries)`
	err = db.QueryRow(ctx, query).Scan(&found)
	return found, err
}

// Start begins the ledger if there is none, and otherwise checks that it continues what this replica last saw.
func (j *Journal) Start(ctx context.Context) error {
	exists, err := Exists(ctx, j.DB, j.SeenFile)
	if err != nil {
		return err
	}
	if !exists {
		return j.begin(ctx)
	}
	signed, err := os.ReadFile(j.SeenFile)
	if err == nil {
		j.seen, err = j.Anchor.OpenStatus(signed)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", j.SeenFile, err)
	}
	return j.Read(ctx, func(*View) error { return nil })
}

// ownAnchor leaves out the keys that come after this replica's. A replica that has missed a rotation
// therefore stops, and never signs with the old key after the new one.
func (j *Journal) ownAnchor() ledger.Anchor {
	a := j.Anchor
	own := slices.IndexFunc(a.Keys, func(k ledger.AnchorKey) bool { return k.Identity == j.Key.Identity() })
	a.Keys = a.Keys[:own+1]
	return a
}

func (j *Journal) newest() ledger.Status {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.seen
}

// Size returns the size of the newest log that this replica has seen or written.
func (j *Journal) Size() int64 { return j.size.Load() }

// remember records a status that is committed.
func (j *Journal) remember(status ledger.Status, signed []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.size.Store(max(status.Size, j.seen.Size))
	if status.Size <= j.seen.Size {
		return
	}
	j.seen = status
	// The write has been committed, so a failure here must not report it as lost.
	if err := atomicwriter.WriteFile(j.SeenFile, signed, 0o600); err != nil {
		j.Log.Error("cannot record the newest status; "+
			"a restore of the database could pass unnoticed after a restart", "error", err)
	}
}

// Read runs f on one snapshot of the database.
func (j *Journal) Read(ctx context.Context, f func(*View) error) error { return j.read(ctx, j.DB, f) }

// SlowRead is [Journal.Read] for an f that may wait for something besides the database.
func (j *Journal) SlowRead(ctx context.Context, f func(*View) error) error {
	return j.read(ctx, j.SlowDB, f)
}

const (
	selectHead = `SELECT status, restored FROM ledger_head`
	lockHead   = selectHead + ` FOR UPDATE`
)

func (j *Journal) read(ctx context.Context, db *pgxpool.Pool, f func(*View) error) error {
	// This is read before the snapshot is taken, so a snapshot that is older means that the database has gone back.
	seen := j.newest()
	snapshot := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return pgx.BeginTxFunc(ctx, db, snapshot, func(tx pgx.Tx) error {
		v, err := j.open(ctx, tx, seen, selectHead)
		if err != nil {
			return err
		}
		return f(v)
	})
}

func (j *Journal) open(ctx context.Context, tx pgx.Tx, seen ledger.Status, query string) (*View, error) {
	v := &View{Tx: tx, parsed: &j.parsed}
	var restored bool
	err := tx.QueryRow(ctx, query).Scan(&v.Signed, &restored)
	if restored {
		return nil, fmt.Errorf("%w: it has been restored from a backup, and may lack later entries", ErrCorrupt)
	}
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("%w: the ledger's head is missing", ErrCorrupt)
	}
	if err != nil {
		return nil, err
	}
	if v.Status, err = j.ownAnchor().OpenStatus(v.Signed); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	if seen.Size > 0 {
		proof, err := v.Consistency(ctx, seen.Size)
		if err != nil {
			return nil, err
		}
		if err := v.Status.Continues(seen, proof); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
		}
	}
	j.remember(v.Status, v.Signed)
	return v, nil
}
