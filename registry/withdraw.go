package registry

import (
	"context"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A Ruling gives the reason for a decision on one release or, without a version, on all of a name.
type Ruling struct {
	manifest.Ref
	Reason string `json:"reason"`
}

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

// Rule rejects, quarantines, reinstates or revokes, in one transaction, and returns the releases
// that the ruling names as they then stand. Repeating a ruling changes nothing.
func (r *Registry) Rule(ctx context.Context, by Actor, action ledger.Action, ruling Ruling) ([]Release, error) {
	m, ok := moves[action]
	if !ok {
		return nil, refuse(Invalid, "%s is not a ruling", action)
	}
	if action == ledger.ReleaseReject && ruling.Version == "" {
		return nil, refuse(Invalid, "name one release, as %s@VERSION", ruling.Name)
	}
	if err := checkReason(ruling.Reason); err != nil {
		return nil, err
	}
	return write(ctx, r, func(w *journal.Write) ([]Release, error) {
		rows, err := r.releasesOf(ctx, w.View, ruling.Ref)
		if err != nil {
			return nil, err
		}
		changed, err := r.transition(ctx, w, rows, ledger.Entry{Action: action, Actor: string(by), Reason: ruling.Reason})
		if err == nil && len(changed) == 0 && !slices.ContainsFunc(rows, func(row Release) bool { return slices.Contains(m.done, row.State) }) {
			err = refuse(Conflict, "%s is %s, and cannot be %s", rows[0].Ref, rows[0].State, m.verb)
		}
		return rows, err
	})
}

// transition logs e for each of the rows that it applies to, updates those in place and returns them.
func (r *Registry) transition(ctx context.Context, w *journal.Write, rows []Release, e ledger.Entry) (changed []Release, err error) {
	for i := range rows {
		row := &rows[i]
		if !slices.Contains(moves[e.Action].from, row.State) {
			continue
		}
		submission, err := row.submission(ctx, w.View)
		if err != nil {
			return nil, err
		}
		if e.Action == ledger.ReleaseReinstate {
			if err := r.checkStanding(ctx, w.View, Actor(e.Actor), row.Name, submission); err != nil {
				return nil, err
			}
		}
		if err := row.record(ctx, w, e); err != nil {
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
