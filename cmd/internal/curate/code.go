package curate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/capture"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/lock"
)

// A Locker makes code locks, and captures servers from their installs. Publishers and curators both use it.
type Locker struct {
	Store *codelock.Store
	// Prune removes the installs that no pin needs.
	Prune func()
}

// CanLock reports whether a launch is the plain command of one of a document's packages.
func CanLock(d launch.Document, l lock.Launch) bool {
	_, err := d.Runs(l.Command)
	return err == nil
}

// Lock locks the package that a launch runs, for which [CanLock] must hold. It runs none of its code. An earlier lock
// of the same version is kept, so that newer dependencies alone make no new release. It may be nil.
func (k Locker) Lock(
	ctx context.Context, d launch.Document, l lock.Launch, choices codelock.Choices, earlier *manifest.Code,
) (code *manifest.Code, err error) {
	p, err := d.Runs(l.Command)
	switch {
	case err != nil:
	case earlier != nil && codelock.IsPackage(earlier, p):
		code = earlier
	case p.Registry == launch.OCI:
		code, err = lockImage(ctx, p)
	default:
		spec := codelock.Spec{Ecosystem: manifest.Ecosystem(p.Registry), Name: p.Identifier, Version: p.Version}
		code, err = k.Store.Resolve(ctx, spec, choices)
	}
	if err != nil {
		return nil, verify.CodeProblem(err)
	}
	if err := codelock.CheckLaunch(code, d, l.Command, l.Env); err != nil {
		return nil, fmt.Errorf("the launch cannot be locked, because %w; --no-lock leaves its code unlocked", err)
	}
	return code, nil
}

// Observe is [verify.Observe] for the install of a lock, or for the target itself if code is nil.
func (k Locker) Observe(
	ctx context.Context, code *manifest.Code, t capture.Target, o capture.Options,
) (listing manifest.Listing, err error) {
	if code == nil {
		return verify.Observe(ctx, t, o)
	}
	if t, err = k.Store.Command(code, t); err != nil {
		return listing, err
	}
	if t.Sandbox != nil {
		t.Sandbox.Code = k.Store.CodeFolders(code)
	}
	release, err := k.Store.ForScripts(t.Sandbox).Use(ctx, code, codelock.UseOptions{Repair: true})
	if err != nil {
		return listing, verify.CodeProblem(err)
	}
	defer k.Prune()
	defer release()
	listing, err = verify.Observe(ctx, t, o)
	if changed := k.Store.Check(code); changed != nil {
		return listing, fmt.Errorf("the server writes to its own install, so clients could start it only once "+
			"(%w); give it another folder to write to, or use --no-lock", changed)
	}
	problem, failed := errors.AsType[*verify.Problem](err)
	if skipped := codelock.SkippedScripts(code); failed && problem.Code == verify.Unreachable && len(skipped) > 0 {
		problem.Message += fmt.Sprintf("; the install scripts of %.300s did not run, "+
			"and --allow-scripts PACKAGE lets one run", strings.Join(skipped, ", "))
	}
	return listing, err
}
