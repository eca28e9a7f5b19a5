package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/registry/backup"
	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/registry/internal/fleet"
	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/internal/pgserver"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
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

// Rotate changes the registry's key, and returns the new trust.json, which every client must add.
//
// With prepare it only adds the next key to trust.json, so that clients can trust that key before it signs.
// Otherwise the next key takes over, and the other keys stay valid only for the entries so far. Existing pins
// still verify, and a leaked key can sign nothing new. After a crash, run it again.
func Rotate(ctx context.Context, o Options, prepare bool) (ledger.Anchor, error) {
	return maintainExisting(ctx, o, func(s *storage) (ledger.Anchor, error) {
		anchor, err := s.dir.readAnchor()
		if err := cmp.Or(err, s.requireLedger(ctx)); err != nil {
			return anchor, err
		}
		resumed := s.dir.has(nextKeyFile)
		next, err := s.dir.readOrCreateKey(ctx, nextKeyFile)
		if err != nil {
			return anchor, err
		}
		if !hasKey(anchor, next) {
			status, err := journal.Head(ctx, s.db, anchor)
			if err != nil {
				return anchor, err
			}
			anchor.Keys = append(anchor.Keys, ledger.AnchorKey{Identity: next.Identity(), First: status.Size})
			if err := s.dir.writeAnchor(anchor); err != nil {
				return anchor, err
			}
		}
		// If the command is run with the settings of "assay serve", --kms names the key that is already in use.
		if anchor.Keys[len(anchor.Keys)-1].Identity != next.Identity() || !resumed && len(anchor.Current().Keys) == 1 {
			used := model.Errorf(model.Invalid, "this registry has used that key before; name a new one with --kms")
			return anchor, errors.Join(used, os.Remove(s.dir.path(nextKeyFile)))
		}
		if prepare {
			return anchor, nil
		}
		return s.useNextKey(ctx)
	})
}

// useNextKey records the next key in the ledger, retires the other keys in trust.json, and replaces the key file.
func (s *storage) useNextKey(ctx context.Context) (none ledger.Anchor, _ error) {
	if err := s.load(ctx, nextKeyFile); err != nil {
		return none, err
	}
	if err := s.journal.Start(ctx); err != nil {
		return none, err
	}
	l := newLedger(s.journal, &reserve.Table{DB: s.db})
	anchor, identity := s.journal.Anchor, s.journal.Key.Identity()
	first, err := write(ctx, l, func(w *journal.Write) (int64, error) {
		keys, err := fromState(ctx, l, w.View, func(s *state.State) map[signing.Identity]int64 {
			return maps.Clone(s.Keys)
		})
		if first, recorded := keys[identity]; err != nil || recorded {
			return first, err
		}
		e, err := w.Append(ctx, ledger.Entry{Action: ledger.KeyAdd, Actor: "registry", Key: &identity})
		return e.Index, err
	})
	if err != nil {
		return none, err
	}
	for i, key := range anchor.Keys {
		if key.Last == nil && key.Identity != identity {
			anchor.Keys[i].Last = new(first - 1)
		}
	}
	anchor.Keys = withoutUnused(anchor.Keys)
	err = cmp.Or(s.dir.writeAnchor(anchor), atomicwriter.WriteFile(s.dir.path(publicFile), identity.PEM(), 0o644))
	if err != nil {
		return none, err
	}
	return anchor, os.Rename(s.dir.path(nextKeyFile), s.dir.path(keyFile))
}

// withoutUnused drops the keys whose range has no entry, such as one that was prepared and never took over.
func withoutUnused(keys []ledger.AnchorKey) []ledger.AnchorKey {
	return slices.DeleteFunc(keys, func(k ledger.AnchorKey) bool { return k.Last != nil && *k.Last < k.First })
}

// StartEpoch lets a registry continue after it has lost entries, and returns the new trust.json. Clients refuse the
// registry until they add that file. The epoch must be above any that was ever used; 0 means the next one.
func StartEpoch(ctx context.Context, o Options, epoch int64) (ledger.Anchor, error) {
	return maintainExisting(ctx, o, func(s *storage) (none ledger.Anchor, _ error) {
		if err := cmp.Or(s.requireLedger(ctx), s.load(ctx, keyFile)); err != nil {
			return none, err
		}
		from := s.journal.Anchor
		epoch = cmp.Or(epoch, from.Epoch+1)
		if epoch <= from.Epoch {
			return none, model.Errorf(model.Invalid,
				"the registry is in epoch %d, so the new one must be higher", from.Epoch)
		}
		kept, err := s.entriesBefore(ctx, epoch)
		if err != nil {
			return none, err
		}
		// The withdrawal of an approved release may be among the lost entries, so no approval is attached again.
		err = pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error { return s.queueAllAttachments(ctx, tx, false) })
		if err != nil {
			return none, err
		}
		// This also replaces last-status.json. After a crash before trust.json is written, run the command again.
		s.journal.Anchor = anchorForEpoch(from, epoch, kept)
		if err := s.journal.StartEpoch(ctx, from); err != nil {
			return none, err
		}
		return s.journal.Anchor, s.dir.writeAnchor(s.journal.Anchor)
	})
}

// entriesBefore returns how many entries come before the epoch, even if a run that crashed has already started it.
func (s *storage) entriesBefore(ctx context.Context, epoch int64) (int64, error) {
	if started, err := journal.Head(ctx, s.db, anchorForEpoch(s.journal.Anchor, epoch, 0)); err == nil {
		return started.Size - 1, nil
	}
	status, err := journal.Head(ctx, s.db, s.journal.Anchor)
	return status.Size, err
}

// anchorForEpoch returns the anchor for a ledger that has only its first kept entries. If a rotation is among
// the lost entries, the new key takes over from there, and the old key stays retired.
func anchorForEpoch(a ledger.Anchor, epoch, kept int64) ledger.Anchor {
	a.Epoch, a.Keys = epoch, slices.Clone(a.Keys)
	for i, key := range a.Keys {
		a.Keys[i].First = min(key.First, kept)
		if key.Last != nil {
			a.Keys[i].Last = new(min(*key.Last, kept-1))
		}
	}
	a.Keys = withoutUnused(a.Keys)
	return a
}
