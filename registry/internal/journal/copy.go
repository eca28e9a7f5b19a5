package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/assay-mcp/assay/signing/ledger"
)

// Head returns the stored status, if it verifies with the anchor. It is not compared with any earlier status.
func Head(ctx context.Context, db Querier, anchor ledger.Anchor) (ledger.Status, error) {
	var signed []byte
	if err := db.QueryRow(ctx, `SELECT status FROM ledger_head`).Scan(&signed); errors.Is(err, pgx.ErrNoRows) {
		return ledger.Status{}, fmt.Errorf("%w: the ledger's head is missing", ErrCorrupt)
	} else if err != nil {
		return ledger.Status{}, err
	}
	status, err := anchor.OpenStatus(signed)
	if err != nil {
		return status, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return status, nil
}

// A Copy is a whole log, which has been replayed against its signed status.
type Copy struct {
	Status  ledger.Status
	Entries []ledger.Entry

	signed    []byte
	raw       [][]byte
	hashes    []tlog.Hash
	withdrawn ledger.Withdrawn
}

// OpenCopy checks that the entries are exactly the log that the signed status describes.
func OpenCopy(anchor ledger.Anchor, signed []byte, entries [][]byte) (c *Copy, err error) {
	c = &Copy{signed: signed, raw: entries, withdrawn: ledger.Withdrawn{}}
	if c.Status, err = anchor.OpenStatus(signed); err != nil {
		return nil, err
	}
	var replay ledger.Replay
	for i, data := range entries {
		e, err := replay.Add(data)
		if err != nil {
			return nil, err
		}
		hashes, err := tlog.StoredHashes(int64(i), data, c)
		if err != nil {
			return nil, err
		}
		c.Entries, c.hashes = append(c.Entries, e), append(c.hashes, hashes...)
		c.withdrawn.Apply(e)
	}
	return c, replay.Matches(c.Status)
}

// ReadHashes implements [tlog.HashReader], so that proofs can be made from the copy.
func (c *Copy) ReadHashes(indexes []int64) (hashes []tlog.Hash, _ error) {
	for _, i := range indexes {
		hashes = append(hashes, c.hashes[i])
	}
	return hashes, nil
}

// Continues checks that the copy has all of an earlier log.
func (c *Copy) Continues(earlier ledger.Status) error {
	var proof tlog.TreeProof
	if earlier.Size <= c.Status.Size {
		proof, _ = tlog.ProveTree(c.Status.Size, earlier.Size, c)
	}
	return c.Status.Continues(earlier, digests(proof))
}

// Lacks reports whether the database has an entry that the copy does not have in that place.
func (c *Copy) Lacks(ctx context.Context, db Querier) (lacks bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (
		SELECT FROM ledger_entries e LEFT JOIN unnest($1::bytea[]) WITH ORDINALITY AS ours (data, n) ON n = e.idx + 1
		WHERE ours.data IS DISTINCT FROM e.data)`, c.raw).Scan(&lacks)
	return lacks, err
}

// Store replaces the stored log with the copy. It keeps the copy's signature, and signs nothing.
func (c *Copy) Store(ctx context.Context, tx pgx.Tx, restored bool) error {
	list, err := c.withdrawn.Encode()
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `DELETE FROM ledger_head; DELETE FROM ledger_entries; DELETE FROM ledger_hashes`)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `INSERT INTO ledger_head (status, withdrawn, restored) VALUES ($1, $2, $3)`,
		c.signed, list, restored); err != nil {
		return err
	}
	entries := pgx.CopyFromSlice(len(c.raw), func(i int) ([]any, error) { return []any{i, c.raw[i]}, nil })
	if _, err := tx.CopyFrom(ctx, pgx.Identifier{"ledger_entries"}, []string{"idx", "data"}, entries); err != nil {
		return err
	}
	hashes := pgx.CopyFromSlice(len(c.hashes), func(i int) ([]any, error) { return []any{i, c.hashes[i][:]}, nil })
	_, err = tx.CopyFrom(ctx, pgx.Identifier{"ledger_hashes"}, []string{"idx", "hash"}, hashes)
	return err
}

// StartEpoch continues the stored log under the anchor's epoch, which must be above the head's, even if entries
// were lost. If the head already has that epoch, it only finishes an interrupted run.
func (j *Journal) StartEpoch(ctx context.Context, from ledger.Anchor) error {
	if _, err := Head(ctx, j.DB, j.Anchor); err == nil {
		from = j.Anchor
	}
	return j.transact(ctx, j.DB, func(tx pgx.Tx) (*Write, error) {
		if _, err := tx.Exec(ctx, `UPDATE ledger_head SET restored = false`); err != nil {
			return nil, err
		}
		status, err := Head(ctx, tx, from)
		if err != nil {
			return nil, err
		}
		w := newWrite(&View{Tx: tx, Status: status, parsed: &j.parsed})
		if err := w.loadEdge(ctx); err != nil || status.Epoch == j.Anchor.Epoch {
			return w, err
		}
		reason := fmt.Sprintf("epoch %d follows a restore", j.Anchor.Epoch)
		_, err = w.Append(ctx, ledger.Entry{Action: ledger.EpochStart, Actor: "registry", Reason: reason})
		return w, err
	})
}
