package journal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A View is a transaction, and the verified head that it sees.
type View struct {
	pgx.Tx
	Status ledger.Status
	Signed []byte
	// Writing is true in a write, which commits only if its head is still the newest.
	Writing bool

	withdrawn ledger.Withdrawn
	parsed    *atomic.Pointer[parsedList]
	// entries has what this transaction has appended.
	entries [][]byte
}

// EncodedWithdrawn returns the list that the status names, as it is stored.
func (v *View) EncodedWithdrawn(ctx context.Context) (list []byte, err error) {
	if err := v.QueryRow(ctx, `SELECT withdrawn FROM ledger_head`).Scan(&list); err != nil {
		return nil, err
	}
	if manifest.Sum(list) != v.Status.Withdrawn {
		return nil, fmt.Errorf("%w: the list of withdrawn releases is not the signed one", ErrCorrupt)
	}
	return list, nil
}

// A parsedList is shared by the views whose status has its digest.
type parsedList struct {
	digest    manifest.Digest
	withdrawn ledger.Withdrawn
}

// Withdrawn returns the withdrawals in force, with those of this transaction. Callers must not change them.
func (v *View) Withdrawn(ctx context.Context) (ledger.Withdrawn, error) {
	if v.withdrawn != nil {
		return v.withdrawn, nil
	}
	list, err := v.EncodedWithdrawn(ctx)
	if err != nil {
		return nil, err
	}
	if last := v.parsed.Load(); last != nil && last.digest == v.Status.Withdrawn {
		v.withdrawn = last.withdrawn
	} else if v.withdrawn, err = v.Status.OpenWithdrawn(list); err == nil {
		v.parsed.Store(&parsedList{v.Status.Withdrawn, v.withdrawn})
	}
	return v.withdrawn, err
}

// Consistency proves that the log continues its first size entries. It is empty if there is nothing to prove.
func (v *View) Consistency(ctx context.Context, size int64) ([]manifest.Digest, error) {
	if size < 1 || size >= v.Status.Size {
		return nil, nil
	}
	proof, err := tlog.ProveTree(v.Status.Size, size, v.hashes(ctx))
	return digests(proof), err
}

// Prove returns an entry, and its proof in the log of size entries.
func (v *View) Prove(ctx context.Context, index, size int64) (proof ledger.Proof, err error) {
	err = v.QueryRow(ctx, `SELECT data FROM ledger_entries WHERE idx = $1`, index).Scan(&proof.Entry)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && (index < 0 || index >= size) {
		return proof, fmt.Errorf("%w: entry %d is missing", ErrCorrupt, index)
	}
	if err != nil {
		return proof, err
	}
	path, err := tlog.ProveRecord(size, index, v.hashes(ctx))
	proof.Hashes = digests(path)
	return proof, err
}

// Entry returns an entry that is proven against the head, or that this transaction has appended.
func (v *View) Entry(ctx context.Context, index int64) (ledger.Entry, error) {
	if own := index - v.Status.Size; own >= 0 && own < int64(len(v.entries)) {
		return ledger.ParseEntry(v.entries[own], index)
	}
	proof, err := v.Prove(ctx, index, v.Status.Size)
	if err != nil {
		return ledger.Entry{}, err
	}
	e, err := v.Status.Entry(index, proof)
	if err != nil {
		return ledger.Entry{}, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return e, nil
}

// Entries returns stored entries from start on, unproven.
func (v *View) Entries(ctx context.Context, start int64, limit int) ([][]byte, error) {
	rows, _ := v.Query(ctx, `SELECT data FROM ledger_entries WHERE idx >= $1 ORDER BY idx LIMIT $2`, start, limit)
	return pgx.CollectRows(rows, pgx.RowTo[[]byte])
}

func (v *View) hashes(ctx context.Context) tlog.HashReaderFunc {
	return func(indexes []int64) ([]tlog.Hash, error) {
		rows, _ := v.Query(ctx, `
			SELECT hash FROM unnest($1::bigint[]) WITH ORDINALITY AS wanted (idx, place)
			JOIN ledger_hashes USING (idx) WHERE length(hash) = 32 ORDER BY place`, indexes)
		found, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (tlog.Hash, error) {
			var hash []byte
			if err := row.Scan(&hash); err != nil {
				return tlog.Hash{}, err
			}
			return tlog.Hash(hash), nil
		})
		if err == nil && len(found) != len(indexes) {
			err = fmt.Errorf("%w: hashes of the tree are missing", ErrCorrupt)
		}
		return found, err
	}
}

func digests(hashes []tlog.Hash) []manifest.Digest {
	out := make([]manifest.Digest, len(hashes))
	for i, h := range hashes {
		out[i] = manifest.Digest(h)
	}
	return out
}

const followBatch = 2000

// A Follower passes proven entries to a replica's state in memory, which no edited row can change.
// The zero value is at the log's start.
type Follower struct {
	// mu guards the fields below, and the state that the caller of Follow keeps.
	mu   sync.Mutex
	size int64
	// edge has the hashes along the right edge of the first size entries.
	edge knownHashes
}

