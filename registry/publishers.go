package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxUnreviewed bounds the requests that strangers can add to the ledger before an admin acts.
const maxUnreviewed = 1000

// Publishers keeps the record of who may publish, with which keys, and in which namespaces.
type Publishers struct {
	ledger   *Ledger
	releases *Releases
}

// Request records a signed request to enrol, and leaves the publisher unreviewed.
// A request cannot be changed, so an admin approves exactly what they were shown.
func (r *Publishers) Request(ctx context.Context, signed ledger.SignedEnrolment) (none model.PublisherInfo, _ error) {
	request, err := signed.Open(r.ledger.journal.Anchor.Origin, r.releases.sigstore.roots())
	if err != nil {
		return none, cmp.Or(r.releases.sigstore.missingRoot(err), model.Errorf(model.BadSignature, "%v", err))
	}
	return write(ctx, r.ledger, func(w *journal.Write) (model.PublisherInfo, error) {
		p, err := checkPublisher(ctx, w.View, ledger.Publisher{
			ID: request.Publisher, State: ledger.PublisherUnreviewed,
			Identities: []signing.Identity{request.Identity}, Namespaces: request.Namespaces,
		})
		if err != nil {
			return none, err
		}
		old, err := publisherByID(ctx, w.View, p.ID)
		switch {
		case err != nil:
		case old == nil:
			err = r.recordRequest(ctx, w, p)
		case old.State == ledger.PublisherBlocked:
			err = model.Errorf(model.BlockedPublisher, "the publisher %s is blocked", p.ID)
		case slices.Contains(old.Identities, request.Identity) && slices.Equal(old.Namespaces, p.Namespaces):
			p = *old
		default:
			err = model.Errorf(model.Conflict, "the publisher %s exists with another key or other namespaces; "+
				"choose another id, or ask an admin", p.ID)
		}
		if err != nil {
			return none, err
		}
		return r.info(ctx, w.View, p)
	})
}

func (r *Publishers) recordRequest(ctx context.Context, w *journal.Write, p ledger.Publisher) error {
	var waiting int
	if err := w.QueryRow(ctx, `SELECT count(*) FROM publishers WHERE state = $1`, p.State).Scan(&waiting); err != nil {
		return err
	}
	if waiting >= maxUnreviewed {
		return model.Errorf(model.QueueFull,
			"the limit of %d requests is waiting already; ask an admin to add you", maxUnreviewed)
	}
	if err := checkUnclaimed(ctx, w.View, p); err != nil {
		return err
	}
	e := ledger.Entry{Action: ledger.PublisherRequest, Actor: "publisher:" + string(p.ID), Publisher: &p}
	if err := recordPublisher(ctx, w, e); err != nil {
		return err
	}
	return r.releases.queueWebhook(ctx, w)
}

// Add approves a new publisher, or adds to an approved one.
func (r *Publishers) Add(ctx context.Context, by model.Actor, g model.Grant) (model.PublisherChange, error) {
	return r.edit(ctx, by, edit{id: g.Publisher, create: true}, func(_ *journal.View, p *ledger.Publisher) error {
		if p.State == ledger.PublisherBlocked {
			return model.Errorf(model.BlockedPublisher,
				"the publisher %s is blocked; mark any leaked key as that, then approve it again", p.ID)
		}
		if slices.Contains(p.Leaked, g.Identity) {
			return model.Errorf(model.RetiredKey, "%s is marked as leaked, which is final", g.Identity)
		}
		p.Identities = append(slices.Clip(p.Identities), g.Identity)
		p.Retired = review.Without(p.Retired, []signing.Identity{g.Identity})
		p.Namespaces = slices.Concat(p.Namespaces, g.Namespaces)
		p.Maintainers = slices.Concat(p.Maintainers, g.Maintainers)
		p.Curator = p.Curator || g.Curator
		return nil
	})
}

// Approve approves a request, or lifts a block. Quarantined releases stay quarantined.
func (r *Publishers) Approve(
	ctx context.Context, by model.Actor, id ledger.PublisherID,
) (model.PublisherChange, error) {
	return r.edit(ctx, by, edit{id: id}, func(v *journal.View, p *ledger.Publisher) error {
		p.State = ledger.PublisherApproved
		approvedBefore, err := fromState(ctx, r.ledger, v, func(s *state.State) bool { return s.EverApproved[id] })
		if err != nil || approvedBefore {
			return err
		}
		return checkUnclaimed(ctx, v, *p)
	})
}

// Block blocks a publisher and quarantines its approved and pending releases, in one transaction.
func (r *Publishers) Block(ctx context.Context, by model.Actor, b model.Block) (model.PublisherChange, error) {
	e := edit{id: b.Publisher, reason: b.Reason, dryRun: b.DryRun}
	return r.edit(ctx, by, e, func(_ *journal.View, p *ledger.Publisher) error {
		p.State = ledger.PublisherBlocked
		return review.CheckReason(b.Reason)
	})
}

