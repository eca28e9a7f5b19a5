package journal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing/ledger"
)

// Faults returns what in the ledger's own tables departs from the signed head.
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
			// After a gap every entry is out of place, and one fault says it.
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
