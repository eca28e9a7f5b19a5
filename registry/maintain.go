package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/backup"
	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/internal/fleet"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/pgserver"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// backedUpFiles are the files of the data folder that a backup has.
var backedUpFiles = []string{trustFile, keyFile, nextKeyFile, secretFile}

// maintain runs an operator's command on a registry's storage, without serving.
// If the private Postgres is already running, it uses that one and leaves it running.
func maintain[T any](ctx context.Context, o Options, f func(*storage) (T, error)) (result T, err error) {
	o = o.withDefaults()
	s := newStorage(o)
	if o.DatabaseURL == "" {
		o.DatabaseURL = pgserver.RunningURL(ctx, s.dir.path(postgresFolder))
	}
	if err = s.open(ctx, o); err == nil {
		result, err = f(s)
	}
	return result, errors.Join(asRefusal(err), s.close())
}

// maintainExisting is [maintain] for a registry that must exist, so that nothing is created in a wrong folder.
func maintainExisting[T any](ctx context.Context, o Options, f func(*storage) (T, error)) (result T, err error) {
	if _, err := newStorage(o).dir.readAnchor(); err != nil {
		return result, err
	}
	return maintain(ctx, o, f)
}

// Backup writes one snapshot of a registry, which may be running. The backup holds the registry's key.
func Backup(ctx context.Context, o Options, to io.Writer) (model.BackupSummary, error) {
	return maintainExisting(ctx, o, func(s *storage) (none model.BackupSummary, _ error) {
		if err := cmp.Or(s.requireLedger(ctx), s.load(ctx, keyFile)); err != nil {
			return none, err
		}
		var signed []byte
		var entries [][]byte
		if err := s.journal.Read(ctx, func(v *journal.View) (err error) {
			signed = v.Signed
			entries, err = v.Entries(ctx, 0, int(v.Status.Size))
			return err
		}); err != nil {
			return none, err
		}
		log, err := journal.OpenCopy(s.journal.Anchor, signed, entries)
		if err != nil {
			return none, fmt.Errorf("%w: %w", journal.ErrCorrupt, err)
		}
		w, err := backup.NewWriter(to, signed, entries)
		if err != nil {
			return none, err
		}
		for _, name := range backedUpFiles {
			data, err := os.ReadFile(s.dir.path(name))
			if err == nil {
				err = w.AddFile(name, data)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return none, err
			}
		}
		if err := fleet.Backup(ctx, s.db, w.AddFile); err != nil {
			return none, err
		}
		summary, err := s.visitBlobs(ctx, log, w.AddBlob)
		if err != nil {
			// The backup is left without its end, so that it cannot be restored as if it were whole.
			return none, err
		}
		return summary, w.Close()
	})
}

// visitBlobs reads each blob that the ledger refers to, once.
func (s *storage) visitBlobs(
	ctx context.Context, log *journal.Copy, visit func(manifest.Digest, []byte) error,
) (model.BackupSummary, error) {
	summary, seen := model.BackupSummary{Entries: log.Status.Size}, map[manifest.Digest]bool{}
	for _, e := range log.Entries {
		var digests []manifest.Digest
		switch e.Action {
		case ledger.ReleaseSubmit:
			digests = append(digests, oci.EmptyConfig, e.Release.Digest, e.Submission.Artifact, e.Submission.Bundle)
			digests = append(digests, codeBlobs(*e.Submission)...)
		case ledger.ReleaseApprove:
			digests = append(digests, e.Approval)
		}
		for i := 0; i < len(digests); i++ {
			digest := digests[i]
			if seen[digest] {
				continue
			}
			seen[digest] = true
			data, err := s.blobs.Get(digest)
			if errors.Is(err, oci.ErrCorrupt) {
				summary.Missing = append(summary.Missing, digest)
				continue
			}
			if err == nil && digest == e.Approval {
				var approval ledger.Approval
				approval, err = s.journal.Anchor.OpenApproval(data, e.Release.Digest)
				digests = append(digests, approval.ScanReport)
			}
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return summary, err
			}
			if err := visit(digest, data); err != nil {
				return summary, err
			}
			summary.Blobs++
		}
	}
	return summary, nil
}

// Restore loads a backup into an empty database. A backup cannot show what happened after it was taken,
// so the registry then neither starts nor signs until [Recover] or [StartEpoch].
func Restore(ctx context.Context, o Options, from io.Reader) (model.BackupSummary, error) {
	return maintain(ctx, o, func(s *storage) (none model.BackupSummary, _ error) {
		// A last-status.json that has survived is kept, because it says how long the ledger had become.
		if used, err := journal.Exists(ctx, s.db, ""); err != nil || used {
			return none, cmp.Or(err, model.Errorf(model.Conflict, `this database has a ledger, and a restore never `+
				`overwrites one; "assay recover" brings it up to a later backup`))
		}
		files, err := backup.Read(from, s.blobs.Put)
		if err != nil {
			return none, err
		}
		if files[keyFile] == nil {
			return none, model.Errorf(model.Invalid,
				`this backup has only a ledger; restore a whole one, then give this to "assay recover"`)
		}
		// Files that have survived are kept, because after a rotation they are newer than the backup's.
		// trust.json is written last, so a crash before it leaves a folder that the next restore completes.
		for _, name := range slices.Backward(backedUpFiles) {
			if files[name] != nil && !s.dir.has(trustFile) {
				if err := s.dir.writeIfMissing(name, files[name], 0o600); err != nil {
					return none, err
				}
			}
		}
		if err := s.load(ctx, keyFile); err != nil {
			return none, err
		}
		log, err := files.Ledger(s.journal.Anchor)
		if err != nil {
			return none, err
		}
		return s.replaceLedger(ctx, log, files, true)
	})
}

