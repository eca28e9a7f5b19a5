package verify

import (
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/drift"
	"github.com/assay-mcp/assay/verify/lock"
)

// LiftsBlock reports whether a guard may lift a block by itself, now that its pin resolves to r. It may if an approved
// release contains the changed definitions. For a following pin, it also may if a person approved r after the block. A
// new version number alone lifts nothing.
func (r *Release) LiftsBlock(block *drift.Record) bool {
	return r.pin.Follow && reviewedAfter(r, block) || containsChange(r, block)
}

// reviewedAfter reports whether r differs from the blocked release, and a person approved it after the block.
func reviewedAfter(r *Release, block *drift.Record) bool {
	if r.approval == nil || r.approval.Policy != ledger.PolicyReview || r.manifest.Digest() == block.Release {
		return false
	}
	// An approval is dated in whole seconds.
	return !r.approval.Time.Before(block.Time.Truncate(time.Second))
}

// containsChange reports whether an approved release has brought the definitions that caused the block.
func containsChange(r *Release, block *drift.Record) bool {
	if r.approval == nil || r.manifest.Digest() == block.Release || len(block.Live) == 0 {
		return false
	}
	var live []manifest.Definition
	for _, stored := range block.Live {
		d, err := stored.Parse()
		// No release can approve a server that switches between two signed variants on one connection.
		if err != nil || !stored.Served.IsZero() {
			return false
		}
		live = append(live, d)
	}
	match, problem := r.Serving(live)
	if problem != nil {
		return false
	}
	for _, d := range live {
		if _, problem := match.Match(d); problem != nil {
			return false
		}
	}
	if block.Signed == nil {
		return true
	}
	// A list that mixes two releases also causes a block. Its definitions were approved before the block, in the
	// blocked release or an older one, so finding them there does not lift it.
	if match != r && match.manifest.Ref().Version.Rank(block.Signed.Version) <= 0 {
		return false
	}
	signed, err := block.Signed.Parse()
	isNew := func(d manifest.Definition) bool { return indexOf(signed, d) < 0 }
	return err == nil && slices.ContainsFunc(live, isNew)
}

// isBlocked reports whether a guard would refuse the release's pin. A record that cannot be read counts as a block.
func (r *Release) isBlocked(home string) bool {
	block, err := drift.Block.Read(home, r.pin)
	return err != nil || block != nil && !r.LiftsBlock(block)
}

// noteBlock adds a note if a guard would go on refusing the release's pin.
func (r *Release) noteBlock(home string) {
	if r.isBlocked(home) {
		r.note(problemf(Blocked, `the server stays blocked; "assay incident" shows why, and "assay pin" lifts that`))
	}
}

// keepDriftEvidence is called before the manifest m is replaced. It copies the signed text into each drift record of m
// that lacks it, as the records of Assay's first release do. A failure is ignored, because the record still holds
// everything that the server sent.
func keepDriftEvidence(home string, pin lock.Pin, m *manifest.Manifest) {
	for _, slot := range []drift.Slot{drift.Block, drift.Seen} {
		if r, _ := slot.Read(home, pin); r != nil && r.Signed == nil && m != nil && r.Release == m.Digest() {
			r.SetSigned(m)
			_ = slot.Write(home, pin, *r)
		}
	}
}