// Follow passes each entry up to the view's head to apply, once and in order, and then runs use.
// No other call runs meanwhile, so the two need no lock of their own. The state may be ahead of a
// reader's view; in a write it is exactly at the head, without that write's own entries.
func (f *Follower) Follow(ctx context.Context, v *View, apply func(ledger.Entry), use func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.advance(ctx, v, apply); err != nil {
		return err
	}
	use()
	return nil
}

// advance applies each batch while it reads the next, which nearly halves the time to start.
func (f *Follower) advance(ctx context.Context, v *View, apply func(ledger.Entry)) error {
	var applying sync.WaitGroup
	defer applying.Wait()
	for f.size < v.Status.Size {
		entries, err := f.next(ctx, v)
		if err != nil {
			return err
		}
		applying.Wait()
		applying.Go(func() {
			for _, e := range entries {
				apply(e)
			}
		})
	}
	return nil
}

// next reads a batch, and moves on only if the head is proven to continue it.
func (f *Follower) next(ctx context.Context, v *View) (entries []ledger.Entry, err error) {
	batch, err := v.Entries(ctx, f.size, int(min(followBatch, v.Status.Size-f.size)))
	if err != nil {
		return nil, err
	}
	if len(batch) == 0 {
		return nil, fmt.Errorf("%w: entry %d is missing", ErrCorrupt, f.size)
	}
	known, size := make(knownHashes, 2*len(batch)+len(f.edge)), f.size
	entries = make([]ledger.Entry, 0, len(batch))
	maps.Copy(known, f.edge)
	for _, data := range batch {
		e, err := ledger.ParseEntry(data, size)
		if err == nil {
			_, err = known.add(size, data)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
		}
		entries, size = append(entries, e), size+1
	}
	root, edge, err := edgeOf(size, known)
	if err != nil {
		return nil, err
	}
	proof, err := v.Consistency(ctx, size)
	if err != nil {
		return nil, err
	}
	reached := ledger.Status{Size: size, Root: manifest.Digest(root), Withdrawn: v.Status.Withdrawn}
	if v.Status.Continues(reached, proof) != nil {
		return nil, fmt.Errorf("%w: the entries from %d to %d do not lead to the signed root", ErrCorrupt, f.size,
			size-1)
	}
	f.size, f.edge = size, edge
	return entries, nil
}

// Faults returns the differences between the ledger's own tables and the signed head.
func (v *View) Faults(ctx context.Context) (faults []error, err error) {
	// The tree is compared by a digest of all its hashes, so that neither side is held in memory.
	stored, computed := sha256.New(), sha256.New()
	var index int64
	var data []byte
	rows, _ := v.Query(ctx, `SELECT idx, hash FROM ledger_hashes ORDER BY idx`)
	if _, err := pgx.ForEachRow(rows, []any{&index, &data}, func() error {
		fmt.Fprintf(stored, "%d %x\n", index, data)
		return nil
	}); err != nil {
		return nil, err
	}

	var replay ledger.Replay
	known := knownHashes{}
	err = v.eachEntry(ctx, func(index int64, data []byte) error {
		want := replay.Size()
		hashes, err := known.add(want, data)
		if err == nil && len(known) > followBatch {
			_, known, err = edgeOf(want+1, known)
		}
		if err != nil {
			return err
		}
		for i, h := range hashes {
			fmt.Fprintf(computed, "%d %x\n", tlog.StoredHashCount(want)+int64(i), h[:])
		}
		_, err = replay.Add(data)
		switch {
		case len(faults) > 0:
			// After a gap every entry is out of place, so only the first fault is reported.
		case index != want:
			faults = append(faults, fmt.Errorf("ledger entry %d is missing, and %d stands in its place", want, index))
		case err != nil:
			faults = append(faults, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	faults = append(faults, replay.Matches(v.Status))
	if !bytes.Equal(stored.Sum(nil), computed.Sum(nil)) {
		faults = append(faults, errors.New("the stored hashes of the tree are not those of the ledger's entries"))
	}
	if _, err := v.Withdrawn(ctx); errors.Is(err, ErrCorrupt) {
		faults = append(faults, err)
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil }), nil
}

// Replay passes the stored entries to visit, up to the first that is out of place or malformed.
// They are proven only if there are no [View.Faults].
func (v *View) Replay(ctx context.Context, visit func(ledger.Entry)) error {
	var next int64
	return v.eachEntry(ctx, func(index int64, data []byte) error {
		if e, err := ledger.ParseEntry(data, next); err == nil && index == next {
			visit(e)
			next++
		}
		return nil
	})
}

func (v *View) eachEntry(ctx context.Context, visit func(index int64, data []byte) error) error {
	var index int64
	var data []byte
	rows, _ := v.Query(ctx, `SELECT idx, data FROM ledger_entries ORDER BY idx`)
	_, err := pgx.ForEachRow(rows, []any{&index, &data}, func() error { return visit(index, data) })
	return err
}
