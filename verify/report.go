package verify

import (
	"context"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
)

// RunOptions say how far [Verifier.Run] goes.
type RunOptions struct {
	// NoConnect stops before any server is started or contacted.
	NoConnect bool
	// Strict makes a removed definition a problem.
	Strict bool
	// AllowExec uses the pins' launches though this user has not allowed them.
	// That runs whatever the lockfile says.
	AllowExec bool
	Capture   capture.Options
}

// A Report is the outcome for several pins.
type Report struct {
	OK      bool     `json:"ok"`
	Servers []Result `json:"servers"`
}

// A Result is the outcome for one pin. The release is as the pin claims it, or the one that it has followed to.
type Result struct {
	ledger.Release
	OK bool `json:"ok"`
	// Signed is false for an unsigned pin.
	Signed bool `json:"signed"`
	// Connected says that the live definitions were compared.
	Connected bool      `json:"connected"`
	AsOf      time.Time `json:"asOf,omitzero"`
	Problems  []Problem `json:"problems"`
	Notes     []Problem `json:"notes"`
}

// Run makes the whole decision for each pin: [Verifier.Check], then a listing of the live server
// and [Release.Compare]. It fails only if the trust file is unreadable. No pins at all are not OK.
func (v *Verifier) Run(ctx context.Context, pins []lock.Pin, o RunOptions) (Report, error) {
	t, err := v.Trust()
	if err != nil {
		return Report{}, err
	}
	report := Report{OK: len(pins) > 0, Servers: []Result{}}
	for i, d := range v.decide(ctx, t, pins) {
		result := Result{Release: pins[i].Release, Signed: pins[i].Signer != nil, Problems: []Problem{}, Notes: []Problem{}}
		if d.problem != nil {
			result.Problems = append(result.Problems, *d.problem)
		} else {
			v.finish(ctx, &result, d.release, o)
		}
		result.OK = len(result.Problems) == 0
		report.OK = report.OK && result.OK
		report.Servers = append(report.Servers, result)
	}
	return report, nil
}

func (v *Verifier) finish(ctx context.Context, result *Result, r *Release, o RunOptions) {
	result.Release, result.AsOf, result.Notes = r.named(), r.asOf, append(result.Notes, r.notes...)
	var unallowed []Problem
	if !o.AllowExec {
		unallowed = v.checkAllowed(r.pin)
	}
	if o.NoConnect {
		// Nothing is started, so nothing needs allowing; but a launch that was edited since still fails.
		result.Problems = append(result.Problems, slices.DeleteFunc(unallowed, func(p Problem) bool { return p.Code != LaunchChanged })...)
		return
	}
	if len(unallowed) > 0 {
		result.Problems = unallowed
		return
	}
	listings, err := v.listLive(ctx, r, o.Capture)
	if err != nil {
		result.Problems = append(result.Problems, *asProblem(result.Name, err))
		return
	}
	served, problems, removed := r.compareSides(listings)
	result.Release, result.Connected, result.Problems = served.named(), true, append(result.Problems, problems...)
	if o.Strict {
		result.Problems = append(result.Problems, removed...)
	} else {
		result.Notes = append(result.Notes, removed...)
	}
}

func (v *Verifier) listLive(ctx context.Context, r *Release, o capture.Options) ([]manifest.Listing, error) {
	target, err := r.target()
	if err != nil {
		return nil, err
	}
	o.Dynamic, o.Limits = r.manifest.Contents().Dynamic, v.options.Limits
	o.Expected, o.Logins = nil, v.Logins()
	for _, d := range r.manifest.Contents().Definitions {
		if !slices.Contains(o.Expected, d.Kind) {
			o.Expected = append(o.Expected, d.Kind)
		}
	}
	listings, err := capture.List(ctx, target, o)
	if err != nil {
		return nil, listingProblem(err)
	}
	return listings, nil
}
