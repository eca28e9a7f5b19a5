package registry

import (
	"cmp"
	"context"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

// maxUnreviewed bounds what strangers can add to the ledger before an admin acts.
const maxUnreviewed = 1000

// RequestPublisher records a signed request to enrol, and leaves the publisher unreviewed.
// A request cannot be changed, so an admin approves what they were shown.
func (r *Registry) RequestPublisher(ctx context.Context, signed ledger.SignedEnrolment) (model.PublisherInfo, error) {
	request, err := signed.Open(r.Anchor().Origin, r.roots())
	if err != nil {
		return model.PublisherInfo{}, cmp.Or(r.unchecked(err), model.Errorf(model.BadSignature, "%v", err))
	}
	return write(ctx, r, func(w *journal.Write) (model.PublisherInfo, error) {
		p, err := normal(ctx, w.View, ledger.Publisher{
			ID: request.Publisher, State: ledger.PublisherUnreviewed, Identities: []signing.Identity{request.Identity}, Namespaces: request.Namespaces,
		})
		if err != nil {
			return model.PublisherInfo{}, err
		}
		old, err := publisherByID(ctx, w.View, p.ID)
		switch {
		case err != nil:
		case old == nil:
			err = r.queueRequest(ctx, w, p)
		case old.State == ledger.PublisherBlocked:
			err = model.Errorf(model.BlockedPublisher, "the publisher %s is blocked", p.ID)
		case slices.Contains(old.Identities, request.Identity) && slices.Equal(old.Namespaces, p.Namespaces):
			p = *old
		default:
			err = model.Errorf(model.Conflict, "the publisher %s exists with another key or other namespaces; choose another id, or ask an admin", p.ID)
		}
		if err != nil {
			return model.PublisherInfo{}, err
		}
		return r.enrolled(ctx, w.View, p)
	})
}

func (r *Registry) queueRequest(ctx context.Context, w *journal.Write, p ledger.Publisher) error {
	var waiting int
	if err := w.QueryRow(ctx, `SELECT count(*) FROM publishers WHERE state = $1`, p.State).Scan(&waiting); err != nil {
		return err
	}
	if waiting >= maxUnreviewed {
		return model.Errorf(model.QueueFull, "the limit of %d requests is waiting already; ask an admin to add you", maxUnreviewed)
	}
	if err := checkUnclaimed(ctx, w.View, p); err != nil {
		return err
	}
	if err := recordPublisher(ctx, w, ledger.Entry{Action: ledger.PublisherRequest, Actor: "publisher:" + string(p.ID), Publisher: &p}); err != nil {
		return err
	}
	return r.notify(ctx, w)
}

type editOptions struct {
	// create lets the edit begin from an empty record.
	create bool
	reason string
	dryRun bool
}

// editPublisher amends one publisher in a transaction of its own. Only with create may it be new,
// and then edit starts from nothing: anyone can ask for an id, so nothing of a request is kept.
func (r *Registry) editPublisher(
	ctx context.Context, by model.Actor, id ledger.PublisherID, o editOptions, edit func(*journal.View, *ledger.Publisher) error,
) (model.PublisherChange, error) {
	a, err := writeUnless(ctx, r, o.dryRun, func(w *journal.Write) (model.PublisherChange, error) {
		find, next := existingPublisher, ledger.Publisher{ID: id, State: ledger.PublisherApproved}
		if o.create {
			find = publisherByID
		}
		old, err := find(ctx, w.View, id)
		if err != nil {
			return model.PublisherChange{}, err
		}
		if old != nil && (!o.create || old.State != ledger.PublisherUnreviewed) {
			next = *old
		}
		if err := edit(w.View, &next); err != nil {
			return model.PublisherChange{}, err
		}
		return r.amend(ctx, w, by, old, next, o.reason)
	})
	if err != nil || len(a.Quarantined) > 0 || a.State == ledger.PublisherBlocked {
		return a, err
	}
	a.PublisherInfo, err = read(ctx, r, func(v *journal.View) (model.PublisherInfo, error) { return r.enrolled(ctx, v, a.Publisher) })
	return a, err
}

// AddPublisher approves a new publisher, or adds to an approved one.
func (r *Registry) AddPublisher(ctx context.Context, by model.Actor, g model.Grant) (model.PublisherChange, error) {
	o := editOptions{create: true}
	return r.editPublisher(ctx, by, g.Publisher, o, func(_ *journal.View, p *ledger.Publisher) error {
		if p.State == ledger.PublisherBlocked {
			return model.Errorf(model.BlockedPublisher, "the publisher %s is blocked; mark any leaked key as that, then approve it again", p.ID)
		}
		if slices.Contains(p.Leaked, g.Identity) {
			return model.Errorf(model.RetiredKey, "%s is marked as leaked, which is final", g.Identity)
		}
		p.Identities, p.Retired = append(slices.Clip(p.Identities), g.Identity), without(p.Retired, []signing.Identity{g.Identity})
		p.Namespaces, p.Maintainers = slices.Concat(p.Namespaces, g.Namespaces), slices.Concat(p.Maintainers, g.Maintainers)
		p.Curator = p.Curator || g.Curator
		return nil
	})
}

// ApprovePublisher approves a request, or lifts a block. Quarantined releases stay so.
func (r *Registry) ApprovePublisher(ctx context.Context, by model.Actor, id ledger.PublisherID) (model.PublisherChange, error) {
	return r.editPublisher(ctx, by, id, editOptions{}, func(v *journal.View, p *ledger.Publisher) error {
		var vetted bool
		p.State = ledger.PublisherApproved
		if err := r.consult(ctx, v, func(m *mirror) { vetted = m.vetted[id] }); err != nil || vetted {
			return err
		}
		return checkUnclaimed(ctx, v, *p)
	})
}

// BlockPublisher blocks a publisher and quarantines its approved and pending releases, in one transaction.
func (r *Registry) BlockPublisher(ctx context.Context, by model.Actor, b model.Block) (model.PublisherChange, error) {
	o := editOptions{reason: b.Reason, dryRun: b.DryRun}
	return r.editPublisher(ctx, by, b.Publisher, o, func(_ *journal.View, p *ledger.Publisher) error {
		p.State = ledger.PublisherBlocked
		return checkReason(b.Reason)
	})
}

// RetireKey keeps a key from signing anything new. Unless it has leaked, its releases stand.
func (r *Registry) RetireKey(ctx context.Context, by model.Actor, end model.Retirement) (model.PublisherChange, error) {
	o := editOptions{reason: end.Reason, dryRun: end.DryRun}
	return r.editPublisher(ctx, by, end.Publisher, o, func(_ *journal.View, p *ledger.Publisher) error {
		identity, found := identityOf(p, end.Key)
		if !found {
			return model.Errorf(model.NotFound, "the publisher %s has no key %s", p.ID, end.Key)
		}
		if p.Retired = append(slices.Clip(p.Retired), identity); end.Leaked {
			p.Leaked = append(slices.Clip(p.Leaked), identity)
		} else if end.Reason == "" {
			return nil
		}
		return checkReason(end.Reason)
	})
}

// SetPublisher changes what a publisher may do from now on. Its releases stand.
func (r *Registry) SetPublisher(ctx context.Context, by model.Actor, s model.Settings) (model.PublisherChange, error) {
	return r.editPublisher(ctx, by, s.Publisher, editOptions{}, func(_ *journal.View, p *ledger.Publisher) error {
		p.Namespaces, p.Maintainers = *cmp.Or(s.Namespaces, &p.Namespaces), *cmp.Or(s.Maintainers, &p.Maintainers)
		p.Curator, p.PackageUpdates = *cmp.Or(s.Curator, &p.Curator), *cmp.Or(s.PackageUpdates, &p.PackageUpdates)
		return nil
	})
}

// Publishers returns up to [PageSize] publishers whose ids come after the one given. Those that
// wait for review come with what they resemble.
func (r *Registry) Publishers(ctx context.Context, after ledger.PublisherID) ([]model.PublisherInfo, error) {
	return read(ctx, r, func(v *journal.View) (list []model.PublisherInfo, err error) {
		publishers, err := publishersAfter(ctx, v, after, model.PageSize)
		for _, p := range publishers {
			e := model.PublisherInfo{Publisher: p}
			if p.State == ledger.PublisherUnreviewed {
				if e, err = r.enrolled(ctx, v, p); err != nil {
					return nil, err
				}
			}
			list = append(list, e)
		}
		return list, err
	})
}
