package registry

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// A phase is a release's state and its flag, in one byte.
type phase uint8

const flagged phase = 0x80

var phaseStates = [...]ledger.State{ledger.Pending, ledger.Approved, ledger.Rejected, ledger.Quarantined, ledger.Revoked}

func phaseOf(row model.Release) phase {
	p := phase(slices.Index(phaseStates[:], row.State))
	if row.Flagged {
		p |= flagged
	}
	return p
}

func (p phase) state() ledger.State { return phaseStates[p&^flagged] }

func (p phase) active() bool { return p.state() == ledger.Approved }

// queued reports whether the release waits for a person.
func (p phase) queued() bool { return p.state() == ledger.Pending || p.active() && p&flagged != 0 }

// facts are what the ledger says of a release, packed, since a replica holds them for every one.
type facts struct {
	ref              manifest.Ref
	digest, artifact manifest.Digest
	signer           *ledger.Signer
	reason           string

	entry, approvalEntry, setbackEntry int64
	// These are seconds of Unix time. changedAt also counts becoming the latest release.
	submittedAt, approvedAt, updatedAt, changedAt int64

	phase
	curated, latest bool
}

// A listing is a release in the index. Its facts never change: a decision replaces the listing, so it
// can be read without the lock, and what was rendered of it cannot go stale.
type listing struct {
	facts
	rendered atomic.Pointer[rendering]
}

func (f *facts) row() model.Release {
	return model.Release{
		Release: ledger.Release{Ref: f.ref, Digest: f.digest}, Publisher: f.signer.Publisher, Curated: f.curated,
		State: f.state(), Flagged: f.phase&flagged != 0, Reason: f.reason,
		SubmittedAt: time.Unix(f.submittedAt, 0).UTC(), UpdatedAt: time.Unix(f.updatedAt, 0).UTC(),
		Entry: f.entry, ApprovalEntry: f.approvalEntry, SetbackEntry: f.setbackEntry,
	}
}

// after returns the facts that an entry leads to, by the rule of [Release.apply].
func (f facts) after(e ledger.Entry) facts {
	row := f.row()
	row.Apply(e)
	if f.approvalEntry == 0 && row.ApprovalEntry != 0 {
		f.approvedAt = e.Time.Unix()
	}
	f.phase, f.curated, f.reason = phaseOf(row), row.Curated, row.Reason
	f.entry, f.approvalEntry, f.setbackEntry = row.Entry, row.ApprovalEntry, row.SetbackEntry
	f.submittedAt, f.updatedAt = row.SubmittedAt.Unix(), row.UpdatedAt.Unix()
	f.changedAt = max(f.changedAt, f.updatedAt)
	return f
}
