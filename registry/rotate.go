package registry

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// maintain runs an operator's command on a registry's storage, without serving. A private Postgres
// that is running is used as it is.
func maintain[T any](ctx context.Context, o Options, f func(*Registry) (T, error)) (result T, err error) {
	service := filepath.ToSlash(filepath.Join(o.Dir, "postgres", "pg_service.conf"))
	running := "service=assay servicefile='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(service) + "'"
	if _, missing := os.Stat(service); missing == nil && o.DatabaseURL == "" {
		if conn, err := pgx.Connect(ctx, running); err == nil && conn.Close(ctx) == nil {
			o.DatabaseURL = running
		}
	}
	r := newRegistry(o)
	if err = r.openStorage(ctx); err == nil {
		result, err = f(r)
	}
	return result, errors.Join(public(err), r.Close())
}

// maintainExisting is [maintain] for a registry that must be there, so that a wrong folder is left alone.
func maintainExisting[T any](ctx context.Context, o Options, f func(*Registry) (T, error)) (result T, err error) {
	if _, err := newRegistry(o).readAnchor(); err != nil {
		return result, err
	}
	return maintain(ctx, o, f)
}

func (r *Registry) writeAnchor(a ledger.Anchor) error {
	if err := a.Check(); err != nil {
		return err
	}
	return atomicwriter.WriteFile(r.path(trustFile), a.Encode(), 0o644)
}

// withoutIdle drops the keys whose range holds no entry, such as one that was prepared and never took over.
func withoutIdle(keys []ledger.AnchorKey) []ledger.AnchorKey {
	return slices.DeleteFunc(keys, func(k ledger.AnchorKey) bool { return k.Last != nil && *k.Last < k.First })
}

// Rotate changes the registry's key, and returns the new trust.json, which every client must add.
//
// With prepare it only adds the next key to trust.json, so that clients can trust it before it signs.
// Otherwise the next key takes over, and the others keep only the entries so far: pins go on
// verifying, and a leaked key can vouch for nothing new. After a crash, run it again.
func Rotate(ctx context.Context, o Options, prepare bool) (ledger.Anchor, error) {
	return maintainExisting(ctx, o, func(r *Registry) (ledger.Anchor, error) {
		anchor, err := r.readAnchor()
		if err != nil {
			return anchor, err
		}
		if err := r.requireLedger(ctx); err != nil {
			return anchor, err
		}
		resumed := r.has(nextKeyFile)
		next, err := r.ensureKey(ctx, nextKeyFile)
		if err != nil {
			return anchor, err
		}
		if !slices.ContainsFunc(anchor.Keys, func(k ledger.AnchorKey) bool { return k.Identity == next.Identity() }) {
			status, err := journal.Head(ctx, r.db, anchor)
			if err != nil {
				return anchor, err
			}
			anchor.Keys = append(anchor.Keys, ledger.AnchorKey{Identity: next.Identity(), First: status.Size})
			if err := r.writeAnchor(anchor); err != nil {
				return anchor, err
			}
		}
		// With serve's own settings, the KMS's key is the present one.
		if anchor.Keys[len(anchor.Keys)-1].Identity != next.Identity() || !resumed && len(anchor.Current().Keys) == 1 {
			return anchor, errors.Join(model.Errorf(model.Invalid, "this registry has used that key before; name a new one with --kms"), os.Remove(r.path(nextKeyFile)))
		}
		if prepare {
			return anchor, nil
		}
		return r.takeOver(ctx)
	})
}

func (r *Registry) takeOver(ctx context.Context) (anchor ledger.Anchor, err error) {
	if err := r.load(ctx, nextKeyFile); err != nil {
		return anchor, err
	}
	if err := r.journal.Start(ctx); err != nil {
		return anchor, err
	}
	anchor, identity := r.Anchor(), r.journal.Key.Identity()
	first, err := write(ctx, r, func(w *journal.Write) (first int64, err error) {
		var logged bool
		if err := r.consult(ctx, w.View, func(m *mirror) { first, logged = m.keys[identity] }); err != nil || logged {
			return first, err
		}
		e, err := w.Append(ctx, ledger.Entry{Action: ledger.KeyAdd, Actor: "registry", Key: &identity})
		return e.Index, err
	})
	if err != nil {
		return anchor, err
	}
	for i, key := range anchor.Keys {
		if key.Last == nil && key.Identity != identity {
			anchor.Keys[i].Last = new(first - 1)
		}
	}
	anchor.Keys = withoutIdle(anchor.Keys)
	if err := cmp.Or(r.writeAnchor(anchor), atomicwriter.WriteFile(r.path(publicFile), identity.PEM(), 0o644)); err != nil {
		return anchor, err
	}
	return anchor, os.Rename(r.path(nextKeyFile), r.path(keyFile))
}
