package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
)

// A move says which states an action applies to, and in which it has nothing left to do.
type move struct {
	verb       string
	from, done []ledger.State
}

var moves = map[ledger.Action]move{
	ledger.ReleaseReject:     {"rejected", []ledger.State{ledger.Pending}, []ledger.State{ledger.Rejected}},
	ledger.ReleaseQuarantine: {"quarantined", []ledger.State{ledger.Pending, ledger.Approved}, []ledger.State{ledger.Quarantined}},
	ledger.ReleaseReinstate:  {"reinstated", []ledger.State{ledger.Quarantined}, []ledger.State{ledger.Pending, ledger.Approved}},
	ledger.ReleaseRevoke:     {"revoked", []ledger.State{ledger.Pending, ledger.Approved, ledger.Quarantined}, []ledger.State{ledger.Revoked}},
}

// Rule rejects, quarantines, reinstates or revokes, in one transaction. Withdrawing a release also
// quarantines the others of its name that run the same package version. Repeating a ruling changes nothing.
func (r *Registry) Rule(ctx context.Context, by model.Actor, action ledger.Action, ruling model.Decision) (model.DecisionResult, error) {
	if _, ok := moves[action]; !ok {
		return model.DecisionResult{}, model.Errorf(model.Invalid, "%s is not a ruling", action)
	}
	if action == ledger.ReleaseReject && ruling.Version == "" {
		return model.DecisionResult{}, model.Errorf(model.Invalid, "name one release, as %s@VERSION", ruling.Name)
	}
	if err := checkReason(ruling.Reason); err != nil {
		return model.DecisionResult{}, err
	}
	// The storage may be slow, so the manifests are read before the lock is taken. The write finds any fault again.
	reader := r.packageReader()
	stored, _ := read(ctx, r, func(v *journal.View) ([]model.Release, error) { return r.named(ctx, v, ruling.Name) })
	planRuling(action, ruling, stored, reader)

	return writeUnless(ctx, r, ruling.DryRun, func(w *journal.Write) (model.DecisionResult, error) {
		rows, err := r.named(ctx, w.View, ruling.Name)
		if err != nil {
			return model.DecisionResult{}, err
		}
		plan := planRuling(action, ruling, rows, reader)
		if plan.refusal != nil {
			return model.DecisionResult{}, plan.refusal
		}
		result := model.DecisionResult{Notes: plan.notes}
		for _, step := range plan.steps {
			if step.action != "" {
				e := ledger.Entry{Action: step.action, Actor: string(by), Reason: step.reason}
				if _, err := r.transition(ctx, w, rows[step.row:step.row+1], e); err != nil {
					return result, err
				}
				result.Changed = append(result.Changed, rows[step.row].Version)
			}
			result.Releases = append(result.Releases, rows[step.row])
		}
		result.Followed = model.Followed(rows)
		return result, nil
	})
}

// A rulingPlan is what a ruling does to the releases of one name, unless it is refused.
type rulingPlan struct {
	steps   []rulingStep
	notes   []string
	refusal error
}

type rulingStep struct {
	row int
	// action is empty for a release that the ruling names and leaves as it is.
	action ledger.Action
	reason string
}

