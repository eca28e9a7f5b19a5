package registry

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// maxRules bounds the allow, deny and protect entries together.
const maxRules = 10000

// A Rule is an allow, deny or protect entry, and why it is there. A deny entry needs a reason.
type Rule struct {
	ledger.Rule
	Reason string `json:"reason,omitempty"`
}

// An Outcome says what a change to the allowlist has done, or would do.
type Outcome struct {
	Changes     []string  `json:"changes"`
	Quarantined []Release `json:"quarantined"`
	// Notes has what was left as it is, and what a person should look at.
	Notes []string `json:"notes"`
}

// Rules returns the entries in force, sorted.
func (r *Registry) Rules(ctx context.Context) ([]Rule, error) {
	return read(ctx, r, func(v *journal.View) ([]Rule, error) { return r.rules(ctx, v) })
}

func (r *Registry) rules(ctx context.Context, v *journal.View) (rules []Rule, err error) {
	err = r.consult(ctx, v, func(m *mirror) { rules = slices.Clone(m.rules) })
	slices.SortFunc(rules, func(a, b Rule) int { return cmp.Compare(a.String(), b.String()) })
	return rules, err
}

// AddRule adds an entry. A deny entry also quarantines the releases that it covers.
func (r *Registry) AddRule(ctx context.Context, by Actor, rule Rule) (Outcome, error) {
	return r.editRules(ctx, by, func(rules []Rule) ([]Rule, error) { return append(rules, rule), nil })
}

// RemoveRule removes an entry. What it had quarantined stays so.
func (r *Registry) RemoveRule(ctx context.Context, by Actor, rule ledger.Rule) (Outcome, error) {
	return r.editRules(ctx, by, func(rules []Rule) ([]Rule, error) {
		rule, err := rule.Normal()
		if err != nil {
			return nil, refuse(Invalid, "%v", err)
		}
		i := slices.IndexFunc(rules, func(old Rule) bool { return old.Rule == rule })
		if i < 0 {
			return nil, refuse(NotFound, "the allowlist has no entry %q", rule)
		}
		return slices.Delete(rules, i, i+1), nil
	})
}

func (r *Registry) editRules(ctx context.Context, by Actor, edit func([]Rule) ([]Rule, error)) (Outcome, error) {
	return write(ctx, r, func(w *journal.Write) (o Outcome, err error) {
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
func (r *Registry) setRules(ctx context.Context, w *journal.Write, by Actor, want []Rule, o *Outcome) error {
	if len(want) > maxRules {
		return refuse(Invalid, "the allowlist would have more than the limit of %d entries", maxRules)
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
			return refuse(Invalid, "%v", err)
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
func refuseInterested(ctx context.Context, v *journal.View, by Actor, rule ledger.Rule) error {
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

func (r *Registry) addRule(ctx context.Context, w *journal.Write, by Actor, rule Rule, o *Outcome) error {
	if rule.Kind == ledger.Deny || rule.Reason != "" {
		if err := checkReason(rule.Reason); err != nil {
			return refuse(Invalid, "%s: %v", rule.Rule, err)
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
	rows, err := r.inUse(ctx, w, func(row Release) bool { return rule.Covers(row.Name) })
	if err != nil {
		return err
	}
	quarantined, err := r.transition(ctx, w, rows, ledger.Entry{Action: ledger.ReleaseQuarantine, Actor: string(by), Reason: rule.Reason})
	o.Quarantined = append(o.Quarantined, quarantined...)
	return err
}
