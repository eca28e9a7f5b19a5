package registry

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// Apply makes the registry's allowlist the one declared, in one transaction. It never lifts a block
// or brings a key back, since a file that is behind must not undo the response to an incident.
func (r *Registry) Apply(ctx context.Context, by model.Actor, list model.Allowlist) (model.AllowlistChange, error) {
	return writeUnless(ctx, r, list.DryRun, func(w *journal.Write) (o model.AllowlistChange, err error) {
		all, err := publishersAfter(ctx, w.View, "", math.MaxInt32)
		if err != nil {
			return o, err
		}
		undeclared := map[ledger.PublisherID]*ledger.Publisher{}
		for _, p := range all {
			undeclared[p.ID] = &p
		}
		declared := map[ledger.PublisherID]bool{}
		for _, d := range list.Publishers {
			if declared[d.ID] {
				return o, model.Errorf(model.Invalid, "the publisher %s is declared twice", d.ID)
			}
			declared[d.ID] = true
			if err := r.declare(ctx, w, by, undeclared[d.ID], d, &o); err != nil {
				return o, err
			}
		}
		for _, p := range all {
			if declared[p.ID] || p.State != ledger.PublisherApproved {
				continue
			}
			if !list.Prune {
				o.Notes = append(o.Notes, fmt.Sprintf("the publisher %s is not declared, and stays approved; --prune would block it", p.ID))
				continue
			}
			blocked := model.DeclaredPublisher{p, "removed from the allowlist"}
			blocked.State = ledger.PublisherBlocked
			if err := r.declare(ctx, w, by, &p, blocked, &o); err != nil {
				return o, err
			}
		}
		err = r.setRules(ctx, w, by, list.Rules, &o)
		return o, err
	})
}

func (r *Registry) declare(ctx context.Context, w *journal.Write, by model.Actor, old *ledger.Publisher, d model.DeclaredPublisher, o *model.AllowlistChange) error {
	next := d.Publisher
	if next.State != ledger.PublisherApproved && next.State != ledger.PublisherBlocked {
		return model.Errorf(model.Invalid, "the publisher %s must be declared as approved or blocked", next.ID)
	}
	if old != nil && old.State != ledger.PublisherUnreviewed {
		if old.State == ledger.PublisherBlocked && next.State != old.State {
			next.State = old.State
			o.Notes = append(o.Notes, fmt.Sprintf(`the publisher %s stays blocked; "assay publisher approve" lifts a block`, next.ID))
		}
		for _, identity := range next.Identities {
			if slices.Contains(slices.Concat(old.Retired, old.Leaked), identity) {
				o.Notes = append(o.Notes, fmt.Sprintf("%s of %s stays retired", identity, next.ID))
			}
		}
		// A key that the file no longer has is retired, so that its releases keep their publisher.
		next.Retired = without(slices.Concat(old.Retired, next.Retired, without(old.Identities, next.Identities)), nil)
		next.Leaked = without(slices.Concat(old.Leaked, next.Leaked), nil)
	}
	reason := cmp.Or(d.Reason, "declared in the allowlist")
	if err := checkReason(reason); err != nil {
		return err
	}
	a, err := r.amend(ctx, w, by, old, next, reason)
	if err != nil || len(a.Changes) == 0 {
		return err
	}
	for _, change := range a.Changes {
		o.Changes = append(o.Changes, fmt.Sprintf("%s %s", next.ID, change))
	}
	o.Quarantined = append(o.Quarantined, a.Quarantined...)
	e, err := r.enrolled(ctx, w.View, a.Publisher)
	for _, match := range e.Matches {
		if isLookalike(match) && next.State == ledger.PublisherApproved {
			o.Notes = append(o.Notes, fmt.Sprintf("%s is a lookalike of %s: %s", next.ID, match.Name, match.Message))
		}
	}
	return err
}
