package registry

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxRules bounds the allow, deny and protect entries together.
const maxRules = 10000

// Rules returns the entries in force, sorted.
func (r *Registry) Rules(ctx context.Context) ([]model.Rule, error) {
	return read(ctx, r, func(v *journal.View) ([]model.Rule, error) { return r.rules(ctx, v) })
}

func (r *Registry) rules(ctx context.Context, v *journal.View) (rules []model.Rule, err error) {
	err = r.consult(ctx, v, func(m *mirror) { rules = slices.Clone(m.rules) })
	slices.SortFunc(rules, func(a, b model.Rule) int { return cmp.Compare(a.String(), b.String()) })
	return rules, err
}

// AddRule adds an entry. A deny entry also quarantines the releases that it covers.
func (r *Registry) AddRule(ctx context.Context, by model.Actor, rule model.Rule) (model.AllowlistChange, error) {
	return r.editRules(ctx, by, func(rules []model.Rule) ([]model.Rule, error) { return append(rules, rule), nil })
}

// RemoveRule removes an entry. What it had quarantined stays so.
func (r *Registry) RemoveRule(ctx context.Context, by model.Actor, rule ledger.Rule) (model.AllowlistChange, error) {
	return r.editRules(ctx, by, func(rules []model.Rule) ([]model.Rule, error) {
		rule, err := rule.Normal()
		if err != nil {
			return nil, model.Errorf(model.Invalid, "%v", err)
		}
		i := slices.IndexFunc(rules, func(old model.Rule) bool { return old.Rule == rule })
		if i < 0 {
			return nil, model.Errorf(model.NotFound, "the allowlist has no entry %q", rule)
		}
		return slices.Delete(rules, i, i+1), nil
	})
}

func (r *Registry) editRules(ctx context.Context, by model.Actor, edit func([]model.Rule) ([]model.Rule, error)) (model.AllowlistChange, error) {
	return write(ctx, r, func(w *journal.Write) (o model.AllowlistChange, err error) {
		rules, err := r.rules(ctx, w.View)
		if err == nil {
			rules, err = edit(rules)
		}
		if err == nil {
			err = r.setRules(ctx, w, by, rules, &o)
		}
		return o, err
	})
}

// setRules makes want the rules in force. It may be called once in a transaction.
func (r *Registry) setRules(ctx context.Context, w *journal.Write, by model.Actor, want []model.Rule, o *model.AllowlistChange) error {
	if len(want) > maxRules {
		return model.Errorf(model.Invalid, "the allowlist would have more than the limit of %d entries", maxRules)
	}
	have, err := r.rules(ctx, w.View)
	if err != nil {
		return err
	}
	inForce, wanted := map[ledger.Rule]bool{}, map[ledger.Rule]bool{}
	for _, rule := range have {
		inForce[rule.Rule] = true
	}
	for _, rule := range want {
		if rule.Rule, err = rule.Normal(); err != nil {
			return model.Errorf(model.Invalid, "%v", err)
		}
		if !inForce[rule.Rule] && !wanted[rule.Rule] {
			if err := r.addRule(ctx, w, by, rule, o); err != nil {
				return err
			}
		}
		wanted[rule.Rule] = true
	}
	for _, rule := range have {
		if !wanted[rule.Rule] {
			if err := refuseInterested(ctx, w.View, by, rule.Rule); err != nil {
				return err
			}
			if _, err := w.Append(ctx, ledger.Entry{Action: ledger.RuleRemove, Actor: string(by), Rule: &rule.Rule}); err != nil {
				return err
			}
			o.Changes = append(o.Changes, "remove "+rule.String())
		}
	}
	return nil
}

// refuseInterested keeps a maintainer from lifting a deny entry on names that their publisher could use.
func refuseInterested(ctx context.Context, v *journal.View, by model.Actor, rule ledger.Rule) error {
	if rule.Kind != ledger.Deny {
		return nil
	}
	pattern, _, _ := strings.Cut(rule.Name, "/")
	publishers, err := publishersAfter(ctx, v, "", math.MaxInt32)
	for _, p := range publishers {
		if p.Curator || slices.ContainsFunc(p.Namespaces, func(n ledger.Namespace) bool {
			return ledger.Rule{Name: pattern + "/*"}.Covers(manifest.Name(n + "/x"))
		}) {
			err = cmp.Or(err, refuseMaintainer(by, p.ID, p.Maintainers))
		}
	}
	return err
}

func (r *Registry) addRule(ctx context.Context, w *journal.Write, by model.Actor, rule model.Rule, o *model.AllowlistChange) error {
	if rule.Kind == ledger.Deny || rule.Reason != "" {
		if err := checkReason(rule.Reason); err != nil {
			return model.Errorf(model.Invalid, "%s: %v", rule.Rule, err)
		}
	}
	if rule.Publisher != "" {
		p, err := existingPublisher(ctx, w.View, rule.Publisher)
		if err == nil {
			err = refuseMaintainer(by, p.ID, p.Maintainers)
		}
		if err != nil {
			return err
		}
	}
	if _, err := w.Append(ctx, ledger.Entry{Action: ledger.RuleAdd, Actor: string(by), Reason: rule.Reason, Rule: &rule.Rule}); err != nil {
		return err
	}
	if o.Changes = append(o.Changes, "add "+rule.String()); rule.Kind != ledger.Deny {
		return nil
	}
	rows, err := r.inUse(ctx, w, func(row model.Release) bool { return rule.Covers(row.Name) })
	if err != nil {
		return err
	}
	quarantined, err := r.transition(ctx, w, rows, ledger.Entry{Action: ledger.ReleaseQuarantine, Actor: string(by), Reason: rule.Reason})
	o.Quarantined = append(o.Quarantined, quarantined...)
	return err
}
