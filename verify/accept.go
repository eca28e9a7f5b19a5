package verify

import (
	"maps"
	"slices"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/drift"
)

// A pinning is what accepting a proposed pin has to do.
type pinning struct {
	pinnedRelease
	installs Installs
	// install installs the release's locked code, which then stays until release is called.
	install func() (release func(), err error)
	// previous is the manifest of the pin that is replaced, or nil.
	previous         *manifest.Manifest
	amend, keepBlock bool
}

// AcceptAll is [Proposal.Accept] for many proposals of one user. It writes each lockfile only once, and none before
// all locked code is installed.
func AcceptAll(proposals []*Proposal) error {
	byLockfile := map[string][]*pinning{}
	var releases []func()
	var installs Installs
	defer func() {
		for _, release := range releases {
			release()
		}
		if len(releases) > 0 {
			installs.Prune()
		}
	}()
	for _, p := range proposals {
		if p.pinning == nil {
			continue
		}
		release, err := p.pinning.install()
		if err != nil {
			return err
		}
		releases, installs = append(releases, release), p.pinning.installs
		byLockfile[p.pinning.pin.File] = append(byLockfile[p.pinning.pin.File], p.pinning)
	}
	for _, file := range slices.Sorted(maps.Keys(byLockfile)) {
		if err := installs.pins.accept(byLockfile[file]); err != nil {
			return err
		}
	}
	for _, p := range proposals {
		if p.pinning != nil {
			continue
		}
		if err := p.allow(); err != nil {
			return err
		}
	}
	return nil
}

// accept writes the new pins of one lockfile.
func (s pinStore) accept(pinnings []*pinning) error {
	var pins []pinnedRelease
	for _, p := range pinnings {
		keepDriftEvidence(s.home, p.pin, p.previous)
		pins = append(pins, p.pinnedRelease)
	}
	if err := s.writeAllowed(pins...); err != nil {
		return err
	}
	for _, p := range pinnings {
		if err := s.resetState(p); err != nil {
			return err
		}
	}
	return nil
}

// resetState forgets what guards have recorded for the previous pin, as far as the options ask for that.
func (s pinStore) resetState(p *pinning) error {
	if p.amend {
		return nil
	}
	if err := s.resetFollowing(p.pin); err != nil || p.keepBlock {
		return err
	}
	// The block is lifted last, so that a crash leaves the server blocked.
	return drift.Archive(s.home, p.pin)
}
