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
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxRules bounds the allow, deny and protect entries together.
const maxRules = 10000

// An Allowlist keeps the rules about server names, and applies an allowlist file to those and to the publishers.
type Allowlist struct {
	ledger     *Ledger
	releases   *Releases
	publishers *Publishers
}

// Rules returns the entries in force, sorted.
func (a *Allowlist) Rules(ctx context.Context) ([]model.Rule, error) {
	return read(ctx, a.ledger, func(v *journal.View) ([]model.Rule, error) { return a.rules(ctx, v) })
}

func (a *Allowlist) rules(ctx context.Context, v *journal.View) ([]model.Rule, error) {
	rules, err := fromState(ctx, a.ledger, v, func(s *state.State) []model.Rule { return slices.Clone(s.Rules) })
	slices.SortFunc(rules, func(a, b model.Rule) int { return cmp.Compare(a.String(), b.String()) })
	return rules, err
}

// AddRule adds an entry. A deny entry also quarantines the releases that it covers.
func (a *Allowlist) AddRule(ctx context.Context, by model.Actor, rule model.Rule) (model.AllowlistChange, error) {
	mode := writeMode{withdraws: rule.Kind == ledger.Deny}
	return a.edit(ctx, by, mode, func(e *allowlistEdit) error { return e.setRules(ctx, append(e.rules, rule)) })
}

// RemoveRule removes an entry. The releases that it quarantined stay quarantined.
func (a *Allowlist) RemoveRule(ctx context.Context, by model.Actor, rule ledger.Rule) (model.AllowlistChange, error) {
	return a.edit(ctx, by, writeMode{}, func(e *allowlistEdit) error {
		rule, err := rule.Normal()
		if err != nil {
			return model.Errorf(model.Invalid, "%v", err)
		}
		i := slices.IndexFunc(e.rules, func(old model.Rule) bool { return old.Rule == rule })
		if i < 0 {
			return model.Errorf(model.NotFound, "the allowlist has no entry %q", rule)
		}
		return e.setRules(ctx, slices.Concat(e.rules[:i], e.rules[i+1:]))
	})
}

// Apply makes the registry's publishers and rules the declared ones, in one transaction. It never lifts a block
// or brings a key back, because an outdated file must not undo the response to an incident.
func (a *Allowlist) Apply(ctx context.Context, by model.Actor, list model.Allowlist) (model.AllowlistChange, error) {
	return a.edit(ctx, by, writeMode{dryRun: list.DryRun}, func(e *allowlistEdit) error {
		all, err := selectPublishers(ctx, e.w.View, `ORDER BY id`)
		if err != nil {
			return err
		}
		existing, declared := map[ledger.PublisherID]ledger.Publisher{}, map[ledger.PublisherID]bool{}
		for _, p := range all {
			existing[p.ID] = p
		}
		// The blocked ones go first, so that one file can move a namespace from them to another publisher.
		isBlocked := func(d model.DeclaredPublisher) bool { return d.State == ledger.PublisherBlocked }
		blocked := slices.DeleteFunc(slices.Clone(list.Publishers), func(d model.DeclaredPublisher) bool {
			return !isBlocked(d)
		})
		for _, d := range append(blocked, slices.DeleteFunc(slices.Clone(list.Publishers), isBlocked)...) {
			if declared[d.ID] {
				return model.Errorf(model.Invalid, "the publisher %s is declared twice", d.ID)
			}
			declared[d.ID] = true
			if err := e.declare(ctx, existing[d.ID], d.Publisher, d.Reason); err != nil {
				return err
			}
		}
		for _, p := range all {
			switch {
			case declared[p.ID] || p.State != ledger.PublisherApproved:
			case !list.Prune:
				e.note("the publisher %s is not declared, and stays approved; --prune would block it", p.ID)
			default:
				p.State = ledger.PublisherBlocked
				if err := e.declare(ctx, existing[p.ID], p, "removed from the allowlist"); err != nil {
					return err
				}
			}
		}
		return e.setRules(ctx, list.Rules)
	})
}

