package registry

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Restore loads a backup into an empty database. Nothing can know from a backup what came after it,
// so the registry then neither starts nor signs until [Recover] or [StartEpoch].
func Restore(ctx context.Context, o Options, from io.Reader) (model.BackupSummary, error) {
	return maintain(ctx, o, func(r *Registry) (saved model.BackupSummary, err error) {
		// A last-status.json that has survived stays, and says how far the ledger had come.
		if used, err := journal.Exists(ctx, r.db, ""); err != nil || used {
			return saved, cmp.Or(err, model.Errorf(model.Conflict, `this database has a ledger, and a restore never overwrites one; "assay recover" brings it up to a later backup`))
		}
		members, err := r.unpack(from)
		if err != nil {
			return saved, err
		}
		if members[keyFile] == nil {
			return saved, model.Errorf(model.Invalid, `this backup has only a ledger; restore a whole one, then give this to "assay recover"`)
		}
		// Files that have survived may be newer than the backup's, after a rotation.
		if !r.has(trustFile) {
			for _, name := range slices.Backward(backedUpFiles) {
				if data := members[name]; data != nil {
					if err := r.ensure(name, 0o600, func() ([]byte, error) { return data, nil }); err != nil {
						return saved, err
					}
				}
			}
		}
		if err := r.load(ctx, keyFile); err != nil {
			return saved, err
		}
		log, err := openLog(r.Anchor(), members)
		if err != nil {
			return saved, err
		}
		return r.adopt(ctx, log, true)
	})
}

// Recover makes a backup's ledger the registry's, and lets it sign again. The operator vouches that
// no later entry exists; the log must continue the database's, and the last that this folder has seen.
// The index is built anew, so this also mends one that was damaged.
func Recover(ctx context.Context, o Options, from io.Reader) (model.BackupSummary, error) {
	return maintainExisting(ctx, o, func(r *Registry) (saved model.BackupSummary, err error) {
		if err := r.load(ctx, keyFile); err != nil {
			return saved, err
		}
		members, err := r.unpack(from)
		if err != nil {
			return saved, err
		}
		log, err := openLog(r.Anchor(), members)
		if err != nil {
			return saved, err
		}
		if err := r.checkWhole(log); err != nil {
			return saved, err
		}
		return r.adopt(ctx, log, false)
	})
}

// checkWhole refuses a log that lacks entries of which the data folder knows.
func (r *Registry) checkWhole(log *journal.Copy) error {
	lacks := func(size int64) error {
		return model.Errorf(model.Conflict, "this registry had reached %d entries, and the backup's %d do not have them all; give a later one, or start a new epoch", size, log.Status.Size)
	}
	for _, key := range r.Anchor().Keys {
		reached := key.First
		if key.Last != nil {
			// The entry after a key's last brings in its successor.
			reached = *key.Last + 2
		}
		if reached > log.Status.Size {
			return lacks(reached)
		}
	}
	signed, err := os.ReadFile(r.path(seenFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var seen ledger.Status
	if err == nil {
		seen, err = r.Anchor().OpenStatus(signed)
	}
	if err != nil {
		return model.Errorf(model.Conflict, "the backup cannot be held against %s: %v; remove that file to go on without the check", r.path(seenFile), err)
	}
	if log.Continues(seen) != nil {
		return lacks(seen.Size)
	}
	return nil
}

// adopt replaces the ledger and the index, in one transaction.
func (r *Registry) adopt(ctx context.Context, log *journal.Copy, restored bool) (model.BackupSummary, error) {
	err := pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `LOCK ledger_head IN EXCLUSIVE MODE`); err != nil {
			return err
		}
		if err := checkContinues(ctx, tx, r.Anchor(), log); err != nil {
			return err
		}
		if err := log.Store(ctx, tx, restored); err != nil {
			return err
		}
		if err := r.reindex(ctx, tx, log.Entries); err != nil || restored {
			return err
		}
		return r.reattachAll(ctx, tx, true)
	})
	if err != nil {
		return model.BackupSummary{}, err
	}
	return r.visitBlobs(ctx, log, func(manifest.Digest, []byte) error { return nil })
}

// checkContinues refuses a log that lacks something of the database's.
func checkContinues(ctx context.Context, tx pgx.Tx, anchor ledger.Anchor, log *journal.Copy) error {
	stored, err := journal.Head(ctx, tx, anchor)
	if err == nil && log.Continues(stored) != nil {
		return model.Errorf(model.Conflict, "the database has %d entries, and the backup's %d do not have them all", stored.Size, log.Status.Size)
	}
	if !errors.Is(err, journal.ErrCorrupt) {
		return err
	}
	// The head may be sound, under a key or an epoch that this folder has missed.
	if lacks, failure := log.Lacks(ctx, tx); failure != nil || !lacks {
		return failure
	}
	return model.Errorf(model.Conflict, "the database has entries that the backup lacks, and this folder's %s does not vouch for its head; use the folder of a replica that works, or restore into an empty database", trustFile)
}

func (r *Registry) reindex(ctx context.Context, tx pgx.Tx, entries []ledger.Entry) error {
	if _, err := tx.Exec(ctx, `DELETE FROM publishers; DELETE FROM releases; DELETE FROM tool_names`); err != nil {
		return err
	}
	var all replayed
	for _, e := range entries {
		all.add(e)
	}
	for _, e := range all.publishers {
		if err := indexPublisher(ctx, tx, e); err != nil {
			return err
		}
	}
	for _, l := range inOrder(all.releases) {
		if err := indexRelease(ctx, &l.row, tx); err != nil {
			return err
		}
		if l.approval.IsZero() {
			continue
		}
		file, err := r.blobs.Get(l.row.Digest)
		if errors.Is(err, oci.ErrCorrupt) {
			continue
		}
		var m *manifest.Manifest
		if err == nil {
			m, err = manifest.Parse(file, storedLimits)
		}
		if err == nil {
			err = indexTools(ctx, tx, &l.row, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
