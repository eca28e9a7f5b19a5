package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxGrants bounds a publisher's identities, and its namespaces.
const maxGrants = 100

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

// admit returns the publisher and identity with that fingerprint, if the allowlist lets it push.
func admit(ctx context.Context, v *journal.View, fingerprint manifest.Digest) (*ledger.Publisher, ledger.Signer, error) {
	p, err := publisherByKey(ctx, v, fingerprint)
	if err != nil {
		return nil, ledger.Signer{}, err
	}
	i := -1
	if p != nil {
		i = slices.IndexFunc(p.Identities, func(id signing.Identity) bool { return id.Fingerprint() == fingerprint })
	}
	switch {
	case i < 0:
		return nil, ledger.Signer{}, refuse(UnknownPublisher, "unknown publisher: the key %s is not on this registry's allowlist", fingerprint)
	case p.State == ledger.PublisherUnreviewed:
		return nil, ledger.Signer{}, refuse(UnreviewedPublisher, "the publisher %s is unreviewed: an admin has not approved it yet", p.ID)
	case p.State != ledger.PublisherApproved:
		return nil, ledger.Signer{}, refuse(BlockedPublisher, "the publisher %s is blocked", p.ID)
	}
	return p, ledger.Signer{Publisher: p.ID, Identity: p.Identities[i]}, nil
}

// admitName is [admit] for one server's name.
func admitName(ctx context.Context, v *journal.View, fingerprint manifest.Digest, name manifest.Name) (ledger.Signer, error) {
	p, signer, err := admit(ctx, v, fingerprint)
	if err == nil && !slices.Contains(p.Namespaces, ledger.Namespace(name.Namespace())) {
		err = refuse(WrongNamespace, "the publisher %s may not publish in the namespace %s; it has %v", p.ID, name.Namespace(), p.Namespaces)
	}
	return signer, err
}

// grant adds an identity and namespaces to a record.
func grant(ctx context.Context, v *journal.View, p *ledger.Publisher, identity signing.Identity, namespaces []ledger.Namespace) error {
	if _, err := ledger.ParsePublisherID(string(p.ID)); err != nil {
		return refuse(Invalid, "%v", err)
	}
	if err := identity.Check(); err != nil {
		return refuse(Invalid, "the publisher's key: %v", err)
	}
	owner, err := publisherByKey(ctx, v, identity.Fingerprint())
	if err != nil {
		return err
	}
	if owner != nil && owner.ID != p.ID {
		return refuse(Conflict, "that key belongs to the publisher %s, and a key has one publisher", owner.ID)
	}
	if !slices.Contains(p.Identities, identity) {
		p.Identities = append(p.Identities, identity)
	}
	p.Namespaces = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Namespaces, namespaces))))
	if len(p.Namespaces) == 0 || max(len(p.Namespaces), len(p.Identities)) > maxGrants {
		return refuse(Invalid, "a publisher has at least one namespace, and at most %d namespaces and as many keys", maxGrants)
	}
	for _, n := range p.Namespaces {
		if parsed, err := ledger.ParseNamespace(string(n)); err != nil || parsed != n {
			return refuse(Invalid, "%.80q is not a namespace in lower case", n)
		}
	}
	return nil
}

// checkUnclaimed refuses namespaces that another approved publisher holds.
func checkUnclaimed(ctx context.Context, v *journal.View, p *ledger.Publisher) error {
	var namespace, holder string
	err := v.QueryRow(ctx, `
		SELECT namespace, id FROM namespaces JOIN publishers ON id = publisher
		WHERE namespace = ANY($1) AND id <> $2 AND state = $3 LIMIT 1`, p.Namespaces, p.ID, ledger.PublisherApproved).Scan(&namespace, &holder)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	return refuse(Conflict, `the namespace %s belongs to the publisher %s; only an admin can share it, with "assay publisher add"`, namespace, holder)
}

// recordPublisher logs a publisher's new record, and indexes it.
func recordPublisher(ctx context.Context, w *journal.Write, e ledger.Entry) error {
	e, err := w.Append(ctx, e)
	if err != nil {
		return err
	}
	p := e.Publisher
	batch := &pgx.Batch{}
	batch.Queue(`DELETE FROM publishers WHERE id = $1`, p.ID)
	batch.Queue(`INSERT INTO publishers (id, state, entry) VALUES ($1, $2, $3)`, p.ID, p.State, e.Index)
	for _, identity := range p.Identities {
		batch.Queue(`INSERT INTO identities (fingerprint, publisher) VALUES ($1, $2)`, identity.Fingerprint().String(), p.ID)
	}
	for _, namespace := range p.Namespaces {
		batch.Queue(`INSERT INTO namespaces (namespace, publisher) VALUES ($1, $2)`, namespace, p.ID)
	}
	return w.SendBatch(ctx, batch).Close()
}
