package model

import (
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// An Attribution says who made a decision, why and when.
type Attribution struct {
	Actor  Actor     `json:"actor"`
	Reason string    `json:"reason,omitempty"`
	Time   time.Time `json:"time"`
	// Entry is the decision's index in the ledger.
	Entry int64 `json:"entry"`
}

// AttributionOf returns the attribution of a ledger entry.
func AttributionOf(e ledger.Entry) Attribution {
	return Attribution{Actor(e.Actor), e.Reason, e.Time.UTC(), e.Index}
}

// A Listed is a release in a list. If the release waits for a person, its Reason says why as things are now, and the
// other fields are set as in a [Tally].
type Listed struct {
	Release
	Code      CodeLabel     `json:"code"`
	Approvers []string      `json:"approvers,omitempty"`
	Required  int           `json:"required,omitzero"`
	Votes     []Attribution `json:"votes,omitempty"`
}

// A Refusal is a rejected or withdrawn release that has the same name as the one under review, or some of its text.
type Refusal struct {
	manifest.Ref
	State ledger.State `json:"state"`
	Attribution
	// SameText names the definitions that both have, other than those of the newest approved release.
	SameText []string `json:"sameText"`
}

// A Waiver is an accepted finding, with the definition that it is in and who accepted it.
type Waiver struct {
	ledger.Waiver
	Kind manifest.Kind `json:"kind"`
	Name string        `json:"name"`
	// By is nil if the ledger has no entry for the waiver.
	By *Attribution `json:"by,omitempty"`
}

// WaiverOf returns the waiver that covers a rule's findings in a definition, or nil.
func (r Review) WaiverOf(rule string, definition manifest.Digest) *Waiver {
	for i, w := range r.Waived {
		if w.Rule == rule && w.Definition == definition {
			return &r.Waived[i]
		}
	}
	return nil
}

// A Risk is something that a tool may do, and that a reviewer should know first.
type Risk string

// The risks, the most serious first.
const (
	RunsCode       Risk = "runs code"
	Deletes        Risk = "deletes"
	ReachesOutside Risk = "reaches outside"
)

// A ToolRisk is a tool whose annotations, name or schema suggest a risk.
type ToolRisk struct {
	Tool string `json:"tool"`
	// Risks has the most serious first, and Signs says what suggests them.
	Risks []Risk   `json:"risks"`
	Signs []string `json:"signs"`
	// Changed is true if the tool is new or different since the newest approved release.
	Changed bool `json:"changed,omitzero"`
	// Rule denies the tool. It is one line of YAML, for the list "rules" of a policy file.
	Rule string `json:"rule"`
}
