package registry

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// A publisher holds its namespaces from its approval on, also while it is blocked. A request holds none, so nobody can
// reserve a namespace by asking for it, or by getting that request blocked.

// maxCompeting bounds the competing claims that are shown with a request.
const maxCompeting = 20

// claimsOn returns the publishers other than except that hold one of the namespaces, and then those that ask for one.
func claimsOn(
	ctx context.Context, l *Ledger, v *journal.View, except ledger.PublisherID, namespaces ...ledger.Namespace,
) ([]model.Claim, error) {
	rows, _ := v.Query(ctx, `
		SELECT namespace, id, state FROM namespaces JOIN publishers ON id = publisher
		WHERE namespace = ANY($1) AND id <> $2 ORDER BY state = 'unreviewed', entry`, namespaces, except)
	claims, err := pgx.CollectRows(rows, pgx.RowToStructByPos[model.Claim])
	if err != nil {
		return nil, err
	}
	return fromState(ctx, l, v, func(s *state.State) []model.Claim {
		return slices.DeleteFunc(claims, func(c model.Claim) bool {
			return c.State == ledger.PublisherBlocked && !s.EverApproved[c.Publisher]
		})
	})
}

// holderOf returns the claim of a publisher other than except that holds one of the namespaces, or nil.
func holderOf(
	ctx context.Context, l *Ledger, v *journal.View, except ledger.PublisherID, namespaces ...ledger.Namespace,
) (*model.Claim, error) {
	claims, err := claimsOn(ctx, l, v, except, namespaces...)
	if err != nil || len(claims) == 0 || claims[0].State == ledger.PublisherUnreviewed {
		return nil, err
	}
	return &claims[0], nil
}

// checkUnclaimed refuses a request for namespaces that another publisher holds.
func checkUnclaimed(ctx context.Context, l *Ledger, v *journal.View, p ledger.Publisher) error {
	holder, err := holderOf(ctx, l, v, p.ID, p.Namespaces...)
	switch {
	case holder == nil:
		return err
	case holder.State == ledger.PublisherBlocked:
		return reserved(*holder)
	}
	return model.Errorf(model.Conflict, `%s; only an admin can share it, with "assay publisher add"`, holder)
}

func reserved(c model.Claim) error {
	return model.Errorf(model.Conflict, `%s; an admin can transfer it with "assay publisher add --transfer"`, c)
}

// checkNotReserved refuses to give an approved publisher a namespace that a blocked one holds. Otherwise lifting that
// block would leave two holders.
func checkNotReserved(ctx context.Context, l *Ledger, v *journal.View, old, next ledger.Publisher) error {
	gained := next.Namespaces
	if old.State != ledger.PublisherUnreviewed {
		gained = review.Without(gained, old.Namespaces)
	}
	if next.State != ledger.PublisherApproved || len(gained) == 0 {
		return nil
	}
	claims, err := claimsOn(ctx, l, v, next.ID, gained...)
	for _, c := range claims {
		if c.State == ledger.PublisherBlocked {
			return reserved(c)
		}
	}
	return err
}

// takeNamespaces removes a grant's namespaces from the blocked publishers that hold them.
func (r *Publishers) takeNamespaces(ctx context.Context, w *journal.Write, by model.Actor, g model.Grant) error {
	claims, err := claimsOn(ctx, r.ledger, w.View, g.Publisher, g.Namespaces...)
	if err != nil {
		return err
	}
	for _, c := range claims {
		if c.State == ledger.PublisherApproved {
			return model.Errorf(model.Conflict, "%s, which is not blocked; change its namespaces with "+
				`"assay publisher set", or leave out --transfer to share this one`, c)
		}
		if c.State != ledger.PublisherBlocked {
			continue
		}
		old, err := existingPublisher(ctx, w.View, c.Publisher)
		if err != nil {
			return err
		}
		next := *old
		next.Namespaces = review.Without(old.Namespaces, g.Namespaces)
		reason := "transferred to the publisher " + string(g.Publisher)
		if _, err := r.replace(ctx, w, by, *old, next, reason); err != nil {
			return err
		}
	}
	return nil
}