// RetireKey stops a key from signing new releases. Its earlier releases stay in use, unless the key has leaked.
func (r *Publishers) RetireKey(ctx context.Context, by model.Actor, k model.Retirement) (model.PublisherChange, error) {
	e := edit{id: k.Publisher, reason: k.Reason, dryRun: k.DryRun}
	return r.edit(ctx, by, e, func(_ *journal.View, p *ledger.Publisher) error {
		identity, found := identityOf(p, k.Key)
		if !found {
			return model.Errorf(model.NotFound, "the publisher %s has no key %s", p.ID, k.Key)
		}
		p.Retired = append(slices.Clip(p.Retired), identity)
		if k.Leaked {
			p.Leaked = append(slices.Clip(p.Leaked), identity)
		} else if k.Reason == "" {
			return nil
		}
		return review.CheckReason(k.Reason)
	})
}

// Set changes what a publisher may do from now on. Its releases stay in use.
func (r *Publishers) Set(ctx context.Context, by model.Actor, s model.Settings) (model.PublisherChange, error) {
	return r.edit(ctx, by, edit{id: s.Publisher}, func(_ *journal.View, p *ledger.Publisher) error {
		p.Namespaces, p.Maintainers = *cmp.Or(s.Namespaces, &p.Namespaces), *cmp.Or(s.Maintainers, &p.Maintainers)
		p.Curator, p.PackageUpdates = *cmp.Or(s.Curator, &p.Curator), *cmp.Or(s.PackageUpdates, &p.PackageUpdates)
		return nil
	})
}

type edit struct {
	id ledger.PublisherID
	// create allows a new publisher. It also ignores an unreviewed request, because anyone can request any id.
	create bool
	reason string
	dryRun bool
}

// edit changes one publisher in a transaction of its own.
func (r *Publishers) edit(
	ctx context.Context, by model.Actor, e edit, change func(*journal.View, *ledger.Publisher) error,
) (model.PublisherChange, error) {
	c, err := writeUnless(ctx, r.ledger, e.dryRun, func(w *journal.Write) (none model.PublisherChange, _ error) {
		find, next := existingPublisher, ledger.Publisher{ID: e.id, State: ledger.PublisherApproved}
		if e.create {
			find = publisherByID
		}
		old, err := find(ctx, w.View, e.id)
		if err != nil {
			return none, err
		}
		if old != nil && (!e.create || old.State != ledger.PublisherUnreviewed) {
			next = *old
		}
		if err := change(w.View, &next); err != nil {
			return none, err
		}
		return r.replace(ctx, w, by, *cmp.Or(old, &ledger.Publisher{}), next, e.reason)
	})
	if err != nil || len(c.Quarantined) > 0 || c.State == ledger.PublisherBlocked {
		return c, err
	}
	c.PublisherInfo, err = readState(ctx, r.ledger, func(s *state.State) model.PublisherInfo {
		return s.PublisherInfo(c.Publisher)
	})
	return c, err
}

// replace is the one way in which an admin changes a publisher. It records next in place of old, which is zero for
// a new publisher. It quarantines the releases of a blocked publisher, and those that a leaked key has signed.
func (r *Publishers) replace(
	ctx context.Context, w *journal.Write, by model.Actor, old, next ledger.Publisher, reason string,
) (c model.PublisherChange, err error) {
	if next, err = checkPublisher(ctx, w.View, next); err != nil {
		return c, err
	}
	changes, widens := review.ComparePublishers(old, next)
	c.Publisher, c.Changes = next, changes
	if widens {
		if err := review.CheckNotMaintainer(by, next.ID, slices.Concat(old.Maintainers, next.Maintainers)); err != nil {
			return c, err
		}
	}
	blocked := next.State == ledger.PublisherBlocked
	if len(changes) > 0 {
		e := ledger.Entry{Action: ledger.PublisherUpdate, Actor: string(by), Reason: reason, Publisher: &next}
		if next.State != old.State && blocked {
			e.Action = ledger.PublisherBlock
		} else if next.State != old.State {
			e.Action = ledger.PublisherApprove
		}
		if err := recordPublisher(ctx, w, e); err != nil {
			return c, err
		}
	}
	if !blocked && len(next.Leaked) == len(old.Leaked) {
		return c, nil
	}
	rows, err := r.releases.inUse(ctx, w.View, func(row model.Release) bool { return row.Publisher == next.ID })
	if err != nil {
		return c, err
	}
	for _, row := range rows {
		submission, err := proveSubmission(ctx, w.View, &row)
		if err != nil {
			return c, err
		}
		if blocked || slices.Contains(next.Leaked, submission.Identity) {
			c.Quarantined = append(c.Quarantined, row)
		}
	}
	return c, r.releases.quarantine(ctx, w, c.Quarantined, by, reason)
}

