package model

import (
	"fmt"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
)

// A PublisherInfo is a publisher's record, with the known names that its id and namespaces resemble.
type PublisherInfo struct {
	ledger.Publisher
	Matches []lookalike.Match `json:"matches"`
	// Competing has, for a request, the other publishers that hold or ask for one of its namespaces.
	Competing []Claim `json:"competing,omitempty"`
}

// A Claim is a namespace in a publisher's record.
type Claim struct {
	Namespace ledger.Namespace      `json:"namespace"`
	Publisher ledger.PublisherID    `json:"publisher"`
	State     ledger.PublisherState `json:"state"`
}

func (c Claim) String() string {
	switch c.State {
	case ledger.PublisherUnreviewed:
		return fmt.Sprintf("%s also asks for the namespace %s", c.Publisher, c.Namespace)
	case ledger.PublisherBlocked:
		return fmt.Sprintf("the namespace %s is reserved for the blocked publisher %s", c.Namespace, c.Publisher)
	}
	return fmt.Sprintf("the namespace %s belongs to the publisher %s", c.Namespace, c.Publisher)
}

// A PublisherDecision approves or refuses a request, or lifts a block.
type PublisherDecision struct {
	Publisher ledger.PublisherID `json:"publisher"`
	// Reason is required for a refusal.
	Reason string `json:"reason,omitempty"`
	// Entry, if set, is the publisher's last ledger entry as the admin was shown it. An approval is refused if
	// there is a later one.
	Entry int64 `json:"entry,omitzero"`
}

// A PublisherChange has a publisher's record after a change, what changed, and the releases that this quarantined.
type PublisherChange struct {
	PublisherInfo
	Changes     []string  `json:"changes"`
	Quarantined []Release `json:"quarantined"`
	Code        Labels    `json:"code,omitempty"`
	// Notes says what was left unchanged, and what a person should look at.
	Notes []string `json:"notes,omitempty"`
}

// A Grant lets one identity publish as a publisher. Its lists are added to those that the publisher has.
type Grant struct {
	ledger.Signer
	Namespaces  []ledger.Namespace `json:"namespaces"`
	Curator     bool               `json:"curator,omitzero"`
	Maintainers []string           `json:"maintainers,omitempty"`
	// Transfer takes the namespaces away from the blocked publishers for which they are reserved.
	Transfer bool `json:"transfer,omitzero"`
}

// A Block stops a publisher from publishing, and quarantines its releases.
type Block struct {
	Publisher ledger.PublisherID `json:"publisher"`
	Reason    string             `json:"reason"`
	// DryRun asks what would happen, and changes nothing.
	DryRun bool `json:"dryRun,omitzero"`
}

// A Retirement stops one of a publisher's keys from signing new releases.
type Retirement struct {
	Publisher ledger.PublisherID `json:"publisher"`
	Key       manifest.Digest    `json:"key"`
	// Leaked also quarantines what the key has signed, and needs a reason.
	Leaked bool   `json:"leaked,omitzero"`
	Reason string `json:"reason,omitempty"`
	// DryRun asks what would happen, and changes nothing.
	DryRun bool `json:"dryRun,omitzero"`
}

// Settings replace parts of a publisher's record. A nil field changes nothing.
type Settings struct {
	Publisher      ledger.PublisherID  `json:"publisher"`
	Namespaces     *[]ledger.Namespace `json:"namespaces,omitzero"`
	Maintainers    *[]string           `json:"maintainers,omitzero"`
	Curator        *bool               `json:"curator,omitzero"`
	PackageUpdates *bool               `json:"packageUpdates,omitzero"`
}

// A Rule is an allow, deny or protect entry, with its reason. A deny entry needs a reason.
type Rule struct {
	ledger.Rule
	Reason string `json:"reason,omitempty"`
}

// An Allowlist has all publishers and rules, as an allowlist file declares them.
type Allowlist struct {
	Publishers []DeclaredPublisher `json:"publishers"`
	Rules      []Rule              `json:"rules"`
	// Prune blocks the approved publishers that are not declared.
	Prune bool `json:"prune,omitzero"`
	// DryRun asks what would happen, and changes nothing.
	DryRun bool `json:"dryRun,omitzero"`
}

// A DeclaredPublisher is an approved or blocked publisher. Reason explains a block or a leaked key.
type DeclaredPublisher struct {
	ledger.Publisher
	Reason string `json:"reason,omitempty"`
}

// An AllowlistChange says what a change to the allowlist has done, or would do.
type AllowlistChange struct {
	Changes     []string  `json:"changes"`
	Quarantined []Release `json:"quarantined"`
	Code        Labels    `json:"code,omitempty"`
	// Notes says what was left unchanged, and what a person should look at.
	Notes []string `json:"notes"`
}

// A NameQuery asks about up to [PageSize] names, which need not be valid.
type NameQuery struct {
	Names []string `json:"names"`
	// Key is the fingerprint of the identity that would publish them, if that is known.
	Key *manifest.Digest `json:"key,omitempty"`
}

// A NameAnswer says whether a name may be used in this registry.
type NameAnswer struct {
	Name    string            `json:"name"`
	Matches []lookalike.Match `json:"matches"`
	// Allowed says whether a push would be accepted for review. If the query has no key, it is set
	// only for a name that nobody may use.
	Allowed *bool `json:"allowed,omitempty"`
	// Answer says in one sentence yes, no, or that the name needs a reviewer's waiver.
	Answer string `json:"answer,omitempty"`
	// TakenBy is the publisher of the name's last release, if it has any.
	TakenBy ledger.PublisherID `json:"takenBy,omitempty"`
	// Reasons explains the answer.
	Reasons []string `json:"reasons,omitempty"`
}

// IsNo reports whether the answer is no. Without a key, it is no for a name that is taken.
func (a NameAnswer) IsNo() bool {
	if a.Allowed != nil {
		return !*a.Allowed
	}
	return a.TakenBy != ""
}