// An allowlistEdit is one transaction that changes the allowlist, with a report of what it has done so far.
type allowlistEdit struct {
	w          *journal.Write
	by         model.Actor
	releases   *Releases
	publishers *Publishers
	// rules has the rules that were in force when the transaction began.
	rules  []model.Rule
	report model.AllowlistChange
}

func (a *Allowlist) edit(
	ctx context.Context, by model.Actor, mode writeMode, change func(*allowlistEdit) error,
) (model.AllowlistChange, error) {
	c, err := writeAs(ctx, a.ledger, mode, func(w *journal.Write) (_ model.AllowlistChange, err error) {
		e := &allowlistEdit{w: w, by: by, releases: a.releases, publishers: a.publishers}
		if e.rules, err = a.rules(ctx, w.View); err == nil {
			err = change(e)
		}
		return e.report, err
	})
	c.Code = a.publishers.code.labelsOf(ctx, c.Quarantined)
	return c, err
}

func (e *allowlistEdit) note(format string, args ...any) {
	e.report.Notes = append(e.report.Notes, fmt.Sprintf(format, args...))
}

// declare replaces old, which is zero for a new publisher, with what the file declares.
func (e *allowlistEdit) declare(ctx context.Context, old, next ledger.Publisher, reason string) error {
	if next.State != ledger.PublisherApproved && next.State != ledger.PublisherBlocked {
		return model.Errorf(model.Invalid, "the publisher %s must be declared as approved or blocked", next.ID)
	}
	if old.ID != "" && old.State != ledger.PublisherUnreviewed {
		if old.State == ledger.PublisherBlocked && next.State != old.State {
			next.State = old.State
			e.note(`the publisher %s stays blocked; "assay publisher approve" lifts a block`, next.ID)
		}
		for _, identity := range next.Identities {
			if slices.Contains(slices.Concat(old.Retired, old.Leaked), identity) {
				e.note("%s of %s stays retired", identity, next.ID)
			}
		}
		// A key that the file no longer has is retired, so that its releases keep their publisher.
		dropped := review.Without(old.Identities, next.Identities)
		next.Retired = review.Without(slices.Concat(old.Retired, next.Retired, dropped), nil)
		next.Leaked = review.Without(slices.Concat(old.Leaked, next.Leaked), nil)
	}
	reason = cmp.Or(reason, "declared in the allowlist")
	if err := review.CheckReason(reason); err != nil {
		return err
	}
	c, err := e.publishers.replace(ctx, e.w, e.by, old, next, reason)
	if err != nil || len(c.Changes) == 0 {
		return err
	}
	for _, change := range c.Changes {
		e.report.Changes = append(e.report.Changes, fmt.Sprintf("%s %s", next.ID, change))
	}
	e.report.Quarantined = append(e.report.Quarantined, c.Quarantined...)
	info, err := e.publishers.info(ctx, e.w.View, c.Publisher)
	for _, match := range info.Matches {
		if review.IsLookalike(match) && next.State == ledger.PublisherApproved {
			e.note("%s is a lookalike of %s: %s", next.ID, match.Name, match.Message)
		}
	}
	return err
}

