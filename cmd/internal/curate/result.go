package curate

import (
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// An Outcome says what became of one server.
type Outcome string

// The outcomes.
const (
	Planned   Outcome = "planned"
	Submitted Outcome = "submitted"
	Unchanged Outcome = "unchanged"
	Outdated  Outcome = "outdated"
	Skipped   Outcome = "skipped"
	Forgotten Outcome = "forgotten"
	Failed    Outcome = "failed"
)

// A Result is one line of a report. Its text is untrusted.
type Result struct {
	// Name is the server's name or, if that could not be read, the name of its file or entry.
	Name    string           `json:"name"`
	Version manifest.Version `json:"version,omitempty"`
	Outcome Outcome          `json:"outcome"`
	Reason  string           `json:"reason,omitempty"`
	Launch  lock.Launch      `json:"launch,omitzero"`
	Notes   []string         `json:"notes,omitempty"`
	Digest  manifest.Digest  `json:"digest,omitzero"`
	// Code says whether the code is locked. Package is the package's own version, if Version is a dated one.
	Code    string `json:"code,omitempty"`
	Package string `json:"package,omitempty"`
	// Captured says how the server runs during its capture, and Permissions how its release runs.
	Captured    string `json:"captured,omitempty"`
	Permissions string `json:"permissions,omitempty"`
	// Advice says how to confine a release that runs unconfined.
	Advice string `json:"advice,omitempty"`
	// Unconfined says that the server failed because this machine cannot confine it.
	Unconfined bool `json:"unconfined,omitzero"`
	// Newest is the version that an [Outdated] server would move to.
	Newest string `json:"newest,omitempty"`
	// State is the registry's answer, if this run submitted a release.
	State ledger.State `json:"state,omitempty"`

	confirmation *confirmation
}

// describe fills in a server's last release.
func (r *Result) describe(last record) {
	r.Version, r.Digest, r.Launch = last.Release.Version, last.Release.Digest, last.Confirmed.Launch
	r.Code, r.Package = last.Code.Summary(), launch.PackageBeside(string(r.Version), last.Confirmed.Document)
	r.Permissions, _ = last.Confirmed.describePermissions()
	r.Advice = last.Confirmed.confineAdvice()
}

func (r Result) failed(err error) Result {
	r.Outcome, r.Reason = Failed, err.Error()
	if verify.CodeOf(err) == verify.Unconfined {
		r.Unconfined, r.Reason = true, r.Reason+"; --no-sandbox runs it with all your rights"
	}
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
