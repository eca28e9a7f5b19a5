package journal

import (
	"context"
	"errors"
	"fmt"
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
	// Locked says that this is a write, so that there is no newer head.
	Locked bool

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
