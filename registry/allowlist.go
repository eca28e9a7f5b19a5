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
