package verify

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/secret"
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
	// Variables, if set, returns more variables for a pin's launch. The report repeats none of their values.
	Variables func(lock.Pin) map[string]string
	Capture   capture.Options
}

// A Report is the outcome for several pins.
type Report struct {
	OK      bool     `json:"ok"`
	Servers []Result `json:"servers"`
}

// A Result is the outcome for one pin. Its release is the one that the pin names, or has followed to.
type Result struct {
	ledger.Release
	OK bool `json:"ok"`
	// Signed is false for an unsigned pin.
	Signed bool `json:"signed"`
	// Package is the package's own version, if the release has a dated one.
	Package string `json:"package,omitempty"`
	// Locked says that the launch runs locked code.
	Locked bool `json:"locked"`
	// Connected says that the live definitions were compared.
	Connected bool      `json:"connected"`
	AsOf      time.Time `json:"asOf,omitzero"`
	Problems  []Problem `json:"problems"`
	Notes     []Problem `json:"notes"`
}

// Run makes the whole decision for each pin: [Verifier.Check], then a listing of the live server
// and [Release.Compare]. It fails only if the trust file is unreadable. No pins at all are not OK.
func (v *Verifier) Run(ctx context.Context, pins []lock.Pin, o RunOptions) (Report, error) {
	c, err := v.client()
	if err != nil {
		return Report{}, err
	}
	results := make([]Result, len(pins))
	v.decideEach(ctx, c, pins, func(i int, pin lock.Pin, d decision) error {
		results[i] = v.checkServer(ctx, pin, d, o)
		if len(results[i].Problems) > 0 {
			return &results[i].Problems[0]
		}
		results[i].OK = true
		return nil
	})
	failed := slices.ContainsFunc(results, func(r Result) bool { return !r.OK })
	report := Report{OK: len(pins) > 0 && !failed, Servers: results}
	return report, nil
}

// checkServer makes the checks that follow [Verifier.Check]: the pin is allowed, and the server matches it.
func (v *Verifier) checkServer(ctx context.Context, pin lock.Pin, d decision, o RunOptions) Result {
	result := Result{Release: pin.Release, Signed: pin.Signer != nil, Problems: []Problem{}, Notes: []Problem{}}
	fail := func(problems ...Problem) Result {
		result.Problems = append(result.Problems, problems...)
		return result
	}
	if d.err != nil {
		return fail(*asProblem(pin.Name, d.err))
	}
	r := d.release
	result.Locked, result.Package = r.Code() != nil, r.packageBeside()
	result.Release, result.AsOf, result.Notes = r.ledgerRelease(), r.asOf, append(result.Notes, r.notes...)
	if v.pinStore().unfinished(pin) {
		note := problemf(Unfinished, "a change of this pin has not finished, so the files in %s.d do not match it; "+
			"pin the server again before you commit them", pin.File)
		result.Notes = append(result.Notes, *asProblem(pin.Name, note))
	}
	var unallowed []Problem
	switch {
	case o.AllowExec, r.selfService:
	case o.NoConnect:
		_, unallowed = v.pinStore().checkAllowedLaunch(pin)
	default:
		unallowed = v.pinStore().checkAllowed(pin)
	}
	if len(unallowed) > 0 {
		return fail(unallowed...)
	}
	if o.NoConnect {
		if err := v.Installs().checkIfInstalled(r); err != nil {
			return fail(*asProblem(result.Name, err))
		}
		return result
	}
	if next := r.pending; next != nil && !next.isBlocked(v.options.Home) {
		if err := v.Installs().prepare(ctx, next); err != nil {
			result.Notes = append(result.Notes, *asProblem(pin.Name, err))
		} else {
			r = next
			v.Installs().Prune()
		}
	}
	listings, err := v.listServer(ctx, r, o)
	if err != nil {
		return fail(*asProblem(result.Name, err))
	}
	served, problems, removed := r.compareByRelease(listings)
	result.Release, result.Connected = served.ledgerRelease(), true
	result.Locked, result.Package = r.Code() != nil, served.packageBeside()
	if o.Strict {
		problems = append(problems, removed...)
	} else {
		result.Notes = append(result.Notes, removed...)
	}
	return fail(problems...)
}

// listServer starts or contacts the server of a release, and returns what it lists.
func (v *Verifier) listServer(ctx context.Context, r *Release, o RunOptions) ([]manifest.Listing, error) {
	var values map[string]string
	if o.Variables != nil {
		values = o.Variables(r.pin)
	}
	r.runContext.env = r.runContext.env.With(values)
	target, err := v.listingTarget(ctx, r)
	if err != nil {
		return nil, err
	}
	hidden := secret.NewSet(slices.Collect(maps.Values(values))...)
	if warn := o.Capture.Warn; warn != nil {
		o.Capture.Warn = func(text string) { warn(hidden.Redact(text)) }
	}
	listings, err := capture.List(ctx, target, o.Capture)
	if err != nil {
		p := listingProblem(err)
		p.Message = hidden.Redact(p.Message)
		return nil, p
	}
	return listings, nil
}
