package registry

import (
	"context"
	"errors"
	"slices"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/oci"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lookalike"
	"github.com/assay-mcp/assay/verify/scan"
)

// A candidate is a release whose publisher's signature has been checked, and that has been scanned.
type candidate struct {
	manifest   *manifest.Manifest
	submission ledger.Submission
	findings   []scan.Finding
	by         admission
	// approval is set if the release has been approved before.
	approval *ledger.Approval
}

// A baseline is the newest approved release of a name, with its signatures checked.
type baseline struct {
	manifest *manifest.Manifest
	approval ledger.Approval
	// setback says that a release of the name has been rejected or withdrawn since the approval.
	setback bool
}

// circumstances are what the review rule needs to know beside the candidate.
type circumstances struct {
	// base is nil if the name has no approved release, or if that is damaged.
	base             *baseline
	damaged          bool
	matches          []lookalike.Match
	waived           map[ledger.Waiver]bool
	reviewEverything bool
	// refusedPackage is a withdrawn or rejected release that runs one of the candidate's packages, if there is one.
	refusedPackage *model.Release
}

// findRefusedPackage returns a withdrawn or rejected release that shares a package version with the candidate.
// It passes over the packages of a baseline that was approved since, because a person has accepted those.
func findRefusedPackage(c candidate, base *baseline, siblings []model.Release, reader *packageReader) *model.Release {
	own := packagesOf(c.manifest)
	if base != nil && !base.setback {
		own = own.without(packagesOf(base.manifest))
	}
	for _, row := range siblings {
		refused := row.State != ledger.Pending && row.State != ledger.Approved
		if refused && !own.none() && own.overlap(reader.read(row.Digest)) {
			return &row
		}
	}
	return nil
}

func (r *Registry) assess(ctx context.Context, v *journal.View, c candidate, siblings []model.Release) (a assessment, err error) {
	name := c.manifest.Ref().Name
	in := circumstances{waived: map[ledger.Waiver]bool{}, reviewEverything: r.options.ReviewEverything}
	in.base, err = r.baseline(ctx, v, c, siblings)
	// Damage to an old release must not keep a sound one from being reviewed in its place.
	if in.damaged = errors.Is(err, oci.ErrCorrupt) || errors.Is(err, journal.ErrCorrupt); in.damaged {
		r.log.Error("cannot read the last approved release", "name", name, "error", err)
	} else if err != nil {
		return a, err
	}
	in.refusedPackage = findRefusedPackage(c, in.base, siblings, r.packageReader())
	if in.matches, err = r.resemblances(ctx, v, string(name), c.by); err != nil {
		return a, err
	}
	if err := r.consult(ctx, v, func(m *mirror) {
		for w := range m.waivers[name.Lower()] {
			in.waived[w] = true
		}
	}); err != nil {
		return a, err
	}
	return judge(c, in), nil
}

func (r *Registry) baseline(ctx context.Context, v *journal.View, c candidate, siblings []model.Release) (*baseline, error) {
	row := model.Newest(slices.DeleteFunc(slices.Clone(siblings), func(row model.Release) bool { return row.Digest == c.manifest.Digest() }))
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
	b.setback = slices.ContainsFunc(siblings, func(row model.Release) bool { return row.SetbackEntry > b.approval.Entry })
	return &b, nil
}

// examine rebuilds a candidate from the ledger and the blobs. The signature was checked before
// the submission was logged, and the digests bind the bytes to that entry.
func (r *Registry) examine(ctx context.Context, v *journal.View, row *model.Release) (c candidate, a assessment, err error) {
	if c.submission, err = submissionOf(ctx, row, v); err != nil {
		return c, a, err
	}
	var e ledger.Evidence
	if row.ApprovalEntry != 0 {
		if e, err = r.evidence(ctx, v, row); err == nil {
			c.approval = new(ledger.Approval)
			c.manifest, *c.approval, err = r.signatures(e)
		}
	} else if e, err = r.stored(row.Digest, c.submission, manifest.Digest{}); err == nil {
		c.manifest, err = manifest.Parse(e.Manifest, storedLimits)
	}
	if err != nil {
		return c, a, err
	}
	c.findings = r.scan(c.manifest)
	// A release can be read also when the allowlist would now refuse it.
	var refusal *model.Error
	if c.by, err = r.admitName(ctx, v, c.submission.Identity.Fingerprint(), row.Name, deciding); err != nil && !errors.As(err, &refusal) {
		return c, a, err
	}
	siblings, err := r.releasesOf(ctx, v, manifest.Ref{Name: row.Name})
	if err == nil {
		a, err = r.assess(ctx, v, c, siblings)
	}
	return c, a, err
}
