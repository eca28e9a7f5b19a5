package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/registry/postgres"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A Write is a transaction that appends to the ledger. Its view stays at the head that it began with.
type Write struct {
	*View
	// Now is the time of every entry in the transaction.
	Now time.Time
	// Rows has statements that run at the commit, under the lock on the head.
	Rows pgx.Batch

	// known has the hashes that are proven by the signed root, and those made since.
	known  knownHashes
	hashes [][]byte
	// withdrawnChanged is true once the write has its own copy of the withdrawals, which must be encoded again.
	withdrawnChanged bool
	// policy is the one that the new head will name.
	policy ledger.NamedPolicy
}

// Write locks the head and runs f. It then signs a new head and commits. With no entries, that renews the status.
func (j *Journal) Write(ctx context.Context, f func(*Write) error) error {
	return j.writes.run(ctx, func() error {
		return j.transact(ctx, j.DB, func(tx pgx.Tx) (*Write, error) {
			w, err := j.openWrite(ctx, tx, lockHead)
			if err != nil {
				return nil, err
			}
			return w, f(w)
		})
	})
}

const (
	// slowWriteLock is the advisory lock under which the slow writes of all replicas run one after another.
	slowWriteLock   = 0x61737361795f3032
	maxSlowAttempts = 50
	// Every tenth attempt of a slow write makes the other writes wait, for at most maxHold.
	holdEvery = 10
	maxHold   = time.Second
)

// ErrOvertaken means that a slow write has given up, and has changed nothing.
var ErrOvertaken = errors.New("other writes have changed the ledger during each attempt")

// SlowWrite is [Journal.Write] for an f that may wait for something besides the database. It locks the head only after
// f has returned, and starts again if another write has appended entries meanwhile. So f may run several times, and it
// must change the database only through [Write.Rows].
//
// So that a busy registry cannot starve it, some of the repeated attempts lock the head first, for at most a second.
func (j *Journal) SlowWrite(ctx context.Context, f func(*Write) error) error {
	return j.slowWrites.run(ctx, func() error {
		for attempt := 1; attempt <= maxSlowAttempts; attempt++ {
			err := j.transact(ctx, j.SlowDB, func(tx pgx.Tx) (*Write, error) {
				if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(slowWriteLock)); err != nil {
					return nil, err
				}
				if attempt%holdEvery == 0 {
					return j.lockThenRun(ctx, tx, f)
				}
				return j.runThenLock(ctx, tx, f)
			})
			if !errors.Is(err, ErrOvertaken) {
				return err
			}
		}
		return ErrOvertaken
	})
}

// runThenLock runs f while other writes go on, and fails if one of them has appended entries.
func (j *Journal) runThenLock(ctx context.Context, tx pgx.Tx, f func(*Write) error) (*Write, error) {
	w, err := j.openWrite(ctx, tx, selectHead)
	if err != nil {
		return nil, err
	}
	failure := f(w)
	// A failure counts only if the head has not moved, because otherwise f has seen a mixture of two states.
	head, err := j.open(ctx, tx, j.newest(), lockHead)
	if err == nil && head.Status.Root != w.Status.Root {
		return nil, ErrOvertaken
	}
	return w, cmp.Or(failure, err)
}

// lockThenRun runs f while other writes wait, and lets them overtake it after maxHold. f cannot be interrupted and may
// be using the transaction, so the only way to release the lock is to close the connection, which rolls back.
func (j *Journal) lockThenRun(ctx context.Context, tx pgx.Tx, f func(*Write) error) (*Write, error) {
	w, err := j.openWrite(ctx, tx, lockHead)
	if err != nil {
		return nil, err
	}
	conn, closed := tx.Conn().PgConn().Conn(), make(chan struct{})
	release := time.AfterFunc(maxHold, func() {
		defer close(closed)
		_ = conn.Close()
	})
	err = f(w)
	if !release.Stop() {
		<-closed
		return nil, ErrOvertaken
	}
	return w, err
}

// A writeQueue runs a replica's writes one at a time. The others wait without a connection, so that reads go on while
// another replica holds the lock that they need.
type writeQueue struct {
	create sync.Once
	// turn holds a value during a write.
	turn chan struct{}
}

