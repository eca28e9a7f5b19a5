package registry

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/reserve"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

// This file has the two commands that change trust.json: a new key, and a new epoch.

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