// planRuling decides what a ruling does, given all releases of its name. It changes nothing.
func planRuling(action ledger.Action, ruling model.Decision, rows []model.Release, reader *packageReader) (p rulingPlan) {
	m := moves[action]
	var changes, done, heldBack int
	for i, row := range rows {
		if ruling.Version != "" && row.Version != ruling.Version {
			continue
		}
		step := rulingStep{row: i, reason: ruling.Reason}
		switch {
		case slices.Contains(m.done, row.State):
			done++
		case !slices.Contains(m.from, row.State):
		case action == ledger.ReleaseReinstate && !p.mayReinstate(row, ruling, rows, reader):
			heldBack++
		default:
			step.action = action
			changes++
		}
		p.steps = append(p.steps, step)
	}
	switch {
	case len(p.steps) == 0:
		p.refusal = model.Errorf(model.NotFound, "%s is not in this registry", ruling.Ref)
	case changes == 0 && heldBack > 0:
		p.refusal = model.Errorf(model.Conflict, "%s", p.notes[0])
	case changes == 0 && done == 0:
		first := rows[p.steps[0].row]
		p.refusal = model.Errorf(model.Conflict, "%s is %s, and cannot be %s", first.Ref, first.State, m.verb)
	case ruling.AtMost != nil && changes > *ruling.AtMost:
		p.refusal = model.Errorf(model.Conflict, "%d releases of %s would be %s, and only %d were agreed to; nothing was changed",
			changes, ruling.Name, m.verb, *ruling.AtMost)
	case ruling.Version != "" && (action == ledger.ReleaseQuarantine || action == ledger.ReleaseRevoke):
		p.quarantineSamePackage(m.verb, rows, reader)
	}
	return p
}

// quarantineSamePackage adds the releases that would go on running the package of the one that the plan withdraws.
func (p *rulingPlan) quarantineSamePackage(verb string, rows []model.Release, reader *packageReader) {
	first := p.steps[0]
	withdrawn := rows[first.row]
	for _, other := range reader.sharing(withdrawn.Digest, rows, ledger.Pending, ledger.Approved) {
		// A repeated ruling spares what a person has reinstated or approved since the withdrawal.
		if first.action == "" && max(other.Entry, other.SetbackEntry) > withdrawn.SetbackEntry {
			p.note("%s is %s, and runs the same package version", other.Ref, other.State)
			continue
		}
		why := "it runs the same package version as"
		if reader.read(withdrawn.Digest).unknown || reader.read(other.Digest).unknown {
			why = "its packages could not be compared with those of"
		}
		reason := fmt.Sprintf("%s %s, which was %s: %s", why, withdrawn.Version, verb, first.reason)
		reason = strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
		row := slices.IndexFunc(rows, func(row model.Release) bool { return row.Digest == other.Digest })
		p.steps = append(p.steps, rulingStep{row, ledger.ReleaseQuarantine, reason})
	}
}

// mayReinstate lets a release that runs a revoked release's package come back only if the ruling names its version.
func (p *rulingPlan) mayReinstate(row model.Release, ruling model.Decision, rows []model.Release, reader *packageReader) bool {
	if ruling.Version != "" {
		for _, other := range reader.sharing(row.Digest, rows, ledger.Quarantined, ledger.Revoked) {
			p.note("%s runs the same package version, and stays %s", other.Ref, other.State)
		}
		return true
	}
	revoked := reader.sharing(row.Digest, rows, ledger.Revoked)
	if len(revoked) > 0 {
		p.note("%s stays quarantined, because it runs the same package version as the revoked %s; "+
			"to reinstate it, name its version", row.Ref, revoked[0].Version)
	}
	return len(revoked) == 0
}

func (p *rulingPlan) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

// transition logs e for each of the rows that it applies to, updates those in place and returns them.
func (r *Registry) transition(ctx context.Context, w *journal.Write, rows []model.Release, e ledger.Entry) (changed []model.Release, err error) {
	for i := range rows {
		row := &rows[i]
		if !slices.Contains(moves[e.Action].from, row.State) {
			continue
		}
		submission, err := submissionOf(ctx, row, w.View)
		if err != nil {
			return nil, err
		}
		if e.Action == ledger.ReleaseReinstate {
			if err := r.checkStanding(ctx, w.View, model.Actor(e.Actor), row.Name, submission); err != nil {
				return nil, err
			}
		}
		if err := recordRelease(ctx, row, w, e); err != nil {
			return nil, err
		}
		if eventTypes[e.Action] != "" {
			if err := r.notify(ctx, w); err != nil {
				return nil, err
			}
		}
		if err := r.reattach(ctx, w, row); err != nil {
			return nil, err
		}
		changed = append(changed, *row)
	}
	return changed, nil
}
