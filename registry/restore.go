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
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Restore loads a backup into an empty database. Nothing can know from a backup what came after it,
// so the registry then neither starts nor signs until [Recover] or [StartEpoch].
func Restore(ctx context.Context, o Options, from io.Reader) (Saved, error) {
	return maintain(ctx, o, func(r *Registry) (saved Saved, err error) {
		// A last-status.json that has survived stays, and says how far the ledger had come.
		if used, err := journal.Exists(ctx, r.db, ""); err != nil || used {
			return saved, cmp.Or(err, refuse(Conflict, `this database has a ledger, and a restore never overwrites one; "assay recover" brings it up to a later backup`))
		}
		members, err := r.unpack(from)
		if err != nil {
			return saved, err
		}
		if members[keyFile] == nil {
			return saved, refuse(Invalid, `this backup has only a ledger; restore a whole one, then give this to "assay recover"`)
		}
		// Files that have survived may be newer than the backup's, after a rotation.
		if _, err := os.Stat(r.path(trustFile)); errors.Is(err, fs.ErrNotExist) {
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
func Recover(ctx context.Context, o Options, from io.Reader) (Saved, error) {
	return maintainExisting(ctx, o, func(r *Registry) (saved Saved, err error) {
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
		if signed, err := os.ReadFile(r.path(seenFile)); err == nil {
			if seen, err := r.Anchor().OpenStatus(signed); err == nil && log.Continues(seen) != nil {
				return saved, refuse(Conflict, "this registry had reached %d entries, and the backup's %d do not have them all; give a later one, or start a new epoch", seen.Size, log.Status.Size)
			}
		}
		return r.adopt(ctx, log, false)
	})
}

// adopt replaces the ledger and the index, in one transaction.
func (r *Registry) adopt(ctx context.Context, log *journal.Copy, restored bool) (Saved, error) {
	err := pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `LOCK ledger_head IN EXCLUSIVE MODE`); err != nil {
			return err
		}
		stored, err := journal.Head(ctx, tx, r.Anchor())
		if err == nil && log.Continues(stored) != nil {
			return refuse(Conflict, "the database has %d entries, and the backup's %d do not have them all", stored.Size, log.Status.Size)
		}
		if err != nil && !errors.Is(err, journal.ErrCorrupt) {
			return err
		}
		if err := log.Store(ctx, tx, restored); err != nil {
			return err
		}
		return r.reindex(ctx, tx, log.Entries)
	})
	if err != nil {
		return Saved{}, err
	}
	return r.visitBlobs(ctx, log, func(manifest.Digest, []byte) error { return nil })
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
		if err := l.row.index(ctx, tx); err != nil {
			return err
		}
		if l.approval.IsZero() {
			continue
		}
		if r.remote != nil {
			if err := attachments.addEntry(ctx, tx, l.row.approvalEntry); err != nil {
				return err
			}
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

// StartEpoch lets a registry that has lost entries go on, and returns the new trust.json. Clients refuse
// it until they add that. The epoch must be above any that was ever used; 0 means the next one.
func StartEpoch(ctx context.Context, o Options, epoch int64) (ledger.Anchor, error) {
	return maintainExisting(ctx, o, func(r *Registry) (ledger.Anchor, error) {
		if err := r.load(ctx, keyFile); err != nil {
			return ledger.Anchor{}, err
		}
		from := r.Anchor()
		if r.journal.Anchor.Epoch = cmp.Or(epoch, from.Epoch+1); r.Anchor().Epoch <= from.Epoch {
			return from, refuse(Invalid, "the registry is in epoch %d, so the new one must be higher", from.Epoch)
		}
		// This also replaces last-status.json. After a crash before trust.json follows, run it again.
		if err := r.journal.StartEpoch(ctx, from); err != nil {
			return from, err
		}
		return r.Anchor(), r.writeAnchor(r.Anchor())
	})
}
