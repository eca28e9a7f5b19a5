package verify

import (
	"errors"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/internal/files"
	"github.com/assay-mcp/assay/verify/lock"
)

const allowanceMediaType = "application/vnd.assay.allowed.v1+json"

// errDamagedAllowance is not the same as having no allowance: nobody can tell what has changed since.
var errDamagedAllowance = errors.New("the record of what you allowed is damaged")

// An allowance records that this user has allowed one whole pin, in one lockfile.
type allowance struct {
	MediaType string   `json:"mediaType"`
	Pin       lock.Pin `json:"pin"`
	// Manifest is kept to show what has changed when the pin does.
	Manifest []byte `json:"manifest"`
}

func encodeAllowance(pin lock.Pin, m *manifest.Manifest) ([]byte, error) {
	return files.Encode(allowance{allowanceMediaType, pin, m.Bytes()})
}

// allowance returns what this user last allowed under the pin's name in its lockfile, or nil.
func (s pinStore) allowance(pin lock.Pin) (*allowance, error) {
	data, err := s.allowanceBytes(pin)
	if data == nil || err != nil {
		return nil, err
	}
	var a allowance
	valid := strictjson.Decode(data, &a) == nil && a.MediaType == allowanceMediaType &&
		a.Pin.Name.Lower() == pin.Name.Lower() && manifest.Sum(a.Manifest) == a.Pin.Digest
	if !valid {
		return nil, errDamagedAllowance
	}
	return &a, nil
}

// checkAllowed returns nothing if this user has allowed the whole pin. Otherwise the first
// problem says so, and a second one says if the launch is what differs.
func (v *Verifier) checkAllowed(pin lock.Pin) []Problem {
	a, err := v.pinStore().allowance(pin)
	if err != nil {
		return []Problem{allowanceProblem(pin, err)}
	}
	const notStarted = "so nothing was started or contacted"
	if a == nil {
		p := problemf(NotAllowed, "you have not allowed this pin of %s, %s", pin.Name, notStarted)
		return []Problem{*asProblem(pin.Name, p)}
	}
	if a.Pin.Equal(pin) {
		return nil
	}
	p := problemf(NotAllowed, "the pin of %s has changed since you allowed it, %s", pin.Name, notStarted)
	return append([]Problem{*asProblem(pin.Name, p)}, a.checkLaunch(pin)...)
}

// checkAllowedLaunch is for a check that starts nothing. A pin that was never allowed passes,
// but a launch that differs from the allowed one, or cannot be compared with it, does not.
func (s pinStore) checkAllowedLaunch(pin lock.Pin) []Problem {
	switch a, err := s.allowance(pin); {
	case err != nil:
		return []Problem{allowanceProblem(pin, err)}
	case a != nil:
		return a.checkLaunch(pin)
	}
	return nil
}

func (a *allowance) checkLaunch(pin lock.Pin) []Problem {
	if a.Pin.Launch.Equal(pin.Launch) {
		return nil
	}
	p := problemf(LaunchChanged, "the launch is now %s; you allowed %s", pin.Launch, a.Pin.Launch)
	return []Problem{*asProblem(pin.Name, p)}
}

func allowanceProblem(pin lock.Pin, err error) Problem {
	if errors.Is(err, errDamagedAllowance) {
		err = problemf(NotAllowed, "%v, so the pin of %s cannot be compared with it", err, pin.Name)
	}
	return *asProblem(pin.Name, err)
}

// Target returns how to start or reach a checked release, with the placeholders filled. It also holds
// what [capture.List] must know of the release, so that a caller can give that function empty options.
// It fails with [NotAllowed] unless this user has allowed the whole pin, in that lockfile.
func (v *Verifier) Target(r *Release) (capture.Target, error) {
	if r == nil || r.manifest == nil {
		return capture.Target{}, problemf(Unapproved, "the release was not verified")
	}
	if problems := v.checkAllowed(r.pin); len(problems) > 0 {
		return capture.Target{}, &problems[0]
	}
	return v.listingTarget(r)
}

// listingTarget is [Verifier.Target] without the check that the pin is allowed.
func (v *Verifier) listingTarget(r *Release) (capture.Target, error) {
	target, err := r.target()
	if err != nil {
		return capture.Target{}, asProblem(r.pin.Name, err)
	}
	contents := r.manifest.Contents()
	target.Defaults = capture.Defaults{
		Dynamic: contents.Dynamic, Limits: v.options.Limits, Timeout: v.options.Timeout, Logins: v.Logins(),
	}
	// The server of a following pin may answer as any of several releases, so it owes only the lists that all have.
	accepted := []*Release{r}
	if r.candidates != nil {
		accepted = r.candidates.accepted
	}
	target.Defaults.Expected = slices.DeleteFunc(manifest.ListKinds(), func(kind manifest.Kind) bool {
		return slices.ContainsFunc(accepted, func(r *Release) bool { return !r.hasList(kind) })
	})
	return target, nil
}
