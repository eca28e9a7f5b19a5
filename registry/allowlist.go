package registry

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// findPublisher follows the row that the query finds to the record in the ledger, or returns nil.
func findPublisher(ctx context.Context, v *journal.View, query, key string) (*ledger.Publisher, error) {
	var id ledger.PublisherID
	var state ledger.PublisherState
	var index int64
	err := v.QueryRow(ctx, `SELECT id, state, entry FROM publishers `+query, key).Scan(&id, &state, &index)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	e, err := v.Entry(ctx, index)
	if err != nil {
		return nil, err
	}
	if e.Publisher == nil || e.Publisher.ID != id || e.Publisher.State != state {
		return nil, fmt.Errorf("%w: the row of the publisher %q is not what entry %d says", journal.ErrCorrupt, id, index)
	}
	return e.Publisher, nil
}

func publisherByID(ctx context.Context, v *journal.View, id ledger.PublisherID) (*ledger.Publisher, error) {
	return findPublisher(ctx, v, `WHERE id = $1`, string(id))
}

func publisherByKey(ctx context.Context, v *journal.View, fingerprint manifest.Digest) (*ledger.Publisher, error) {
	return findPublisher(ctx, v, `JOIN identities ON publisher = id WHERE fingerprint = $1`, fingerprint.String())
}

func existingPublisher(ctx context.Context, v *journal.View, id ledger.PublisherID) (*ledger.Publisher, error) {
	p, err := publisherByID(ctx, v, id)
	if err == nil && p == nil {
		err = model.Errorf(model.NotFound, "there is no publisher %.80q", id)
	}
	return p, err
}

// publishersAfter returns up to limit publishers whose ids come after the one given.
func publishersAfter(ctx context.Context, v *journal.View, after ledger.PublisherID, limit int) (list []ledger.Publisher, err error) {
	rows, _ := v.Query(ctx, `SELECT id FROM publishers WHERE id > $1 ORDER BY id LIMIT $2`, after, limit)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[ledger.PublisherID])
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		p, err := existingPublisher(ctx, v, id)
		if err != nil {
			return nil, err
		}
		list = append(list, *p)
	}
	return list, nil
}

// holderOf returns one of the namespaces that an approved publisher other than except holds, and that publisher.
func holderOf(ctx context.Context, v *journal.View, except ledger.PublisherID, namespaces ...ledger.Namespace) (namespace ledger.Namespace, holder ledger.PublisherID, err error) {
	err = v.QueryRow(ctx, `
		SELECT namespace, id FROM namespaces JOIN publishers ON id = publisher
		WHERE namespace = ANY($1) AND id <> $2 AND state = $3 LIMIT 1`, namespaces, except, ledger.PublisherApproved).Scan(&namespace, &holder)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return namespace, holder, err
}

// checkUnclaimed refuses namespaces that another approved publisher holds.
func checkUnclaimed(ctx context.Context, v *journal.View, p ledger.Publisher) error {
	namespace, holder, err := holderOf(ctx, v, p.ID, p.Namespaces...)
	if holder != "" {
		err = model.Errorf(model.Conflict, `the namespace %s belongs to the publisher %s; only an admin can share it, with "assay publisher add"`, namespace, holder)
	}
	return err
}

// recordPublisher logs a publisher's new record, and indexes it.
func recordPublisher(ctx context.Context, w *journal.Write, e ledger.Entry) error {
	e, err := w.Append(ctx, e)
	if err != nil {
		return err
	}
	return indexPublisher(ctx, w, e)
}

func indexPublisher(ctx context.Context, tx pgx.Tx, e ledger.Entry) error {
	p := e.Publisher
	batch := &pgx.Batch{}
	batch.Queue(`DELETE FROM publishers WHERE id = $1`, p.ID)
	batch.Queue(`INSERT INTO publishers (id, state, entry) VALUES ($1, $2, $3)`, p.ID, p.State, e.Index)
	for _, identity := range allIdentities(*p) {
		batch.Queue(`INSERT INTO identities (fingerprint, publisher) VALUES ($1, $2)`, identity.Fingerprint().String(), p.ID)
	}
	for _, namespace := range p.Namespaces {
		batch.Queue(`INSERT INTO namespaces (namespace, publisher) VALUES ($1, $2)`, namespace, p.ID)
	}
	return tx.SendBatch(ctx, batch).Close()
}
