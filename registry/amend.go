package registry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
)

// maxGrants bounds each list in a publisher's record.
const maxGrants = 100

const maxPersonBytes = 255

// person returns who an actor is, whichever way they signed in.
func person(actor string) string {
	_, name, _ := strings.Cut(actor, ":")
	return strings.ToLower(name)
}

// refuseUnnamed is for where it matters who acts. A sign-in that is known only by its subject may be
// a maintainer, or someone who has voted already under their name.
func refuseUnnamed(by model.Actor) error {
	if strings.HasPrefix(string(by), "subject:") {
		return model.Errorf(model.SelfApproval, "this needs a named person, and the sign-in token has no verified e-mail address; see the setting oidc-name-claim")
	}
	return nil
}

func refuseMaintainer(by model.Actor, id ledger.PublisherID, maintainers []string) error {
	if err := refuseUnnamed(by); err != nil && len(maintainers) > 0 {
		return err
	}
	if slices.Contains(maintainers, person(string(by))) {
		return model.Errorf(model.SelfApproval, "%s is a maintainer of the publisher %s, so someone else must approve this", person(string(by)), id)
	}
	return nil
}

// amend is the one way in which an admin changes a publisher. It logs next in place of old, which
// may be nil, and quarantines what a block or a leaked key no longer vouches for.
func (r *Registry) amend(ctx context.Context, w *journal.Write, by model.Actor, old *ledger.Publisher, next ledger.Publisher, reason string) (a model.PublisherChange, err error) {
	if next, err = normal(ctx, w.View, next); err != nil {
		return a, err
	}
	was := *cmp.Or(old, &ledger.Publisher{})
	var widens bool
	if a.Changes, widens = describeChange(was, next); widens {
		if err := refuseMaintainer(by, next.ID, slices.Concat(was.Maintainers, next.Maintainers)); err != nil {
			return a, err
		}
	}
	if len(a.Changes) > 0 {
		action := ledger.PublisherUpdate
		if next.State != was.State {
			action = map[ledger.PublisherState]ledger.Action{ledger.PublisherApproved: ledger.PublisherApprove, ledger.PublisherBlocked: ledger.PublisherBlock}[next.State]
		}
		if err := recordPublisher(ctx, w, ledger.Entry{Action: action, Actor: string(by), Reason: reason, Publisher: &next}); err != nil {
			return a, err
		}
	}
	a.Publisher = next
	if next.State != ledger.PublisherBlocked && len(next.Leaked) == len(was.Leaked) {
		return a, nil
	}
	rows, err := r.inUse(ctx, w, func(row model.Release) bool { return row.Publisher == next.ID })
	if err == nil && next.State != ledger.PublisherBlocked {
		rows, err = signedBy(ctx, w.View, rows, next.Leaked)
	}
	if err == nil {
		a.Quarantined, err = r.transition(ctx, w, rows, ledger.Entry{Action: ledger.ReleaseQuarantine, Actor: string(by), Reason: reason})
	}
	return a, err
}

func signedBy(ctx context.Context, v *journal.View, rows []model.Release, identities []signing.Identity) (found []model.Release, err error) {
	for _, row := range rows {
		s, err := submissionOf(ctx, &row, v)
		if err != nil {
			return nil, err
		}
		if slices.Contains(identities, s.Identity) {
			found = append(found, row)
		}
	}
	return found, nil
}

func without[T comparable](list, drop []T) (kept []T) {
	for _, item := range list {
		if !slices.Contains(drop, item) && !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// normal checks a record, and returns it with sorted lists and each key in only the gravest of its lists.
func normal(ctx context.Context, v *journal.View, p ledger.Publisher) (ledger.Publisher, error) {
	if id, err := ledger.ParsePublisherID(string(p.ID)); err != nil || id != p.ID {
		return p, model.Errorf(model.Invalid, "%.80q is not a publisher id in lower case", p.ID)
	}
	if max(len(p.Namespaces), len(p.Maintainers), len(p.Identities), len(p.Retired), len(p.Leaked)) > maxGrants {
		return p, model.Errorf(model.Invalid, "the publisher %s has more than the limit of %d namespaces, maintainers or keys", p.ID, maxGrants)
	}
	p.Leaked = without(p.Leaked, nil)
	p.Retired = without(p.Retired, p.Leaked)
	p.Identities = without(p.Identities, slices.Concat(p.Retired, p.Leaked))
	p.Namespaces = slices.Compact(slices.Sorted(slices.Values(p.Namespaces)))
	if len(p.Namespaces) == 0 && !p.Curator || len(allIdentities(p)) == 0 {
		return p, model.Errorf(model.Invalid, "the publisher %s needs a key and, unless it is a curator, a namespace", p.ID)
	}
	for _, n := range p.Namespaces {
		if parsed, err := ledger.ParseNamespace(string(n)); err != nil || parsed != n {
			return p, model.Errorf(model.Invalid, "%.80q is not a namespace in lower case", n)
		}
	}
	var people []string
	for _, name := range p.Maintainers {
		if people = append(people, strings.ToLower(name)); len(name) > maxPersonBytes || !personGrammar().MatchString(name) {
			return p, model.Errorf(model.Invalid, "%.80q is not a maintainer: want a token's name or a sign-in's e-mail address", name)
		}
	}
	p.Maintainers = slices.Compact(slices.Sorted(slices.Values(people)))
	for _, identity := range allIdentities(p) {
		if err := identity.Check(); err != nil {
			return p, model.Errorf(model.Invalid, "a key of the publisher %s: %v", p.ID, err)
		}
		if owner, err := publisherByKey(ctx, v, identity.Fingerprint()); err != nil {
			return p, err
		} else if owner != nil && owner.ID != p.ID {
			return p, model.Errorf(model.Conflict, "%s belongs to the publisher %s, and a key has one publisher", identity, owner.ID)
		}
	}
	return p, nil
}

// describeChange lists what differs, and says whether any of it lets the publisher do more.
func describeChange(was, next ledger.Publisher) (changes []string, widens bool) {
	note := func(when, wider bool, format string, args ...any) {
		if when {
			changes, widens = append(changes, fmt.Sprintf(format, args...)), widens || wider
		}
	}
	each := func(wider bool, format string, items []string) {
		for _, item := range items {
			note(true, wider, format, item)
		}
	}
	note(was.State != next.State, next.State == ledger.PublisherApproved, "is %s", next.State)
	each(true, "gains %s", added(was.Identities, next.Identities))
	each(false, "retires %s", added(was.Retired, next.Retired))
	each(false, "marks %s as leaked", added(was.Leaked, next.Leaked))
	each(false, "drops the requested %s", added(allIdentities(next), allIdentities(was)))
	each(true, "gains the namespace %s", added(was.Namespaces, next.Namespaces))
	each(false, "loses the namespace %s", added(next.Namespaces, was.Namespaces))
	each(false, "gains the maintainer %s", added(was.Maintainers, next.Maintainers))
	each(true, "loses the maintainer %s", added(next.Maintainers, was.Maintainers))
	note(was.Curator != next.Curator, next.Curator, "has curator set to %v", next.Curator)
	note(was.PackageUpdates != next.PackageUpdates, next.PackageUpdates, "has package updates set to %v", next.PackageUpdates)
	return changes, widens
}

func added[T comparable](before, after []T) (names []string) {
	for _, item := range without(after, before) {
		names = append(names, fmt.Sprint(item))
	}
	return names
}
