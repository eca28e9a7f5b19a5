package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// publisherEntry finds a publisher's row, and returns the proven entry that it refers to. Without a row, that is zero.
func publisherEntry(ctx context.Context, v *journal.View, clause, key string) (none ledger.Entry, _ error) {
	var row ledger.Publisher
	var index int64
	err := v.QueryRow(ctx, `SELECT id, state, entry FROM publishers `+clause, key).Scan(&row.ID, &row.State, &index)
	if err != nil {
		return none, ignoreNoRows(err)
	}
	e, err := v.Entry(ctx, index)
	if err == nil && (e.Publisher == nil || e.Publisher.ID != row.ID || e.Publisher.State != row.State) {
		return none, fmt.Errorf("%w: the row of the publisher %q is not what entry %d says",
			journal.ErrCorrupt, row.ID, index)
	}
	return e, err
}

func ignoreNoRows(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return err
}

// publisherByID returns nil if there is no such publisher.
func publisherByID(ctx context.Context, v *journal.View, id ledger.PublisherID) (*ledger.Publisher, error) {
	e, err := publisherEntry(ctx, v, `WHERE id = $1`, string(id))
	return e.Publisher, err
}

// publisherByKey returns nil if no publisher has the key.
func publisherByKey(ctx context.Context, v *journal.View, fingerprint manifest.Digest) (*ledger.Publisher, error) {
	e, err := publisherEntry(ctx, v, `JOIN identities ON publisher = id WHERE fingerprint = $1`, fingerprint.String())
	return e.Publisher, err
}

func existingPublisher(ctx context.Context, v *journal.View, id ledger.PublisherID) (*ledger.Publisher, error) {
	p, err := publisherByID(ctx, v, id)
	if err == nil && p == nil {
		err = noPublisher(id)
	}
	return p, err
}

func noPublisher(id ledger.PublisherID) error {
	return model.Errorf(model.NotFound, "there is no publisher %.80q", id)
}

// selectPublishers returns the proven record of each publisher that the SQL clause selects.
func selectPublishers(ctx context.Context, v *journal.View, clause string, args ...any) ([]ledger.Publisher, error) {
	rows, _ := v.Query(ctx, `SELECT id FROM publishers `+clause, args...)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[ledger.PublisherID])
	if err != nil {
		return nil, err
	}
	return collect(ids, func(id ledger.PublisherID) (ledger.Publisher, error) {
		p, err := existingPublisher(ctx, v, id)
		return *cmp.Or(p, &ledger.Publisher{}), err
	})
}

// recordPublisher appends a publisher's new record to the ledger, and stores its rows.
func recordPublisher(ctx context.Context, w *journal.Write, e ledger.Entry) error {
	e, err := w.Append(ctx, e)
	if err != nil {
		return err
	}
	return indexPublisher(ctx, w, e)
}

func indexPublisher(ctx context.Context, tx pgx.Tx, e ledger.Entry) error {
	p, batch := e.Publisher, &pgx.Batch{}
	batch.Queue(`DELETE FROM publishers WHERE id = $1`, p.ID)
	if p.State == ledger.PublisherRefused {
		return tx.SendBatch(ctx, batch).Close()
	}
	batch.Queue(`INSERT INTO publishers (id, state, entry) VALUES ($1, $2, $3)`, p.ID, p.State, e.Index)
	for _, key := range review.AllIdentities(*p) {
		batch.Queue(`INSERT INTO identities (fingerprint, publisher) VALUES ($1, $2)`, key.Fingerprint().String(), p.ID)
	}
	for _, namespace := range p.Namespaces {
		batch.Queue(`INSERT INTO namespaces (namespace, publisher) VALUES ($1, $2)`, namespace, p.ID)
	}
	return tx.SendBatch(ctx, batch).Close()
}
