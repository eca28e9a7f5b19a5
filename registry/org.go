package registry

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/internal/state"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/policy"
)

// Org keeps the organisation's policy. Each version is a ledger entry, and the signed status names the newest.
type Org struct {
	ledger *Ledger
	// parsed is the policy that was parsed last.
	parsed atomic.Pointer[verify.OrgPolicy]
}

func policyOf(e ledger.Entry) model.OrgPolicy {
	if e.Action != ledger.PolicyApply {
		return model.OrgPolicy{}
	}
	return model.OrgPolicy{
		Digest: manifest.Sum([]byte(e.Policy)).String(), Text: e.Policy,
		Entry: e.Index, Time: e.Time, Actor: model.Actor(e.Actor), Reason: e.Reason,
	}
}

func (o *Org) entry(ctx context.Context, v *journal.View) (ledger.Entry, error) {
	return fromState(ctx, o.ledger, v, func(s *state.State) ledger.Entry { return s.Policy })
}

// Policy returns the policy in force.
func (o *Org) Policy(ctx context.Context) (model.OrgPolicy, error) {
	return readState(ctx, o.ledger, func(s *state.State) model.OrgPolicy { return policyOf(s.Policy) })
}

// History returns the newest versions of the policy, newest first.
func (o *Org) History(ctx context.Context) ([]model.OrgPolicy, error) {
	return read(ctx, o.ledger, func(v *journal.View) (versions []model.OrgPolicy, _ error) {
		indexes, err := fromState(ctx, o.ledger, v, func(s *state.State) []int64 {
			return slices.Clone(s.Policies[max(0, len(s.Policies)-model.ConsolePage):])
		})
		if err != nil {
			return nil, err
		}
		for _, index := range slices.Backward(indexes) {
			// The state may be ahead of this view.
			if index >= v.Status.Size {
				continue
			}
			e, err := v.Entry(ctx, index)
			if err != nil {
				return nil, err
			}
			versions = append(versions, policyOf(e))
		}
		return versions, nil
	})
}

// Settings returns the policy in force, parsed. Without a policy it returns one that requires nothing.
func (o *Org) Settings(ctx context.Context) (*verify.OrgPolicy, error) {
	return read(ctx, o.ledger, func(v *journal.View) (*verify.OrgPolicy, error) { return o.settings(ctx, v) })
}

func (o *Org) settings(ctx context.Context, v *journal.View) (*verify.OrgPolicy, error) {
	e, err := o.entry(ctx, v)
	if err != nil || e.Policy == "" {
		return &verify.OrgPolicy{}, err
	}
	if known := o.parsed.Load(); known != nil && known.Text == e.Policy {
		return known, nil
	}
	p, err := verify.ParseOrgPolicy([]byte(e.Policy))
	if err != nil {
		return nil, fmt.Errorf("this version cannot read the organisation's policy: %w", err)
	}
	o.parsed.Store(p)
	return p, nil
}

// Apply replaces the policy. An invalid policy, or the one that is in force already, changes nothing.
func (o *Org) Apply(ctx context.Context, by model.Actor, req model.PolicyRequest) (model.PolicyChange, error) {
	var none model.PolicyChange
	if err := review.CheckOptionalReason(req.Reason); err != nil {
		return none, err
	}
	p, rules, err := policy.ParseOrg([]byte(req.Text))
	if err != nil {
		return none, model.Errorf(model.Invalid, "%v", err)
	}
	// Clients compare the digest of the text that they parse, and parsing drops a byte-order mark.
	if p.Text != req.Text {
		return none, model.Errorf(model.Invalid, "line 1: the policy begins with a byte-order mark")
	}
	warnings, err := read(ctx, o.ledger, func(v *journal.View) ([]string, error) { return warnAbout(ctx, v, p, rules) })
	if err != nil {
		return none, err
	}
	return writeAs(ctx, o.ledger, writeMode{dryRun: req.DryRun}, func(w *journal.Write) (model.PolicyChange, error) {
		e, err := o.entry(ctx, w.View)
		change := model.PolicyChange{Previous: policyOf(e), Changed: w.Status.Policy != p.Digest, Warnings: warnings}
		if err == nil && change.Changed {
			next := ledger.Entry{Action: ledger.PolicyApply, Actor: string(by), Reason: req.Reason, Policy: p.Text}
			e, err = w.Append(ctx, next)
		}
		change.OrgPolicy = policyOf(e)
		return change, err
	})
}

// warnAbout compares the names in the rules with the approved releases, because a misspelt name stops nothing.
func warnAbout(ctx context.Context, v *journal.View, p *verify.OrgPolicy, rules policy.Set) ([]string, error) {
	names := rules.NewNameCheck("approved", manifest.KindTool)
	if !names.Done() {
		rows, _ := v.Query(ctx, `SELECT DISTINCT r.name, coalesce(t.tool, '')
			FROM releases r LEFT JOIN tool_names t USING (approval_entry) WHERE r.state = $1`, ledger.Approved)
		call := policy.Call{Kind: manifest.KindTool}
		if _, err := pgx.ForEachRow(rows, []any{&call.Server, &call.Name}, func() error {
			names.Add(call)
			return nil
		}); err != nil {
			return nil, err
		}
	}
	warnings := names.Unmatched()
	if rules.HasLimits() {
		warnings = append(warnings, "only gateways apply the limits under calls; guards ignore them")
	}
	unsignedRefused := p.Trust.BoundLaunches || p.Trust.AllowUnsigned != nil && !*p.Trust.AllowUnsigned
	if rules.NamesServers() && !unsignedRefused {
		warnings = append(warnings, "a user can avoid a rule that names a server by pinning that server unsigned, "+
			"under another name; set allow_unsigned: false under trust, here or in the machine-wide trust file")
	}
	return warnings, nil
}

// SignPerson signs the statement that a person has signed in. The caller must have verified their token.
func (o *Org) SignPerson(p ledger.Person) ([]byte, error) {
	p.Origin = o.ledger.journal.Anchor.Origin
	return p.Sign(o.ledger.journal.Key)
}

// reviewSettings returns the stricter of this replica's options and the organisation's policy.
func (r *Reviews) reviewSettings(ctx context.Context, v *journal.View) (verify.ReviewSettings, error) {
	p, err := r.org.settings(ctx, v)
	if err != nil {
		return verify.ReviewSettings{}, err
	}
	settings := verify.ReviewSettings{
		Approvers:  max(p.Review.Approvers, r.options.Approvers),
		Everything: p.Review.Everything || r.options.ReviewEverything,
	}
	// Without the option, changed code always needs a person, which is stricter than any age.
	if r.options.MinPackageAge > 0 {
		settings.MinPackageAge = max(p.Review.MinPackageAge, verify.Age(r.options.MinPackageAge))
	}
	return settings, nil
}

// fleetPolicy is [fleet.Options.Policy].
func (o *Org) fleetPolicy(ctx context.Context) (digest manifest.Digest, checkIn bool, _ error) {
	p, err := o.Settings(ctx)
	if err != nil {
		return digest, false, err
	}
	return p.Digest, p.CheckIn, nil
}
