package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing/ledger"
)

// Replay passes every stored entry to visit, and returns what in the ledger's own tables
// departs from the signed head.
func (v *View) Replay(ctx context.Context, visit func(ledger.Entry)) (faults []error, err error) {
	var index int64
	var data []byte
	stored := map[int64]tlog.Hash{}
	rows, _ := v.Query(ctx, `SELECT idx, hash FROM ledger_hashes`)
	if _, err := pgx.ForEachRow(rows, []any{&index, &data}, func() error {
		var h tlog.Hash
		if len(data) == len(h) {
			h = tlog.Hash(data)
		}
		stored[index] = h
		return nil
	}); err != nil {
		return nil, err
	}
	read := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	treeIntact := int64(len(stored)) == tlog.StoredHashCount(v.Status.Size)

	var replay ledger.Replay
	rows, _ = v.Query(ctx, `SELECT idx, data FROM ledger_entries ORDER BY idx`)
	if _, err := pgx.ForEachRow(rows, []any{&index, &data}, func() error {
		want := replay.Size()
		hashes, _ := tlog.StoredHashes(want, data, read)
		for i, h := range hashes {
			treeIntact = treeIntact && stored[tlog.StoredHashCount(want)+int64(i)] == h
		}
		e, err := replay.Add(data)
		switch {
		case len(faults) > 0:
			// After a gap every entry is out of place, and one fault says it.
		case index != want:
			faults = append(faults, fmt.Errorf("ledger entry %d is missing, and %d stands in its place", want, index))
		case err != nil:
			faults = append(faults, err)
		default:
			visit(e)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	faults = append(faults, replay.Matches(v.Status))
	if !treeIntact {
		faults = append(faults, errors.New("the stored hashes of the tree are not those of the ledger's entries"))
	}
	if _, err := v.Withdrawn(ctx); errors.Is(err, ErrCorrupt) {
		faults = append(faults, err)
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil }), nil
}