func (q *writeQueue) run(ctx context.Context, write func() error) error {
	q.create.Do(func() { q.turn = make(chan struct{}, 1) })
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
		return write()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (j *Journal) openWrite(ctx context.Context, tx pgx.Tx, headQuery string) (*Write, error) {
	v, err := j.open(ctx, tx, j.newest(), headQuery)
	if err != nil {
		return nil, err
	}
	w := newWrite(v)
	return w, w.loadEdge(ctx)
}

// begin writes entry 0, which records the registry's key. If two begin at once, one fails on its insert.
func (j *Journal) begin(ctx context.Context) error {
	return j.transact(ctx, j.DB, func(tx pgx.Tx) (*Write, error) {
		w := newWrite(&View{Tx: tx, withdrawn: ledger.Withdrawn{}})
		if _, err := tx.Exec(ctx, `INSERT INTO ledger_head (status, withdrawn) VALUES ('', '')`); err != nil {
			return nil, err
		}
		w.withdrawnChanged = true
		identity := j.Key.Identity()
		_, err := w.Append(ctx, ledger.Entry{Action: ledger.KeyAdd, Actor: "registry", Key: &identity})
		return w, err
	})
}

func newWrite(v *View) *Write {
	v.Writing = true
	return &Write{View: v, Now: now(), known: knownHashes{}, policy: v.Status.NamedPolicy}
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

func (j *Journal) transact(ctx context.Context, db *pgxpool.Pool, f func(pgx.Tx) (*Write, error)) error {
	var status ledger.Status
	var signed []byte
	// A crash before the commit loses the signed status with everything else: it has not left the process.
	if err := postgres.Leased(ctx, db, func(tx pgx.Tx) error {
		w, err := f(tx)
		if err == nil {
			status, signed, err = w.signHead(ctx, j)
		}
		return err
	}); err != nil {
		return err
	}
	j.remember(status, signed)
	return nil
}

// loadEdge reads the tree's right edge, and checks it against the signed root.
func (w *Write) loadEdge(ctx context.Context) (err error) {
	var root tlog.Hash
	root, w.known, err = edgeOf(w.Status.Size, w.View.hashes(ctx))
	if err == nil && root != tlog.Hash(w.Status.Root) {
		err = fmt.Errorf("%w: the stored tree does not hash to the signed root", ErrCorrupt)
	}
	return err
}

// Next returns the index that the next entry will have.
func (w *Write) Next() int64 { return w.Status.Size + int64(len(w.entries)) }

// Append adds an entry, and returns it with its index and time.
func (w *Write) Append(ctx context.Context, e ledger.Entry) (ledger.Entry, error) {
	e.Index, e.Time = w.Next(), w.Now
	data, err := e.Encode()
	if err != nil {
		return e, err
	}
	withdrawn, err := w.Withdrawn(ctx)
	if err != nil {
		return e, err
	}
	hashes, err := w.known.add(e.Index, data)
	if err != nil {
		return e, err
	}
	for _, h := range hashes {
		w.hashes = append(w.hashes, h[:])
	}
	w.entries = append(w.entries, data)
	w.policy.Apply(e)
	if !w.withdrawnChanged && changes(withdrawn, e) {
		w.withdrawn, w.withdrawnChanged = maps.Clone(withdrawn), true
	}
	if w.withdrawnChanged {
		w.withdrawn.Apply(e)
	}
	return e, nil
}

// changes reports whether an entry may change the withdrawals.
func changes(withdrawn ledger.Withdrawn, e ledger.Entry) bool {
	if e.Release == nil {
		return false
	}
	_, listed := withdrawn[e.Release.Digest]
	trial := ledger.Withdrawn{}
	trial.Apply(e)
	return listed || len(trial) > 0
}

// signHead stores the entries and the new head.
func (w *Write) signHead(ctx context.Context, j *Journal) (status ledger.Status, signed []byte, err error) {
	root, err := tlog.TreeHash(w.Next(), w.known)
	if err != nil {
		return status, nil, err
	}
	status = ledger.Status{
		Origin: j.Anchor.Origin, Epoch: j.Anchor.Epoch,
		Size: w.Next(), Root: manifest.Digest(root), Time: now(), Withdrawn: w.Status.Withdrawn,
		NamedPolicy: w.policy,
	}
	batch := &w.Rows
	if w.withdrawnChanged {
		list, err := w.withdrawn.Encode()
		if err != nil {
			return status, nil, err
		}
		status.Withdrawn = manifest.Sum(list)
		if status.Withdrawn != w.Status.Withdrawn {
			batch.Queue(`UPDATE ledger_head SET withdrawn = $1`, list)
		}
	}
	if len(w.entries) > 0 {
		// If someone else has inserted a row at one of these indexes, the insert fails, so that row is never signed.
		batch.Queue(`INSERT INTO ledger_entries SELECT $1 + n - 1, data
			FROM unnest($2::bytea[]) WITH ORDINALITY AS added (data, n)`, w.Status.Size, w.entries)
		batch.Queue(`INSERT INTO ledger_hashes SELECT $1 + n - 1, hash
			FROM unnest($2::bytea[]) WITH ORDINALITY AS added (hash, n)`, tlog.StoredHashCount(w.Status.Size), w.hashes)
	}
	if signed, err = status.Sign(j.Key); err != nil {
		return status, nil, err
	}
	batch.Queue(`UPDATE ledger_head SET status = $1`, signed)
	return status, signed, w.SendBatch(ctx, batch).Close()
}

// knownHashes is a part of the tree, by stored hash index.
type knownHashes map[int64]tlog.Hash

func (k knownHashes) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	out := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		h, ok := k[index]
		if !ok {
			return nil, fmt.Errorf("the tree's hash %d is not on its edge", index)
		}
		out[i] = h
	}
	return out, nil
}

// add appends the entry at index, and returns the hashes that it completes.
func (k knownHashes) add(index int64, entry []byte) ([]tlog.Hash, error) {
	hashes, err := tlog.StoredHashes(index, entry, k)
	for i, h := range hashes {
		k[tlog.StoredHashCount(index)+int64(i)] = h
	}
	return hashes, err
}

// edgeOf returns a tree's root, and the hashes along its right edge, which are all that an append needs.
func edgeOf(size int64, from tlog.HashReader) (root tlog.Hash, edge knownHashes, err error) {
	edge = knownHashes{}
	root, err = tlog.TreeHash(size, tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		hashes, err := from.ReadHashes(indexes)
		for i, h := range hashes {
			edge[indexes[i]] = h
		}
		return hashes, err
	}))
	return root, edge, err
}
