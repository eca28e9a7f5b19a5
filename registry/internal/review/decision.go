package review

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/launch"
)

// MaxReasonBytes bounds the reason for a decision.
const MaxReasonBytes = 1000

// CheckReason refuses a reason that cannot go into the ledger.
func CheckReason(reason string) error {
	switch {
	case strings.TrimSpace(reason) == "":
		return model.Errorf(model.Invalid, "a reason is required; it goes into the ledger")
	case len(reason) > MaxReasonBytes:
		return model.Errorf(model.Invalid, "the reason is longer than the limit of %d bytes; it must end before %.20q",
			MaxReasonBytes, strings.ToValidUTF8(reason[MaxReasonBytes-1:], ""))
	case !utf8.ValidString(reason) || strings.ContainsRune(reason, 0):
		return model.Errorf(model.Invalid, "the reason is not text")
	}
	return nil
}

// CheckOptionalReason is like [CheckReason], but accepts "".
func CheckOptionalReason(reason string) error {
	if reason == "" {
		return nil
	}
	return CheckReason(reason)
}

type states = []ledger.State

// transitions has the states that each decision changes, and those in which it has nothing left to do.
var transitions = map[ledger.Action]struct {
	verb       string
	from, done states
}{
	ledger.ReleaseReject:     {"rejected", states{ledger.Pending}, states{ledger.Rejected}},
	ledger.ReleaseQuarantine: {"quarantined", states{ledger.Pending, ledger.Approved}, states{ledger.Quarantined}},
	ledger.ReleaseReinstate:  {"reinstated", states{ledger.Quarantined}, states{ledger.Pending, ledger.Approved}},
	ledger.ReleaseRevoke: {
		"revoked", states{ledger.Pending, ledger.Approved, ledger.Quarantined}, states{ledger.Revoked},
	},
}

// Changes reports whether a decision changes a release that is in the given state.
func Changes(action ledger.Action, state ledger.State) bool {
	return slices.Contains(transitions[action].from, state)
}

// CheckDecision refuses a decision that is malformed, whatever releases there are.
func CheckDecision(action ledger.Action, d model.Decision) error {
	if _, ok := transitions[action]; !ok {
		return model.Errorf(model.Invalid, "%s is not a decision on a release", action)
	}
	if action == ledger.ReleaseReject && d.Version == "" {
		return model.Errorf(model.Invalid, "name one release, as %s@VERSION", d.Name)
	}
	return CheckReason(d.Reason)
}

// A Plan is what a decision does to the releases of one name.
type Plan struct {
	Steps []Step
	Notes []string
}

// A Step is what a plan does to one release.
type Step struct {
	// Index is the release's position in the list that was given to [PlanDecision].
	Index int
	// Action is empty for a release that the decision names but does not change.
	Action ledger.Action
	Reason string
}

// PlanDecision returns what a decision does, given all releases of its name. Withdrawing one release also
// quarantines the others that run the same package version.
func PlanDecision(action ledger.Action, d model.Decision, rows []model.Release, packages PackageSource) (Plan, error) {
	var p Plan
	var changes, done, heldBack int
	t := transitions[action]
	for i, row := range rows {
		if d.Version != "" && row.Version != d.Version {
			continue
		}
		step := Step{Index: i, Reason: d.Reason}
		switch {
		case slices.Contains(t.done, row.State):
			done++
		case !Changes(action, row.State):
		case action == ledger.ReleaseReinstate && d.Quarantine != 0 && d.Quarantine != row.SetbackEntry:
			return Plan{}, model.Errorf(model.Conflict,
				"%s has changed since it was shown, so read its review again; it is now quarantined because: %s",
				row.Ref, row.Reason)
		case action == ledger.ReleaseReinstate && !p.mayReinstate(row, d.Version != "", rows, packages):
			heldBack++
		default:
			step.Action = action
			changes++
		}
		p.Steps = append(p.Steps, step)
	}
	switch {
	case len(p.Steps) == 0:
		return Plan{}, model.Errorf(model.NotFound, "%s is not in this registry", d.Ref)
	case changes == 0 && heldBack > 0:
		return Plan{}, model.Errorf(model.Conflict, "%s", p.Notes[0])
	case changes == 0 && done == 0:
		first := rows[p.Steps[0].Index]
		return Plan{}, model.Errorf(model.Conflict, "%s is %s, and cannot be %s", first.Ref, first.State, t.verb)
	case d.AtMost != nil && changes > *d.AtMost:
		return Plan{}, model.Errorf(model.Conflict,
			"%d releases of %s would be %s, and only %d were agreed to; nothing was changed",
			changes, d.Name, t.verb, *d.AtMost)
	case d.Version != "" && (action == ledger.ReleaseQuarantine || action == ledger.ReleaseRevoke):
		p.quarantineSamePackage(t.verb, rows, packages)
	}
	for _, step := range p.Steps {
		if row := rows[step.Index]; step.Action == "" && slices.Contains(t.done, row.State) {
			p.noteUnrecorded(row, d)
		}
	}
	return p, nil
}