// checkPublisher returns a record in its normal form, and refuses one with a key of another publisher.
func checkPublisher(ctx context.Context, v *journal.View, p ledger.Publisher) (ledger.Publisher, error) {
	p, err := review.NormalizePublisher(p)
	if err != nil {
		return p, err
	}
	for _, identity := range review.AllIdentities(p) {
		owner, err := publisherByKey(ctx, v, identity.Fingerprint())
		if err != nil {
			return p, err
		}
		if owner != nil && owner.ID != p.ID {
			return p, model.Errorf(model.Conflict,
				"%s belongs to the publisher %s, and a key has one publisher", identity, owner.ID)
		}
	}
	return p, nil
}

// List returns up to [model.PageSize] publishers whose ids come after the given one.
// Those that wait for review come with the names that they resemble.
func (r *Publishers) List(ctx context.Context, after ledger.PublisherID) ([]model.PublisherInfo, error) {
	return r.list(ctx, `WHERE id > $1 ORDER BY id LIMIT $2`, after, model.PageSize)
}

// Requests returns the oldest publishers that wait for review, up to [model.PageSize].
func (r *Publishers) Requests(ctx context.Context) ([]model.PublisherInfo, error) {
	return r.list(ctx, `WHERE state = $1 ORDER BY entry LIMIT $2`, ledger.PublisherUnreviewed, model.PageSize)
}

func (r *Publishers) list(ctx context.Context, clause string, args ...any) ([]model.PublisherInfo, error) {
	return read(ctx, r.ledger, func(v *journal.View) ([]model.PublisherInfo, error) {
		publishers, err := selectPublishers(ctx, v, clause, args...)
		if err != nil {
			return nil, err
		}
		return collect(publishers, func(p ledger.Publisher) (model.PublisherInfo, error) {
			if p.State != ledger.PublisherUnreviewed {
				return model.PublisherInfo{Publisher: p}, nil
			}
			return r.info(ctx, v, p)
		})
	})
}

// Details returns one publisher, with the releases that a block would quarantine.
func (r *Publishers) Details(ctx context.Context, id ledger.PublisherID) (model.PublisherDetails, error) {
	return read(ctx, r.ledger, func(v *journal.View) (d model.PublisherDetails, err error) {
		if d.Last, err = publisherEntry(ctx, v, `WHERE id = $1`, string(id)); err != nil || d.Last.Publisher == nil {
			return d, cmp.Or(err, noPublisher(id))
		}
		if d.PublisherInfo, err = r.info(ctx, v, *d.Last.Publisher); err == nil {
			d.InUse, err = r.releases.inUse(ctx, v, func(row model.Release) bool { return row.Publisher == id })
		}
		return d, err
	})
}

func (r *Publishers) info(ctx context.Context, v *journal.View, p ledger.Publisher) (model.PublisherInfo, error) {
	return fromState(ctx, r.ledger, v, func(s *state.State) model.PublisherInfo { return s.PublisherInfo(p) })
}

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

// holderOf returns one of the namespaces that an approved publisher other than except holds, and that publisher.
func holderOf(
	ctx context.Context, v *journal.View, except ledger.PublisherID, namespaces ...ledger.Namespace,
) (namespace ledger.Namespace, holder ledger.PublisherID, err error) {
	err = v.QueryRow(ctx, `
		SELECT namespace, id FROM namespaces JOIN publishers ON id = publisher
		WHERE namespace = ANY($1) AND id <> $2 AND state = $3 LIMIT 1`,
		namespaces, except, ledger.PublisherApproved).Scan(&namespace, &holder)
	return namespace, holder, ignoreNoRows(err)
}

// checkUnclaimed refuses namespaces that another approved publisher holds.
func checkUnclaimed(ctx context.Context, v *journal.View, p ledger.Publisher) error {
	namespace, holder, err := holderOf(ctx, v, p.ID, p.Namespaces...)
	if holder != "" {
		err = model.Errorf(model.Conflict, `the namespace %s belongs to the publisher %s; `+
			`only an admin can share it, with "assay publisher add"`, namespace, holder)
	}
	return err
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
	batch.Queue(`INSERT INTO publishers (id, state, entry) VALUES ($1, $2, $3)`, p.ID, p.State, e.Index)
	for _, key := range review.AllIdentities(*p) {
		batch.Queue(`INSERT INTO identities (fingerprint, publisher) VALUES ($1, $2)`, key.Fingerprint().String(), p.ID)
	}
	for _, namespace := range p.Namespaces {
		batch.Queue(`INSERT INTO namespaces (namespace, publisher) VALUES ($1, $2)`, namespace, p.ID)
	}
	return tx.SendBatch(ctx, batch).Close()
}
