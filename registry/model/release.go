package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

// A Release is one version of a server, with its state in the registry.
type Release struct {
	ledger.Release
	Publisher ledger.PublisherID `json:"publisher"`
	// Curated means that the publisher signed a third party's server.
	Curated bool         `json:"curated"`
	State   ledger.State `json:"state"`
	// Flagged means that a rescan has queued this approved release for another review.
	Flagged bool `json:"flagged,omitzero"`
	// Reason says why the release is held for review, or gives the reason for the last decision on it.
	Reason      string    `json:"reason,omitempty"`
	SubmittedAt time.Time `json:"submittedAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
	// Entry is the index of its submission in the ledger.
	Entry int64 `json:"entry"`

	// ApprovalEntry is the index of its approval, and SetbackEntry is the index of its last rejection or
	// withdrawal. Each is 0 if there is no such entry. They are not sent to clients.
	ApprovalEntry int64 `json:"-"`
	SetbackEntry  int64 `json:"-"`
}

// Apply updates the release with a ledger entry about it. Writes, the state in memory and audits all use this rule.
func (r *Release) Apply(e ledger.Entry) {
	switch e.Action {
	case ledger.ReleaseSubmit:
		*r = Release{
			Release: *e.Release, Publisher: e.Submission.Publisher, Curated: e.Submission.Curated,
			State: ledger.Pending, SubmittedAt: e.Time.UTC(), Entry: e.Index,
		}
	case ledger.ReleaseApprove:
		r.State, r.ApprovalEntry = ledger.Approved, e.Index
	case ledger.ReleaseReject:
		r.State, r.SetbackEntry = ledger.Rejected, e.Index
	case ledger.ReleaseQuarantine:
		r.State, r.SetbackEntry = ledger.Quarantined, e.Index
	case ledger.ReleaseRevoke:
		r.State, r.SetbackEntry = ledger.Revoked, e.Index
	case ledger.ReleaseReinstate:
		r.State = r.StateUnlessWithdrawn()
		if r.Flagged {
			e.Reason = "a rescan has flagged it; reinstated: " + e.Reason
		}
	case ledger.ReleaseFlag, ledger.ReleaseClear:
		r.Flagged = e.Action == ledger.ReleaseFlag
	default:
		return
	}
	r.Reason, r.UpdatedAt = e.Reason, e.Time.UTC()
}

// StateUnlessWithdrawn returns the state that the release has when no withdrawal applies to it.
// A release that was quarantined before its review goes back to the queue.
func (r *Release) StateUnlessWithdrawn() ledger.State {
	if r.ApprovalEntry == 0 {
		return ledger.Pending
	}
	return ledger.Approved
}

// IsQueued reports whether the release waits for a person.
func (r Release) IsQueued() bool {
	return r.State == ledger.Pending || r.State == ledger.Approved && r.Flagged
}

// IsRefused reports whether the release is rejected or withdrawn.
func (r Release) IsRefused() bool { return r.State != ledger.Pending && r.State != ledger.Approved }

// CompareReleases orders releases by semantic version, and then by when they were approved.
func CompareReleases(a, b Release) int {
	return cmp.Or(a.Version.Rank(b.Version), cmp.Compare(a.ApprovalEntry, b.ApprovalEntry))
}

// Newest returns the approved release that [CompareReleases] puts last, or nil if none is approved.
func Newest(releases []Release) *Release {
	approved := slices.DeleteFunc(slices.Clone(releases), func(r Release) bool { return r.State != ledger.Approved })
	if len(approved) == 0 {
		return nil
	}
	return new(slices.MaxFunc(approved, CompareReleases))
}

// Followed returns each publisher's newest approved release among the releases of one name.
// A following pin stays with its publisher, so these are the releases that such pins move to.
func Followed(releases []Release) (followed []Release) {
	var seen []ledger.PublisherID
	for _, r := range releases {
		if r.State == ledger.Approved && !slices.Contains(seen, r.Publisher) {
			seen = append(seen, r.Publisher)
			own := slices.DeleteFunc(slices.Clone(releases), func(o Release) bool { return o.Publisher != r.Publisher })
			followed = append(followed, *Newest(own))
		}
	}
	return followed
}

// A Filter narrows a list of releases. Its zero value lists all.
type Filter struct {
	Name  manifest.Name
	State ledger.State
	// Queued keeps what waits for a person: pending releases, and approved ones that a rescan has flagged.
	Queued bool
	// After is the Entry of the last release on the previous page.
	After int64
}

// A Version is a release that was approved, with the index of its approval in the ledger.
type Version struct {
	ledger.Release
	Entry int64 `json:"entry"`
}

// A Push is a manifest and its publisher's Sigstore bundle.
type Push struct {
	Manifest []byte `json:"manifest"`
	Bundle   []byte `json:"bundle"`
	// Archive is that of the locked server's own package, and Provenance is a Sigstore bundle about it.
	// Either may be nil.
	Archive    []byte `json:"-"`
	Provenance []byte `json:"provenance,omitempty"`
	// DryRun asks what would happen, and stores nothing.
	DryRun bool `json:"dryRun,omitzero"`
}

// A Receipt is the answer to a push.
type Receipt struct {
	Release
	Findings []scan.Finding    `json:"findings"`
	Matches  []lookalike.Match `json:"matches"`
}

// A Review has all that a reviewer needs to decide on a release.
type Review struct {
	Tally
	// Shown identifies what an approval would rest on. See [ApprovalRequest.Shown].
	Shown manifest.Digest `json:"shown,omitzero"`
	// Holds says why the release waits for a person, as things are now.
	Holds []string `json:"holds"`
	// Decision is the rejection or withdrawal that is in force, if there is one.
	Decision *Attribution     `json:"decision,omitempty"`
	Refusals []Refusal        `json:"refusals"`
	Risks    []ToolRisk       `json:"risks"`
	Identity signing.Identity `json:"identity"`
	// Previous is the newest other approved release, with which Changes compares this one.
	// If there is none, every definition counts as added.
	Previous *ledger.Release `json:"previous,omitempty"`
	Changes  []diff.Change   `json:"changes"`
	Code     CodeReview      `json:"code"`
	Findings []scan.Finding  `json:"findings"`
	// NewFindings has the findings that Previous does not have.
	NewFindings []scan.Finding `json:"newFindings"`
	// Waived has the earlier waivers that still apply.
	Waived []Waiver `json:"waived"`
	// Matches has the names that the server's name resembles, and Tools has the same for its tools.
	Matches []lookalike.Match `json:"matches"`
	Tools   []ToolMatch       `json:"tools"`
	// Seen has the changes that guards have seen in the approved releases of this name.
	Seen []SeenChange `json:"seen,omitempty"`
}

// A ToolMatch is a tool whose name equals or resembles one in another publisher's approved release.
// It only informs the reviewer, because honest servers share names such as "search".
type ToolMatch struct {
	Tool string `json:"tool"`
	lookalike.Match
	// Servers names a few servers that have the other tool.
	Servers []manifest.Name `json:"servers"`
}

// An ApprovalRequest is one reviewer's approval of one release.
type ApprovalRequest struct {
	manifest.Ref
	// Digest, if set, must be the release's digest. It ties the approval to what the reviewer read.
	Digest *manifest.Digest `json:"digest,omitempty"`
	// Shown is that of the [Review] which the reviewer read. The default is that of the last one which the registry
	// showed to the same person, if any. The approval is refused if the release that it was compared with, the
	// findings, the lookalikes or the refusals have changed since.
	Shown manifest.Digest `json:"shown,omitzero"`
	// Waive is the reason for accepting all of the release's flagged findings and lookalikes.
	Waive string `json:"waive,omitempty"`
	// Reason says why the release is approved. It is optional, and goes into the ledger.
	Reason string `json:"reason,omitempty"`
	// TokenID names the API token with which the reviewer signed in, if any. A client cannot set it.
	TokenID string `json:"-"`
}

// A Tally is a release and the people who have approved it.
type Tally struct {
	Release
	Approvers []string `json:"approvers"`
	// Required is how many different people must approve.
	Required int `json:"required"`
	// Votes has the approvals that were given before enough people had approved, with their waivers' reasons.
	Votes []Attribution `json:"votes,omitempty"`
	// Notes, in the answer to an approval, says what was not recorded.
	Notes []string `json:"notes,omitempty"`
}

// HasApproved reports whether the person's approval already counts.
func (t Tally) HasApproved(by Actor) bool {
	return slices.ContainsFunc(t.Approvers, func(other string) bool { return Actor(other).Person() == by.Person() })
}

// A Decision rejects, quarantines, reinstates or revokes one release or, without a version, all releases of a name.
type Decision struct {
	manifest.Ref
	Reason string `json:"reason"`
	// DryRun asks what would happen, and changes nothing.
	DryRun bool `json:"dryRun,omitzero"`
	// AtMost, if set, refuses the decision if it would change more than this many of the releases that it names.
	// It ties the decision to the list that a person has agreed to.
	AtMost *int `json:"atMost,omitzero"`
	// Quarantine is the ledger entry of the quarantine that the reviewer was shown, by default in their last review of
	// that version. Reinstating is refused if another one is in force.
	Quarantine int64 `json:"quarantine,omitzero"`
}

// A DecisionResult says what a decision has done, or would do.
type DecisionResult struct {
	// Releases has the releases that the decision names, and then those that are quarantined with them.
	Releases []Release `json:"items"`
	// Changed has the versions among them whose state changes.
	Changed []manifest.Version `json:"changed"`
	// Followed has the releases that following pins use afterwards. See [Followed].
	Followed []Release `json:"followed"`
	// Notes says what was left unchanged, and what a person should look at.
	Notes []string `json:"notes"`
	// Machines is how many machines have one of the releases, according to their check-ins.
	Machines int    `json:"machines,omitzero"`
	Code     Labels `json:"code,omitempty"`
}

// A Rescan is the result of scanning one page of the approved releases again.
type Rescan struct {
	Scanned int `json:"scanned"`
	// Flagged has the releases with flagged findings that nobody has waived.
	Flagged []Release `json:"flagged"`
	Code    Labels    `json:"code,omitempty"`
	// Failed names the releases that are damaged in storage, and so were not scanned.
	Failed []string `json:"failed"`
	// Next, if set, is where the next page starts.
	Next int64 `json:"next,omitzero"`
}
