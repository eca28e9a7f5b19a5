package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

// maxUnreviewed bounds the requests that strangers can add to the ledger before an admin acts.
const maxUnreviewed = 1000

// Publishers keeps the record of who may publish, with which keys, and in which namespaces.
type Publishers struct {
	ledger   *Ledger
	releases *Releases
	code     *Code
	shown    lastShown
}

// Request records a signed request to enrol, and leaves the publisher unreviewed.
// A request cannot be changed, but another may take its id once it has been refused.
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
	if err := checkUnclaimed(ctx, r.ledger, w.View, p); err != nil {
		return err
	}
	e := ledger.Entry{Action: ledger.PublisherRequest, Actor: "publisher:" + string(p.ID), Publisher: &p}
	if err := recordPublisher(ctx, w, e); err != nil {
		return err
	}
	r.releases.queueWebhook(w)
	return nil
}

// Add approves a new publisher, or adds to an approved one.
func (r *Publishers) Add(ctx context.Context, by model.Actor, g model.Grant) (model.PublisherChange, error) {
	return r.edit(ctx, by, edit{id: g.Publisher, create: true}, func(w *journal.Write, p *ledger.Publisher) error {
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
		if g.Transfer {
			return r.takeNamespaces(ctx, w, by, g)
		}
		return nil
	})
}

// Approve approves a request, or lifts a block. Lifting restores the state before the block, so a request that was
// never approved waits again. Quarantined releases stay quarantined.
func (r *Publishers) Approve(
	ctx context.Context, by model.Actor, d model.PublisherDecision,
) (model.PublisherChange, error) {
	if err := review.CheckOptionalReason(d.Reason); err != nil {
		return model.PublisherChange{}, err
	}
	listed, err := r.shown.recall(ctx, by, requestOf(d.Publisher))
	if err != nil {
		return model.PublisherChange{}, err
	}
	return r.edit(ctx, by, edit{id: d.Publisher, reason: d.Reason}, func(w *journal.Write, p *ledger.Publisher) error {
		last, err := publisherEntry(ctx, w.View, `WHERE id = $1`, string(p.ID))
		if err != nil {
			return err
		}
		if d.Entry != 0 && d.Entry != last.Index {
			justLifted := last.Action == ledger.PublisherUnblock && last.Actor == string(by)
			if p.State == ledger.PublisherApproved || justLifted {
				// The same decision has arrived twice. It must not go on to approve the request that it has restored.
				return nil
			}
			return model.Errorf(model.Conflict,
				"the publisher %s has changed since it was shown; look at it again", p.ID)
		}
		if d.Entry == 0 && p.State == ledger.PublisherUnreviewed && listed != "" && listed != describeRequest(*p) {
			return model.Errorf(model.Conflict, "the request of %s has another key or other namespaces than when "+
				`it was shown; look at it again with "assay publisher list"`, p.ID)
		}
		approvedBefore, err := fromState(ctx, r.ledger, w.View, func(s *state.State) bool {
			return s.EverApproved[p.ID]
		})
		switch {
		case err != nil:
		case len(p.Namespaces) == 0 && !p.Curator:
			err = model.Errorf(model.Conflict, "the publisher %s has no namespace left; first give it one with "+
				`"assay publisher set %[1]s --namespace NAMESPACE"`, p.ID)
		case approvedBefore:
			p.State = ledger.PublisherApproved
		case p.State == ledger.PublisherBlocked:
			p.State = ledger.PublisherUnreviewed
		default:
			p.State, err = ledger.PublisherApproved, checkUnclaimed(ctx, r.ledger, w.View, *p)
		}
		return err
	})
}

// Refuse removes a request. Unlike after a block, anyone may send one with the same id or key again.
func (r *Publishers) Refuse(
	ctx context.Context, by model.Actor, d model.PublisherDecision,
) (model.PublisherChange, error) {
	if err := review.CheckReason(d.Reason); err != nil {
		return model.PublisherChange{}, err
	}
	return write(ctx, r.ledger, func(w *journal.Write) (c model.PublisherChange, _ error) {
		p, err := publisherByID(ctx, w.View, d.Publisher)
		if err != nil {
			return c, err
		}
		if p == nil {
			return r.refusedBefore(ctx, w.View, d)
		}
		if p.State != ledger.PublisherUnreviewed {
			return c, model.Errorf(model.Conflict,
				"the publisher %s is %s, and only a request can be refused", p.ID, p.State)
		}
		next := *p
		next.State = ledger.PublisherRefused
		return r.replace(ctx, w, by, *p, next, d.Reason)
	})
}