// Recover makes a backup's ledger the registry's, and lets the registry sign again. The operator must know that no
// later entry exists. The ledger must contain the database's, and the last one that this data folder has seen.
// The index is rebuilt, so this also repairs a damaged one.
func Recover(ctx context.Context, o Options, from io.Reader) (model.BackupSummary, error) {
	return maintainExisting(ctx, o, func(s *storage) (none model.BackupSummary, _ error) {
		if err := s.load(ctx, keyFile); err != nil {
			return none, err
		}
		files, err := backup.Read(from, s.blobs.Put)
		if err != nil {
			return none, err
		}
		log, err := files.Ledger(s.journal.Anchor)
		if err == nil {
			err = checkAgainstFolder(log, s.journal.Anchor, s.dir.path(seenFile))
		}
		if err != nil {
			return none, err
		}
		return s.replaceLedger(ctx, log, files, false)
	})
}

// checkAgainstFolder refuses a ledger that lacks entries which trust.json or last-status.json shows to exist.
func checkAgainstFolder(log *journal.Copy, anchor ledger.Anchor, seenPath string) error {
	lacks := func(size int64) error {
		return model.Errorf(model.Conflict, "this registry had reached %d entries, and the backup's %d do not have "+
			"them all; give a later one, or start a new epoch", size, log.Status.Size)
	}
	for _, key := range anchor.Keys {
		reached := key.First
		if key.Last != nil {
			// The entry after a key's last one records its successor.
			reached = *key.Last + 2
		}
		if reached > log.Status.Size {
			return lacks(reached)
		}
	}
	signed, err := os.ReadFile(seenPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var seen ledger.Status
	if err == nil {
		seen, err = anchor.OpenStatus(signed)
	}
	if err != nil {
		return model.Errorf(model.Conflict,
			"the backup cannot be compared with %s: %v; remove that file to go on without the check", seenPath, err)
	}
	if log.Continues(seen) != nil {
		return lacks(seen.Size)
	}
	return nil
}

// checkAgainstDatabase refuses a ledger that lacks any of the database's entries.
func checkAgainstDatabase(ctx context.Context, tx pgx.Tx, anchor ledger.Anchor, log *journal.Copy) error {
	stored, err := journal.Head(ctx, tx, anchor)
	if err == nil && log.Continues(stored) != nil {
		return model.Errorf(model.Conflict,
			"the database has %d entries, and the backup's %d do not have them all", stored.Size, log.Status.Size)
	}
	if !errors.Is(err, journal.ErrCorrupt) {
		return err
	}
	// The head may be valid under a key or an epoch that this data folder does not know.
	if lacks, err := log.Lacks(ctx, tx); err != nil || !lacks {
		return err
	}
	return model.Errorf(model.Conflict, "the database has entries that the backup lacks, and its head does not verify "+
		"with this folder's %s; use the folder of a replica that works, or restore into an empty database", trustFile)
}

// replaceLedger replaces the ledger and the index, and adds the backup's check-ins and requests, in one transaction.
// If restored is set, the registry cannot start.
func (s *storage) replaceLedger(
	ctx context.Context, log *journal.Copy, files backup.Files, restored bool,
) (model.BackupSummary, error) {
	err := pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `LOCK ledger_head IN EXCLUSIVE MODE`); err != nil {
			return err
		}
		if err := checkAgainstDatabase(ctx, tx, s.journal.Anchor, log); err != nil {
			return err
		}
		if err := log.Store(ctx, tx, restored); err != nil {
			return err
		}
		if err := fleet.Restore(ctx, tx, files); err != nil {
			return err
		}
		if err := s.rebuildIndex(ctx, tx, log.Entries); err != nil || restored {
			return err
		}
		return s.queueAllAttachments(ctx, tx, true)
	})
	if err != nil {
		return model.BackupSummary{}, err
	}
	return s.visitBlobs(ctx, log, func(manifest.Digest, []byte) error { return nil })
}

func (s *storage) rebuildIndex(ctx context.Context, tx pgx.Tx, entries []ledger.Entry) error {
	if _, err := tx.Exec(ctx, `
		DELETE FROM publishers; DELETE FROM releases; DELETE FROM tool_names;
		DELETE FROM locked_packages`); err != nil {
		return err
	}
	if err := catalog.RebuildTable(ctx, tx, s.blobs, entries); err != nil {
		return err
	}
	all := newReplay()
	for _, e := range entries {
		all.add(e)
	}
	for _, e := range all.publishers {
		if err := indexPublisher(ctx, tx, e); err != nil {
			return err
		}
	}
	for _, release := range oldestFirst(all.releases) {
		if err := s.reindexRelease(ctx, tx, &release.row); err != nil {
			return err
		}
	}
	return nil
}

// reindexRelease writes only the release's own row if its manifest is damaged in storage, which an audit reports.
func (s *storage) reindexRelease(ctx context.Context, tx pgx.Tx, row *model.Release) error {
	m, err := readManifest(s.blobs, row.Digest)
	if err != nil && !errors.Is(err, oci.ErrCorrupt) {
		return err
	}
	batch := &pgx.Batch{}
	indexRelease(batch, row)
	if m != nil {
		indexPackages(batch, row.Entry, m)
	}
	if m != nil && row.ApprovalEntry != 0 {
		indexTools(batch, row.ApprovalEntry, m)
	}
	return tx.SendBatch(ctx, batch).Close()
}
