package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/scan"
)

// A candidate is a release whose publisher's signature has been checked, and that has been scanned.
type candidate struct {
	manifest   *manifest.Manifest
	submission ledger.Submission
	findings   []scan.Finding
}

// A baseline is the newest approved release of a name, with its signatures checked.
type baseline struct {
	manifest *manifest.Manifest
	approval ledger.Approval
	// setback says that a release of the name has been rejected or withdrawn since the approval.
	setback bool
}

// An assessment says what stands between a candidate and its approval.
type assessment struct {
	// previous is nil if the name has no approved release.
	previous *manifest.Manifest
	// holds has the reasons why a person must decide.
	holds []string
	// carried has the baseline's waivers that still apply, and needed those that are missing.
	carried, needed []ledger.Waiver
}

func (r *Registry) assess(ctx context.Context, v *journal.View, c candidate, siblings []Release) (assessment, error) {
	base, err := r.baseline(ctx, v, c, siblings)
	// Damage to an old release must not keep a sound one from being reviewed in its place.
	if errors.Is(err, oci.ErrCorrupt) || errors.Is(err, journal.ErrCorrupt) {
		r.log.Error("cannot read the last approved release", "name", c.manifest.Ref().Name, "error", err)
		a := judge(c, nil)
		a.holds[0] = "the last approved release is damaged in storage, so nothing was compared"
		return a, nil
	}
	return judge(c, base), err
}

func (r *Registry) baseline(ctx context.Context, v *journal.View, c candidate, siblings []Release) (*baseline, error) {
	row := newest(slices.DeleteFunc(slices.Clone(siblings), func(row Release) bool { return row.Digest == c.manifest.Digest() }))
	if row == nil {
		return nil, nil
	}
	e, err := r.evidence(ctx, v, row)
	if err != nil {
		return nil, err
	}
	var b baseline
	if b.manifest, b.approval, err = r.signatures(e); err != nil {
		return nil, err
	}
	b.setback = slices.ContainsFunc(siblings, func(row Release) bool { return row.setbackEntry > b.approval.Entry })
	// The signed list knows also of a withdrawal whose row is gone.
	withdrawn, err := v.Withdrawn(ctx)
	for _, w := range withdrawn {
		b.setback = b.setback || w.Entry > b.approval.Entry && w.Name.Lower() == row.Name.Lower()
	}
	return &b, err
}

// judge is the review rule: a person decides, unless all that differs from the baseline is a higher version.
func judge(c candidate, base *baseline) (a assessment) {
	hold := func(when bool, format string, args ...any) {
		if when {
			a.holds = append(a.holds, fmt.Sprintf(format, args...))
		}
	}
	waived := map[ledger.Waiver]bool{}
	hold(base == nil, "no release of this name is approved")
	if base != nil {
		a.previous = base.manifest
		was := base.manifest.Ref().Version
		order, comparable := c.manifest.Ref().Version.Compare(was)
		hold(!sameButVersion(base.manifest, c.manifest), "more than the version differs from %s", was)
		hold(!comparable || order <= 0, "the version is not a semantic version above %s", was)
		hold(c.submission.Signer != base.approval.Signer, "another identity signed %s", was)
		hold(base.setback, "a release of this name was withdrawn or rejected after %s was approved", was)
		for _, w := range base.approval.Waivers {
			waived[w] = true
		}
	}
	seen := map[ledger.Waiver]bool{}
	for _, f := range c.findings {
		switch w := waiverFor(f); {
		case !f.Flagged() || seen[w]:
		case waived[w]:
			seen[w], a.carried = true, append(a.carried, w)
		default:
			seen[w], a.needed = true, append(a.needed, w)
		}
	}
	hold(len(a.needed) > 0, "the scanner has flagged findings (%d)", len(a.needed))
	return a
}

func waiverFor(f scan.Finding) ledger.Waiver {
	return ledger.Waiver{Rule: f.Rule, Definition: f.Definition}
}

// sameButVersion asks the digests, so that the rule does not rest on how a diff is shown, and then
// the diff, which also sees the server document and the digits that RFC 8785 rounds away.
func sameButVersion(old, next *manifest.Manifest) bool {
	if !slices.EqualFunc(old.Parts(), next.Parts(), func(a, b manifest.Definition) bool {
		return a.Kind == b.Kind && (a.Kind == manifest.KindServer || a.Digest == b.Digest)
	}) {
		return false
	}
	return !slices.ContainsFunc(diff.Manifests(old, next), func(c diff.Change) bool {
		return c.Kind != manifest.KindServer || len(c.Fields) != 1 || c.Fields[0].Pointer != "/version"
	})
}
