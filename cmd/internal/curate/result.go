package curate

import (
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// An Outcome says what became of one server.
type Outcome string

// The outcomes.
const (
	Planned   Outcome = "planned"
	Submitted Outcome = "submitted"
	Unchanged Outcome = "unchanged"
	Skipped   Outcome = "skipped"
	Forgotten Outcome = "forgotten"
	Failed    Outcome = "failed"
)

// A Result is one line of a report. Its text is untrusted.
type Result struct {
	// Name is the server's, or else that of the file or the entry that gave none.
	Name    string           `json:"name"`
	Version manifest.Version `json:"version,omitempty"`
	Outcome Outcome          `json:"outcome"`
	Reason  string           `json:"reason,omitempty"`
	Launch  lock.Launch      `json:"launch,omitzero"`
	Notes   []string         `json:"notes,omitempty"`
	Digest  manifest.Digest  `json:"digest,omitzero"`
	// State is the registry's answer, if this run submitted a release.
	State ledger.State `json:"state,omitempty"`

	confirmation *confirmation
}

func (r Result) failed(err error) Result {
	r.Outcome, r.Reason = Failed, err.Error()
	return r
}

// Ref returns NAME@VERSION, or the name alone.
func (r Result) Ref() string {
	return manifest.Ref{Name: manifest.Name(r.Name), Version: r.Version}.String()
}

// Count returns how many of the results have that outcome.
func Count(results []Result, outcome Outcome) (n int) {
	for _, r := range results {
		if r.Outcome == outcome {
			n++
		}
	}
	return n
}