// noteUnrecorded says that a repeated decision's reason is dropped, unless it is the reason on record.
func (p *Plan) noteUnrecorded(row model.Release, d model.Decision) {
	switch {
	case row.Reason == d.Reason || row.Flagged && strings.HasSuffix(row.Reason, "reinstated: "+d.Reason):
	case d.Version == "" && row.SetbackEntry == 0:
		// It was never quarantined, so a reinstatement of all releases is not about it.
	case row.IsRefused():
		p.note("%s was already %s, so your reason was not recorded; the reason on record is: %s",
			row.Ref, row.State, row.Reason)
	default:
		p.note("%s was already %s, so your reason was not recorded", row.Ref, row.State)
	}
}

// quarantineSamePackage adds a step for each release that would go on running the withdrawn release's package.
func (p *Plan) quarantineSamePackage(verb string, rows []model.Release, packages PackageSource) {
	first := p.Steps[0]
	withdrawn := rows[first.Index]
	for _, other := range packages.Sharing(withdrawn.Digest, rows, ledger.Pending, ledger.Approved) {
		// A repeated decision leaves alone what a person has reinstated or approved since the withdrawal.
		if first.Action == "" && max(other.Entry, other.SetbackEntry) > withdrawn.SetbackEntry {
			p.note("%s is %s, and runs the same package version", other.Ref, other.State)
			continue
		}
		why := "it runs the same package version as"
		if packages(withdrawn.Digest).Unknown || packages(other.Digest).Unknown {
			why = "its packages could not be compared with those of"
		}
		reason := fmt.Sprintf("%s %s, which was %s: %s", why, withdrawn.Version, verb, first.Reason)
		reason = strings.ToValidUTF8(reason[:min(len(reason), MaxReasonBytes)], "")
		p.Steps = append(p.Steps, Step{slices.Index(rows, other), ledger.ReleaseQuarantine, reason})
	}
}

// mayReinstate is false for a release that runs a revoked release's package, unless the decision names its version.
func (p *Plan) mayReinstate(row model.Release, named bool, rows []model.Release, packages PackageSource) bool {
	if named {
		for _, other := range packages.Sharing(row.Digest, rows, ledger.Quarantined, ledger.Revoked) {
			p.note("%s runs the same package version, and stays %s", other.Ref, other.State)
		}
		return true
	}
	revoked := packages.Sharing(row.Digest, rows, ledger.Revoked)
	if len(revoked) > 0 {
		p.note("%s stays quarantined, because it runs the same package version as the revoked %s; "+
			"to reinstate it, name its version", row.Ref, revoked[0].Version)
	}
	return len(revoked) == 0
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// Packages are the package versions that a release runs.
type Packages struct {
	Versions []launch.PackageVersion `json:"versions,omitempty"`
	// Unknown is true if the release could not be read, so that it may run anything.
	Unknown bool `json:"unknown,omitzero"`
}

// PackagesOf returns the package versions that a manifest names.
func PackagesOf(m *manifest.Manifest) Packages {
	d, err := launch.Parse(m.Contents().Server)
	return Packages{d.Versions(), err != nil}
}

func (p Packages) none() bool { return !p.Unknown && len(p.Versions) == 0 }

// overlap reports whether both run the same package version, or might.
func (p Packages) overlap(other Packages) bool {
	if p.Unknown || other.Unknown {
		return !p.none() && !other.none()
	}
	return slices.ContainsFunc(p.Versions, func(v launch.PackageVersion) bool {
		return slices.ContainsFunc(other.Versions, v.Same)
	})
}

// A PackageSource returns the packages of the release with the given digest.
type PackageSource func(manifest.Digest) Packages

// Sharing returns the other releases that are in one of the states and share a package version with release.
func (s PackageSource) Sharing(release manifest.Digest, rows []model.Release, in ...ledger.State) []model.Release {
	var found []model.Release
	for _, row := range rows {
		if row.Digest == release || !slices.Contains(in, row.State) {
			continue
		}
		if own := s(release); !own.none() && own.overlap(s(row.Digest)) {
			found = append(found, row)
		}
	}
	return found
}
