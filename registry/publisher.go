package registry

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
)

// maxUnreviewed bounds what strangers can add to the ledger before an admin acts.
const maxUnreviewed = 1000

// RequestPublisher records a signed request to enrol, and leaves the publisher unreviewed.
// A request cannot be changed, so an admin approves what they were shown.
func (r *Registry) RequestPublisher(ctx context.Context, signed ledger.SignedEnrolment) (*ledger.Publisher, error) {
	request, err := signed.Open(r.Anchor().Origin)
	if err != nil {
		return nil, refuse(BadSignature, "%v", err)
	}
	return write(ctx, r, func(w *journal.Write) (*ledger.Publisher, error) {
		p := &ledger.Publisher{ID: request.Publisher, State: ledger.PublisherUnreviewed}
		if err := grant(ctx, w.View, p, request.Identity, request.Namespaces); err != nil {
			return nil, err
		}
		old, err := publisherByID(ctx, w.View, p.ID)
		switch {
		case err != nil:
			return nil, err
		case old != nil && old.State == ledger.PublisherBlocked:
			return nil, refuse(BlockedPublisher, "the publisher %s is blocked", p.ID)
		case old != nil && slices.Contains(old.Identities, request.Identity) && slices.Equal(old.Namespaces, p.Namespaces):
			return old, nil
		case old != nil:
			return nil, refuse(Conflict, "the publisher %s exists with another key or other namespaces; choose another id, or ask an admin", p.ID)
		}
		var waiting int
		if err := w.QueryRow(ctx, `SELECT count(*) FROM publishers WHERE state = $1`, p.State).Scan(&waiting); err != nil {
			return nil, err
		}
		if waiting >= maxUnreviewed {
			return nil, refuse(Conflict, "the limit of %d requests is waiting already; ask an admin to add you", maxUnreviewed)
		}
		if err := checkUnclaimed(ctx, w.View, p); err != nil {
			return nil, err
		}
		return p, recordPublisher(ctx, w, ledger.Entry{Action: ledger.PublisherRequest, Actor: "publisher:" + string(p.ID), Publisher: p})
	})
}

// A Grant lets one identity publish in namespaces, as a publisher.
type Grant struct {
	ledger.Signer
	Namespaces []ledger.Namespace `json:"namespaces"`
}

// AddPublisher approves a new publisher, or adds to an approved one.
func (r *Registry) AddPublisher(ctx context.Context, by Actor, g Grant) (*ledger.Publisher, error) {
	return write(ctx, r, func(w *journal.Write) (*ledger.Publisher, error) {
		p, err := publisherByID(ctx, w.View, g.Publisher)
		switch {
		case err != nil:
			return nil, err
		case p == nil || p.State == ledger.PublisherUnreviewed:
			// Anyone can ask for an id, so nothing of a request is kept.
			p = &ledger.Publisher{ID: g.Publisher, State: ledger.PublisherApproved}
		case p.State == ledger.PublisherBlocked:
			return nil, refuse(BlockedPublisher, "the publisher %s is blocked; add the key under another id, or approve the publisher again with the keys that it had", p.ID)
		}
		before := len(p.Identities) + len(p.Namespaces)
		if err := grant(ctx, w.View, p, g.Identity, g.Namespaces); err != nil || before == len(p.Identities)+len(p.Namespaces) {
			return p, err
		}
		return p, recordPublisher(ctx, w, ledger.Entry{Action: ledger.PublisherApprove, Actor: string(by), Publisher: p})
	})
}

// ApprovePublisher approves a request, or lifts a block. Quarantined releases stay so.
func (r *Registry) ApprovePublisher(ctx context.Context, by Actor, id ledger.PublisherID) (*ledger.Publisher, error) {
	return write(ctx, r, func(w *journal.Write) (*ledger.Publisher, error) {
		p, err := existingPublisher(ctx, w.View, id)
		if err != nil || p.State == ledger.PublisherApproved {
			return p, err
		}
		if p.State == ledger.PublisherUnreviewed {
			if err := checkUnclaimed(ctx, w.View, p); err != nil {
				return nil, err
			}
		}
		p.State = ledger.PublisherApproved
		return p, recordPublisher(ctx, w, ledger.Entry{Action: ledger.PublisherApprove, Actor: string(by), Publisher: p})
	})
}

// A Block is a blocked publisher, and the releases that blocking it has quarantined.
type Block struct {
	ledger.Publisher
	Quarantined []Release `json:"quarantined"`
}

// BlockPublisher blocks a publisher and quarantines its approved and pending releases, in one transaction.
func (r *Registry) BlockPublisher(ctx context.Context, by Actor, id ledger.PublisherID, reason string) (Block, error) {
	if err := checkReason(reason); err != nil {
		return Block{}, err
	}
	return write(ctx, r, func(w *journal.Write) (Block, error) {
		p, err := existingPublisher(ctx, w.View, id)
		if err != nil {
			return Block{}, err
		}
		if p.State != ledger.PublisherBlocked {
			p.State = ledger.PublisherBlocked
			if err := recordPublisher(ctx, w, ledger.Entry{Action: ledger.PublisherBlock, Actor: string(by), Reason: reason, Publisher: p}); err != nil {
				return Block{}, err
			}
		}
		rows, err := selectReleases(ctx, w.View, `WHERE publisher = $1 ORDER BY submit_entry`, id)
		if err != nil {
			return Block{}, err
		}
		changed, err := transition(ctx, w, rows, ledger.Entry{Action: ledger.ReleaseQuarantine, Actor: string(by), Reason: reason})
		return Block{Publisher: *p, Quarantined: changed}, err
	})
}

func existingPublisher(ctx context.Context, v *journal.View, id ledger.PublisherID) (*ledger.Publisher, error) {
	p, err := publisherByID(ctx, v, id)
	if err == nil && p == nil {
		err = refuse(NotFound, "there is no publisher %.80q", id)
	}
	return p, err
}

// Publishers returns up to [PageSize] publishers whose ids come after the one given.
func (r *Registry) Publishers(ctx context.Context, after ledger.PublisherID) ([]ledger.Publisher, error) {
	return read(ctx, r, func(v *journal.View) (list []ledger.Publisher, err error) {
		rows, _ := v.Query(ctx, `SELECT id FROM publishers WHERE id > $1 ORDER BY id LIMIT $2`, after, PageSize)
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
	})
}