// refusedBefore answers a refusal of a request that does not exist, or no longer does.
func (r *Publishers) refusedBefore(
	ctx context.Context, v *journal.View, d model.PublisherDecision,
) (c model.PublisherChange, _ error) {
	index, err := fromState(ctx, r.ledger, v, func(s *state.State) int64 { return s.RefusedRequests[d.Publisher] })
	if err != nil || index == 0 {
		return c, cmp.Or(err, noPublisher(d.Publisher))
	}
	last, err := v.Entry(ctx, index)
	if err == nil {
		c.Publisher, c.Notes = *last.Publisher, unrecorded(last, d.Reason)
	}
	return c, err
}

// unrecorded says that the reason for a decision that changed nothing is dropped, unless it is the one on record.
func unrecorded(last ledger.Entry, reason string) []string {
	if reason == "" || reason == last.Reason {
		return nil
	}
	note := fmt.Sprintf("nothing changed, so your reason was not recorded; the last decision on the %s publisher %s "+
		"was made by %s: %s", last.Publisher.State, last.Publisher.ID, last.Actor, last.Reason)
	return []string{strings.TrimSuffix(note, ": ")}
}

// Block blocks a publisher and quarantines its approved and pending releases, in one transaction.
func (r *Publishers) Block(ctx context.Context, by model.Actor, b model.Block) (model.PublisherChange, error) {
	e := edit{id: b.Publisher, reason: b.Reason, mode: writeMode{dryRun: b.DryRun, withdraws: true}}
	return r.edit(ctx, by, e, func(_ *journal.Write, p *ledger.Publisher) error {
		p.State = ledger.PublisherBlocked
		return review.CheckReason(b.Reason)
	})
}