// setRules makes want the rules in force. It may be called only once in a transaction.
func (e *allowlistEdit) setRules(ctx context.Context, want []model.Rule) (err error) {
	if len(want) > maxRules {
		return model.Errorf(model.Invalid, "the allowlist would have more than the limit of %d entries", maxRules)
	}
	inForce, wanted := map[ledger.Rule]bool{}, map[ledger.Rule]bool{}
	for _, rule := range e.rules {
		inForce[rule.Rule] = true
	}
	for _, rule := range want {
		if rule.Rule, err = rule.Normal(); err != nil {
			return model.Errorf(model.Invalid, "%v", err)
		}
		if !inForce[rule.Rule] && !wanted[rule.Rule] {
			if err := e.addRule(ctx, rule); err != nil {
				return err
			}
		}
		wanted[rule.Rule] = true
	}
	for _, rule := range e.rules {
		if !wanted[rule.Rule] {
			if err := e.removeRule(ctx, rule.Rule); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *allowlistEdit) addRule(ctx context.Context, rule model.Rule) error {
	if rule.Kind == ledger.Deny || rule.Reason != "" {
		if err := review.CheckReason(rule.Reason); err != nil {
			return model.Errorf(model.Invalid, "%s: %v", rule.Rule, err)
		}
	}
	if rule.Publisher != "" {
		p, err := existingPublisher(ctx, e.w.View, rule.Publisher)
		if err == nil {
			err = review.CheckNotMaintainer(e.by, p.ID, p.Maintainers)
		}
		if err != nil {
			return err
		}
	}
	e.report.Changes = append(e.report.Changes, "add "+rule.String())
	entry := ledger.Entry{Action: ledger.RuleAdd, Actor: string(e.by), Reason: rule.Reason, Rule: &rule.Rule}
	if _, err := e.w.Append(ctx, entry); err != nil || rule.Kind != ledger.Deny {
		return err
	}
	rows, err := e.releases.inUse(ctx, e.w.View, func(row model.Release) bool { return rule.Covers(row.Name) })
	if err == nil {
		err = e.releases.quarantine(ctx, e.w, rows, e.by, rule.Reason)
	}
	e.report.Quarantined = append(e.report.Quarantined, rows...)
	return err
}

// removeRule does not let a maintainer remove a deny entry for names that their publisher could use.
func (e *allowlistEdit) removeRule(ctx context.Context, rule ledger.Rule) error {
	if rule.Kind == ledger.Deny {
		pattern, _, _ := strings.Cut(rule.Name, "/")
		covers := func(n ledger.Namespace) bool {
			return ledger.Rule{Name: pattern + "/*"}.Covers(manifest.Name(n + "/x"))
		}
		publishers, err := selectPublishers(ctx, e.w.View, `ORDER BY id`)
		for _, p := range publishers {
			if p.Curator || slices.ContainsFunc(p.Namespaces, covers) {
				err = cmp.Or(err, review.CheckNotMaintainer(e.by, p.ID, p.Maintainers))
			}
		}
		if err != nil {
			return err
		}
	}
	e.report.Changes = append(e.report.Changes, "remove "+rule.String())
	_, err := e.w.Append(ctx, ledger.Entry{Action: ledger.RuleRemove, Actor: string(e.by), Rule: &rule})
	return err
}

// A purpose says why the allowlist is asked about a key.
type purpose int

const (
	// forPush is for a new release, which a retired key may not sign.
	forPush purpose = iota
	// forDecision is for a release that was pushed earlier, which stays valid when its key is retired.
	forDecision
)

// An admission is the allowlist's permission for one identity to use one server name.
type admission struct {
	publisher ledger.Publisher
	// curated is true if the publisher signs as a curator, outside its own namespaces.
	curated bool
	// exempt is true if an allow entry covers the name, so that it does not count as a lookalike.
	exempt bool
	why    string
}

// admitKey returns the publisher and the identity with that fingerprint, if the allowlist lets it sign.
func admitKey(
	ctx context.Context, v *journal.View, fingerprint manifest.Digest, to purpose,
) (*ledger.Publisher, signing.Identity, error) {
	p, err := publisherByKey(ctx, v, fingerprint)
	identity, found := identityOf(p, fingerprint)
	switch {
	case err != nil:
	case !found:
		err = model.Errorf(model.UnknownPublisher,
			"unknown publisher: the key %s is not on this registry's allowlist", fingerprint)
	case p.State == ledger.PublisherUnreviewed:
		err = model.Errorf(model.UnreviewedPublisher,
			"the publisher %s is unreviewed: an admin has not approved it yet", p.ID)
	case p.State != ledger.PublisherApproved:
		err = model.Errorf(model.BlockedPublisher, "the publisher %s is blocked", p.ID)
	case slices.Contains(p.Leaked, identity):
		err = model.Errorf(model.RetiredKey, "%s of the publisher %s is marked as leaked", identity, p.ID)
	case to == forPush && slices.Contains(p.Retired, identity):
		err = model.Errorf(model.RetiredKey,
			"%s of the publisher %s is retired; sign with its present key", identity, p.ID)
	}
	return p, identity, err
}

func identityOf(p *ledger.Publisher, fingerprint manifest.Digest) (signing.Identity, bool) {
	if p != nil {
		for _, identity := range review.AllIdentities(*p) {
			if identity.Fingerprint() == fingerprint {
				return identity, true
			}
		}
	}
	return signing.Identity{}, false
}

// admitBundle returns the identity against which a pushed bundle must be verified. A certificate can match several
// identities. The narrowest one on record is used, but if any of them is marked as leaked, the push is refused.
func admitBundle(ctx context.Context, v *journal.View, b *signing.Bundle) (none signing.Identity, _ error) {
	var fingerprint manifest.Digest
	claims := b.Claims()
	for _, id := range claims {
		p, err := publisherByKey(ctx, v, id.Fingerprint())
		if err != nil {
			return none, err
		}
		if p != nil && (fingerprint.IsZero() || slices.Contains(p.Leaked, id)) {
			fingerprint = id.Fingerprint()
		}
	}
	if len(claims) == 0 {
		fingerprint = b.Signer()
	} else if fingerprint.IsZero() {
		return none, model.Errorf(model.UnknownPublisher,
			"unknown publisher: %s is not on this registry's allowlist", claims[len(claims)-1])
	}
	_, identity, err := admitKey(ctx, v, fingerprint, forPush)
	return identity, err
}

// admitName is the allowlist's whole answer for an identity and a server's name.
func admitName(
	ctx context.Context, l *Ledger, v *journal.View, fingerprint manifest.Digest, name manifest.Name, to purpose,
) (none admission, _ error) {
	p, _, err := admitKey(ctx, v, fingerprint, to)
	if err == nil {
		err = checkNotDenied(ctx, l, v, name)
	}
	if err != nil {
		return none, err
	}
	allow, err := fromState(ctx, l, v, func(s *state.State) *model.Rule { return s.Covering(ledger.Allow, name, p.ID) })
	if err != nil {
		return none, err
	}
	namespace := ledger.Namespace(name.Namespace())
	owner := slices.Contains(p.Namespaces, namespace)
	a := admission{publisher: *p, curated: p.Curator && !owner, exempt: allow != nil}
	switch {
	case owner:
		a.why = fmt.Sprintf("the publisher %s holds the namespace %s", p.ID, namespace)
	case allow != nil:
		a.why = fmt.Sprintf("the allowlist says %q", allow.Rule)
	case !p.Curator:
		return none, model.Errorf(model.WrongNamespace,
			"the publisher %s may not publish in the namespace %s; it has %v", p.ID, namespace, p.Namespaces)
	default:
		holder, err := holderOf(ctx, l, v, p.ID, namespace)
		if err != nil {
			return none, err
		}
		// What a curator pushed before the namespace's owner enrolled can still be decided on.
		if holder != nil && to == forPush {
			return none, model.Errorf(model.WrongNamespace, "%s, so a curator needs an allow entry for it", holder)
		}
		a.why = fmt.Sprintf("the publisher %s is a curator, and nobody holds the namespace %s", p.ID, namespace)
	}
	return a, nil
}

func checkNotDenied(ctx context.Context, l *Ledger, v *journal.View, name manifest.Name) error {
	deny, err := fromState(ctx, l, v, func(s *state.State) *model.Rule { return s.Covering(ledger.Deny, name, "") })
	if err != nil || deny == nil {
		return err
	}
	return model.Errorf(model.DeniedName, "%s is denied here, by the entry %s: %s", name, deny.Name, deny.Reason)
}

// checkMayEnable refuses to approve or reinstate a release if the allowlist no longer admits it,
// or if the actor is one of its publisher's maintainers.
func checkMayEnable(
	ctx context.Context, l *Ledger, v *journal.View, by model.Actor, name manifest.Name, s ledger.Submission,
) error {
	a, err := admitName(ctx, l, v, s.Identity.Fingerprint(), name, forDecision)
	if err != nil {
		return err
	}
	return review.CheckNotMaintainer(by, a.publisher.ID, a.publisher.Maintainers)
}

// collect returns the result of f for each item, and stops at the first error.
func collect[T, R any](items []T, f func(T) (R, error)) (results []R, _ error) {
	for _, item := range items {
		result, err := f(item)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}
