package registry

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// StartEpoch lets a registry that has lost entries go on, and returns the new trust.json. Clients refuse
// it until they add that. The epoch must be above any that was ever used; 0 means the next one.
func StartEpoch(ctx context.Context, o Options, epoch int64) (ledger.Anchor, error) {
	return maintainExisting(ctx, o, func(r *Registry) (ledger.Anchor, error) {
		if err := cmp.Or(r.requireLedger(ctx), r.load(ctx, keyFile)); err != nil {
			return ledger.Anchor{}, err
		}
		from := r.Anchor()
		if epoch = cmp.Or(epoch, from.Epoch+1); epoch <= from.Epoch {
			return from, model.Errorf(model.Invalid, "the registry is in epoch %d, so the new one must be higher", from.Epoch)
		}
		kept, err := r.entriesBefore(ctx, epoch)
		if err != nil {
			return from, err
		}
		// An approved release may be one whose withdrawal was lost, so its approval is not attached again.
		if err := pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error { return r.reattachAll(ctx, tx, false) }); err != nil {
			return from, err
		}
		// This also replaces last-status.json. After a crash before trust.json follows, run it again.
		r.journal.Anchor = cutBack(from, epoch, kept)
		if err := r.journal.StartEpoch(ctx, from); err != nil {
			return from, err
		}
		return r.Anchor(), r.writeAnchor(r.Anchor())
	})
}

// entriesBefore returns the size of the log from which the epoch starts, or has started before a crash.
func (r *Registry) entriesBefore(ctx context.Context, epoch int64) (int64, error) {
	if started, err := journal.Head(ctx, r.db, cutBack(r.Anchor(), epoch, 0)); err == nil {
		return started.Size - 1, nil
	}
	status, err := journal.Head(ctx, r.db, r.Anchor())
	return status.Size, err
}

// cutBack returns the anchor for a log that has kept only so many entries. If a rotation is among
// the lost ones, the new key takes over from there, and the old one stays retired.
func cutBack(a ledger.Anchor, epoch, kept int64) ledger.Anchor {
	a.Epoch, a.Keys = epoch, slices.Clone(a.Keys)
	for i, key := range a.Keys {
		if a.Keys[i].First = min(key.First, kept); key.Last != nil {
			a.Keys[i].Last = new(min(*key.Last, kept-1))
		}
	}
	a.Keys = withoutIdle(a.Keys)
	return a
}
