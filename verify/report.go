package verify

import (
	"context"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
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
		var result Result
		first := true
		// The result holds the problems, so the error only says whether there are any.
		_, _ = lock.Retry(pins[i], func(pin lock.Pin) error {
			if !first {
				d = v.decide(ctx, t, []lock.Pin{pin})[0]
			}
			first = false
			result = v.finish(ctx, pin, d, o)
			if len(result.Problems) > 0 {
				return &result.Problems[0]
			}
			return nil
		})
		result.OK = len(result.Problems) == 0
		report.OK = report.OK && result.OK
		report.Servers = append(report.Servers, result)
	}
	return report, nil
}

// finish makes the checks that follow [Verifier.Check].
func (v *Verifier) finish(ctx context.Context, pin lock.Pin, d decision, o RunOptions) Result {
	result := Result{Release: pin.Release, Signed: pin.Signer != nil, Problems: []Problem{}, Notes: []Problem{}}
	fail := func(problems ...Problem) Result {
		result.Problems = append(result.Problems, problems...)
		return result
	}
	if d.problem != nil {
		return fail(*d.problem)
	}
	r := d.release
	result.Release, result.AsOf, result.Notes = r.ledgerRelease(), r.asOf, append(result.Notes, r.notes...)
	if v.pinStore().unfinished(pin) {
		note := problemf(Unfinished, "a change of this pin has not finished, so the files in %s.d do not match it; "+
			"pin the server again before you commit them", pin.File)
		result.Notes = append(result.Notes, *asProblem(pin.Name, note))
	}
	var unallowed []Problem
	switch {
	case o.AllowExec:
	case o.NoConnect:
		unallowed = v.pinStore().checkAllowedLaunch(pin)
	default:
		unallowed = v.checkAllowed(pin)
	}
	if o.NoConnect || len(unallowed) > 0 {
		return fail(unallowed...)
	}
	target, err := v.listingTarget(r)
	if err != nil {
		return fail(*asProblem(result.Name, err))
	}
	listings, err := capture.List(ctx, target, o.Capture)
	if err != nil {
		return fail(*asProblem(result.Name, listingProblem(err)))
	}
	served, problems, removed := r.compareByRelease(listings)
	result.Release, result.Connected = served.ledgerRelease(), true
	if o.Strict {
		problems = append(problems, removed...)
	} else {
		result.Notes = append(result.Notes, removed...)
	}
	return fail(problems...)
}
