package registry

import (
	"context"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	// renewAfter is how old a status may be when a client asks for it. Renewing on demand leaves
	// no timer to miss, for example while the machine sleeps.
	renewAfter     = 10 * time.Second
	entriesPerPage = 1000
)

// Status returns a fresh status, for a client that holds a log of that size and that list of
// withdrawals. Both are zero for a new client.
func (r *Registry) Status(ctx context.Context, size int64, withdrawn manifest.Digest) (ledger.Update, error) {
	var age time.Duration
	answer := func(v *journal.View) (u ledger.Update, err error) {
		age, u.Status = time.Since(v.Status.Time).Abs(), v.Signed
		if u.Consistency, err = v.Consistency(ctx, size); err == nil && withdrawn != v.Status.Withdrawn {
			u.Withdrawn, err = v.EncodedWithdrawn(ctx)
		}
		return u, err
	}
	update, err := read(ctx, r, answer)
	if err != nil || age <= renewAfter {
		return update, err
	}
	if err := r.journal.Write(ctx, func(*journal.Write) error { return nil }); err != nil {
		// The older status still carries every withdrawal, and the client judges its age.
		r.log.Error("cannot renew the status", "error", err)
		return update, nil
	}
	return read(ctx, r, answer)
}

// Prove returns an entry, and its proof in the log of size entries.
func (r *Registry) Prove(ctx context.Context, entry, size int64) (ledger.Proof, error) {
	return read(ctx, r, func(v *journal.View) (ledger.Proof, error) {
		if entry < 0 || entry >= size || size > v.Status.Size {
			return ledger.Proof{}, model.Errorf(model.NotFound, "there is no entry %d in a ledger of %d entries; it has %d now", entry, size, v.Status.Size)
		}
		return v.Prove(ctx, entry, size)
	})
}

// Entries returns a page of the log from start on. It is empty past the end.
func (r *Registry) Entries(ctx context.Context, start int64) (ledger.Page, error) {
	return read(ctx, r, func(v *journal.View) (page ledger.Page, err error) {
		page.Entries, err = v.Entries(ctx, start, entriesPerPage)
		return page, err
	})
}
