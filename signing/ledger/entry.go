// Package ledger defines what a registry signs and logs, and how a client checks it.
// docs/ledger.md and docs/statements.md specify the formats.
//
// Every decision is an [Entry] in one RFC 6962 Merkle log. A [Status] is the registry's signed statement of the log's
// head and of which releases are [Withdrawn]. An [Approval] is its countersignature on one release. A client checks
// both with an [Anchor], which it must get through a channel that it already trusts.
//
// The package does no I/O, so the caller decides whether a status is recent enough. It is not supported API.
package ledger

import (
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

// An Action says what an entry records.
type Action string

// The actions. A reader must ignore those that it does not know.
const (
	KeyAdd            Action = "key.add"
	EpochStart        Action = "epoch.start"
	PublisherRequest  Action = "publisher.request"
	PublisherApprove  Action = "publisher.approve"
	PublisherUpdate   Action = "publisher.update"
	PublisherBlock    Action = "publisher.block"
	PublisherUnblock  Action = "publisher.unblock"
	PublisherRefuse   Action = "publisher.refuse"
	RuleAdd           Action = "rule.add"
	RuleRemove        Action = "rule.remove"
	ReleaseSubmit     Action = "release.submit"
	ReleaseVote       Action = "release.vote"
	ReleaseFlag       Action = "release.flag"
	ReleaseClear      Action = "release.clear"
	ReleaseWaive      Action = "release.waive"
	ReleaseApprove    Action = "release.approve"
	ReleaseReject     Action = "release.reject"
	ReleaseQuarantine Action = "release.quarantine"
	ReleaseReinstate  Action = "release.reinstate"
	ReleaseRevoke     Action = "release.revoke"
	PolicyApply       Action = "policy.apply"
)

// An Entry is one decision.
type Entry struct {
	Index  int64     `json:"index"`
	Time   time.Time `json:"time"`
	Action Action    `json:"action"`
	// Actor is "token:NAME", "oidc:NAME", "subject:ID", "publisher:ID" or "registry".
	Actor  string `json:"actor"`
	Reason string `json:"reason,omitempty"`

	// Key is set by [KeyAdd].
	Key *signing.Identity `json:"key,omitempty"`
	// Publisher is set by the publisher actions, to the whole record after the change.
	Publisher *Publisher `json:"publisher,omitempty"`
	// Rule is set by the rule actions.
	Rule *Rule `json:"rule,omitempty"`
	// Release is set by the release actions.
	Release *Release `json:"release,omitempty"`
	// Submission is set by [ReleaseSubmit].
	Submission *Submission `json:"submission,omitempty"`
	// TokenID is set by a [ReleaseVote] that an API token has cast. The vote ends with that token.
	TokenID string `json:"tokenId,omitempty"`
	// Waiver is set by [ReleaseWaive].
	Waiver *Waiver `json:"waiver,omitempty"`
	// Approval is set by [ReleaseApprove], to the digest of the countersignature's bundle.
	Approval manifest.Digest `json:"approval,omitzero"`
	// Policy is set by [PolicyApply], to the whole text of the organisation's policy.
	Policy string `json:"policy,omitempty"`
}

// Encode returns the bytes that the log holds.
func (e Entry) Encode() ([]byte, error) { return json.Marshal(e) }

// ParseEntry reads the entry that the log holds at index.
func ParseEntry(data []byte, index int64) (Entry, error) {
	var e Entry
	if err := json.Unmarshal(data, &e); err != nil {
		return Entry{}, fmt.Errorf("ledger entry %d is malformed: %w", index, err)
	}
	incomplete := strings.HasPrefix(string(e.Action), "release.") && e.Release == nil ||
		strings.HasPrefix(string(e.Action), "publisher.") && e.Publisher == nil ||
		e.Action == ReleaseSubmit && e.Submission == nil || e.Action == ReleaseWaive && e.Waiver == nil
	if e.Index != index || incomplete {
		return Entry{}, fmt.Errorf("ledger entry %d is incomplete or out of place", index)
	}
	return e, nil
}

// A Release is a name and version, bound to the bytes of one manifest.
type Release struct {
	manifest.Ref
	Digest manifest.Digest `json:"digest"`
}

// A Submission says who pushed a release and what the registry stored for it.
type Submission struct {
	Signer
	// Curated means that the publisher vouches for a third party's server, and is not its owner.
	Curated bool `json:"curated,omitzero"`
	// Bundle is the digest of the publisher's Sigstore bundle.
	Bundle manifest.Digest `json:"bundle"`
	// Artifact is the digest of the OCI manifest.
	Artifact manifest.Digest `json:"artifact"`
	// Archive is the digest of the archive of the server's own package, and Provenance that of its attestation.
	// Each is zero unless it came with a release that has a code lock.
	Archive    manifest.Digest `json:"archive,omitzero"`
	Provenance manifest.Digest `json:"provenance,omitzero"`
}

// A Signer is a publisher, and the one of its identities that signed.
type Signer struct {
	Publisher PublisherID      `json:"publisher"`
	Identity  signing.Identity `json:"identity"`
}

// A Waiver accepts the findings of one rule on one definition.
type Waiver struct {
	Rule       string          `json:"rule"`
	Definition manifest.Digest `json:"definition"`
}

// A State is the review state of a release.
type State string

// The states. Quarantine can be undone; rejection and revocation are final.
const (
	Pending     State = "pending"
	Approved    State = "approved"
	Rejected    State = "rejected"
	Quarantined State = "quarantined"
	Revoked     State = "revoked"
)