// RetireKey stops a key from signing new releases. Its earlier releases stay in use, unless the key has leaked.
func (r *Publishers) RetireKey(ctx context.Context, by model.Actor, k model.Retirement) (model.PublisherChange, error) {
	e := edit{id: k.Publisher, reason: k.Reason, mode: writeMode{dryRun: k.DryRun, withdraws: true}}
	return r.edit(ctx, by, e, func(_ *journal.Write, p *ledger.Publisher) error {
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
	return r.edit(ctx, by, edit{id: s.Publisher}, func(_ *journal.Write, p *ledger.Publisher) error {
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
	mode   writeMode
}

// edit changes one publisher in a transaction of its own.
func (r *Publishers) edit(
	ctx context.Context, by model.Actor, e edit, change func(*journal.Write, *ledger.Publisher) error,
) (model.PublisherChange, error) {
	c, err := writeAs(ctx, r.ledger, e.mode, func(w *journal.Write) (none model.PublisherChange, _ error) {
		last, err := publisherEntry(ctx, w.View, `WHERE id = $1`, string(e.id))
		old, next := last.Publisher, ledger.Publisher{ID: e.id, State: ledger.PublisherApproved}
		if err != nil || old == nil && !e.create {
			return none, cmp.Or(err, noPublisher(e.id))
		}
		if old != nil && (!e.create || old.State != ledger.PublisherUnreviewed) {
			next = *old
		}
		if err := change(w, &next); err != nil {
			return none, err
		}
		c, err := r.replace(ctx, w, by, *cmp.Or(old, &ledger.Publisher{}), next, e.reason)
		switch {
		case err != nil || old == nil:
		case len(c.Changes) == 0:
			c.Notes = unrecorded(last, e.reason)
		case old.State == ledger.PublisherBlocked && next.State == ledger.PublisherUnreviewed:
			c.Notes = []string{"the block is lifted; this publisher was never approved, so its request waits again"}
		}
		return c, err
	})
	c.Code = r.code.labelsOf(ctx, c.Quarantined)
	if err != nil || len(c.Quarantined) > 0 || c.State == ledger.PublisherBlocked {
		return c, err
	}
	c.PublisherInfo, err = read(ctx, r.ledger, func(v *journal.View) (model.PublisherInfo, error) {
		return r.info(ctx, v, c.Publisher)
	})
	return c, err
}

// stateActions has the action that brings a publisher into each state.
var stateActions = map[ledger.PublisherState]ledger.Action{
	ledger.PublisherApproved: ledger.PublisherApprove, ledger.PublisherBlocked: ledger.PublisherBlock,
	ledger.PublisherUnreviewed: ledger.PublisherUnblock, ledger.PublisherRefused: ledger.PublisherRefuse,
}

// replace is the one way in which an admin changes a publisher. It records next in place of old, which is zero for
// a new publisher. It quarantines the releases of a blocked publisher, and those that a leaked key has signed.
func (r *Publishers) replace(
	ctx context.Context, w *journal.Write, by model.Actor, old, next ledger.Publisher, reason string,
) (c model.PublisherChange, err error) {
	if next, err = checkPublisher(ctx, w.View, next); err != nil {
		return c, err
	}
	if err := checkNotReserved(ctx, r.ledger, w.View, old, next); err != nil {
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
		if next.State != old.State {
			e.Action = stateActions[next.State]
		}
		if err := recordPublisher(ctx, w, e); err != nil {
			return c, err
		}
		forgetShown(ctx, w, by, requestOf(next.ID))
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
	return read(ctx, r.ledger, func(v *journal.View) ([]model.PublisherInfo, error) {
		return r.list(ctx, v, `WHERE id > $1 ORDER BY id LIMIT $2`, after, model.PageSize)
	})
}

// Page returns some of the requests, oldest first, or else some of the other publishers, by id, and their total.
func (r *Publishers) Page(
	ctx context.Context, requests bool, skip int,
) (page []model.PublisherInfo, total int, err error) {
	where, order := `WHERE state <> 'unreviewed'`, ` ORDER BY id`
	if requests {
		where, order = `WHERE state = 'unreviewed'`, ` ORDER BY entry`
	}
	page, err = read(ctx, r.ledger, func(v *journal.View) ([]model.PublisherInfo, error) {
		if err := v.QueryRow(ctx, `SELECT count(*) FROM publishers `+where).Scan(&total); err != nil {
			return nil, err
		}
		return r.list(ctx, v, where+order+` OFFSET $1 LIMIT $2`, skip, model.ConsolePage)
	})
	return page, total, err
}

func (r *Publishers) list(
	ctx context.Context, v *journal.View, clause string, args ...any,
) ([]model.PublisherInfo, error) {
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
}

// Details returns one publisher, with the releases that a block would quarantine.
func (r *Publishers) Details(ctx context.Context, id ledger.PublisherID) (model.PublisherDetails, error) {
	return read(ctx, r.ledger, func(v *journal.View) (d model.PublisherDetails, err error) {
		if d.Last, err = publisherEntry(ctx, v, `WHERE id = $1`, string(id)); err != nil || d.Last.Publisher == nil {
			return d, cmp.Or(err, noPublisher(id))
		}
		if d.EverApproved, err = fromState(ctx, r.ledger, v, func(s *state.State) bool {
			return s.EverApproved[id]
		}); err != nil {
			return d, err
		}
		if d.PublisherInfo, err = r.info(ctx, v, *d.Last.Publisher); err == nil {
			d.InUse, err = r.releases.inUse(ctx, v, func(row model.Release) bool { return row.Publisher == id })
		}
		return d, err
	})
}

func (r *Publishers) info(ctx context.Context, v *journal.View, p ledger.Publisher) (model.PublisherInfo, error) {
	info, err := fromState(ctx, r.ledger, v, func(s *state.State) model.PublisherInfo { return s.PublisherInfo(p) })
	if err != nil || p.State != ledger.PublisherUnreviewed {
		return info, err
	}
	claims, err := claimsOn(ctx, r.ledger, v, p.ID, p.Namespaces...)
	info.Competing = claims[:min(len(claims), maxCompeting)]
	return info, err
}
