package verify

import (
	"errors"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/sandbox"
)

// Code returns the lock of the code that the release's launch runs. It is nil if the release has no lock, or if its
// pin is unlocked or has no launch. It is also nil inside the locked image, where there is nothing to install.
func (r *Release) Code() *manifest.Code {
	if r.manifest == nil || r.launch.Unlocked || r.launch.IsZero() || r.runContext.inImage {
		return nil
	}
	return r.manifest.Contents().Code
}

// packageBeside returns the package's own version if the release has a dated one, or else "".
func (r *Release) packageBeside() string {
	return launch.PackageBeside(string(r.manifest.Ref().Version), r.manifest.Contents().Server)
}

// Pending returns a newer release that a following pin will use once its code is installed, or nil.
func (r *Release) Pending() *Release { return r.pending }

// checkCodeTrust applies the trust settings about locked code to a release with a launch.
func (t Trust) checkCodeTrust(r *Release) error {
	switch {
	case t.RequireLocked && len(r.launch.Command) > 0 && r.Code() == nil && !r.runContext.inImage:
		return problemf(LaunchChanged, "your trust settings allow only locked code, and the pin of %s runs code that "+
			"is not locked; pin a release that has a lock, without --unlocked", r.pin.Name)
	case r.launch.Unlocked && t.unlockedForbidden:
		return problemf(LaunchChanged,
			"the pin of %s is unlocked, and your organisation does not allow that", r.pin.Name)
	case r.launch.Unlocked && !isTrue(t.AllowUnlocked):
		return problemf(LaunchChanged, "the pin of %s is unlocked, and your trust settings do not allow that; "+
			`to allow it, run "assay trust set --allow-unlocked"`, r.pin.Name)
	}
	return nil
}

// checkCodeLaunch refuses a launch of a locked release that would run other code.
func checkCodeLaunch(r *Release, d launch.Document, t Trust) error {
	if code := r.Code(); code != nil {
		if err := codelock.CheckLaunch(code, d, r.launch.Command, r.launch.Env); err != nil {
			return problemf(LaunchChanged, "the code of %s is locked, and the launch %s is refused, because %v; "+
				"pin it without a command, with --arg for its arguments, or else with --unlocked",
				r.manifest.Ref(), r.launch, err)
		}
	}
	return t.checkCodeTrust(r)
}

// onlyLocked returns the part of a document from which a launch of the locked code can be derived.
func onlyLocked(d launch.Document, code *manifest.Code) launch.Document {
	if code == nil {
		return d
	}
	isOther := func(p launch.Package) bool { return !codelock.IsPackage(code, p) }
	return launch.Document{Packages: slices.DeleteFunc(slices.Clone(d.Packages), isOther)}
}

// CodeProblem gives an error of package codelock its code. It returns any other error unchanged.
func CodeProblem(err error) error {
	switch {
	case errors.Is(err, codelock.ErrChanged):
		p := problemf(CodeChanged, "%v", err)
		p.cause = err
		return p
	case sandbox.IsUnavailable(err):
		return problemf(Unconfined, "the install scripts did not run, since %v", err)
	case errors.Is(err, codelock.ErrUnavailable):
		return problemf(Unreachable, "%v", err)
	}
	return err
}
