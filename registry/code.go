package registry

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/internal/osv"
	"github.com/assay-mcp/assay/registry/internal/review"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/codediff"
	"github.com/assay-mcp/assay/verify/codelock"
	"github.com/assay-mcp/assay/verify/launch"
	"github.com/assay-mcp/assay/verify/scan"
)

// maxCachedComparisons is small, because one comparison may hold several megabytes.
const maxCachedComparisons, maxCachedProvenances = 8, 1000

// Code answers questions about the code that releases lock. It uses only what came with their submissions, and the
// operator's folder of advisories. It fetches nothing that a publisher names.
type Code struct {
	ledger   *Ledger
	releases *Releases
	log      *slog.Logger
	// sigstore vouches for provenance.
	sigstore sigstore
	// advisories is nil if the operator has given no folder.
	advisories *osv.Folder

	summaries   *summaries
	provenances releaseCache[model.Provenance]
	comparisons releaseCache[codediff.Report]
	// comparing holds a value while archives are compared, which bounds the memory for that.
	comparing chan struct{}
}

func newCode(releases *Releases, summaries *summaries, advisories *osv.Folder, o Options) *Code {
	return &Code{
		ledger: releases.ledger, releases: releases, log: o.Log, summaries: summaries, advisories: advisories,
		sigstore: sigstore{cmp.Or(o.ProvenanceRoot, o.Sigstore), o.Dir, o.Log}, comparing: make(chan struct{}, 1),
	}
}

// openAdvisories reads the folder once, so that a wrong path stops the start. It returns nil for an empty path.
func openAdvisories(path string) (*osv.Folder, error) {
	if path == "" {
		return nil, nil
	}
	folder := &osv.Folder{Path: path}
	if _, err := folder.Load(); err != nil {
		return nil, model.Errorf(model.Invalid, "cannot read the advisories: %v", err)
	}
	return folder, nil
}

// An upload is the archive and the provenance of a release that is not stored yet. Either may be nil.
type upload struct{ archive, provenance []byte }

// receiveCode checks a push's lock, archive and provenance, and names the last two in the submission.
func (c *candidate) receiveCode(stream io.Reader, provenance []byte) error {
	lock := c.Manifest.Contents().Code
	// A withdrawal finds the releases that share a package by their documents, so the lock must agree with that.
	d, _ := launch.Parse(c.Manifest.Contents().Server)
	isLocked := func(p launch.Package) bool { return codelock.IsPackage(lock, p) }
	if lock != nil && !slices.ContainsFunc(d.Packages, isLocked) {
		return model.Errorf(model.BadManifest, "the code lock is of %s, which the server.json does not have", lock)
	}
	archive, err := io.ReadAll(io.LimitReader(stream, codediff.MaxArchiveBytes+1))
	_, locksPackages := review.AdvisoryEcosystem(lock)
	switch {
	case err != nil:
		return model.Errorf(model.Invalid, "the archive did not arrive whole (read-timeout): %v", err)
	case len(archive) > codediff.MaxArchiveBytes || len(provenance) > model.MaxProvenanceBytes:
		return model.Errorf(model.Invalid, "the archive is larger than the limit of %d bytes, or the provenance "+
			"than %d", codediff.MaxArchiveBytes, model.MaxProvenanceBytes)
	case !locksPackages && len(archive)+len(provenance) > 0:
		return model.Errorf(model.Invalid, "only a release that locks packages has an archive or provenance")
	}
	if len(archive) > 0 {
		if err := codediff.CheckArchive(lock, archive); err != nil {
			return model.Errorf(model.Invalid, "the archive of %s is refused: %v", lock, err)
		}
		c.upload.archive, c.Submission.Archive = archive, manifest.Sum(archive)
	}
	if len(provenance) > 0 {
		c.upload.provenance, c.Submission.Provenance = provenance, manifest.Sum(provenance)
	}
	return nil
}

func (c *Code) store(u upload) error {
	for _, blob := range [][]byte{u.archive, u.provenance} {
		if blob == nil {
			continue
		}
		if _, err := c.releases.blobs.Put(blob); err != nil {
			return err
		}
	}
	return nil
}

// codeBlobs returns the digests of a submission's archive and provenance, if it has them.
func codeBlobs(s ledger.Submission) []manifest.Digest {
	return slices.DeleteFunc([]manifest.Digest{s.Archive, s.Provenance}, manifest.Digest.IsZero)
}

// Archive returns the archive that came with a release.
func (c *Code) Archive(ctx context.Context, ref manifest.Ref) (model.Archive, error) {
	return slowRead(ctx, c.ledger, func(v *journal.View) (a model.Archive, _ error) {
		row, err := c.releases.findOne(ctx, v, ref)
		if err != nil {
			return a, err
		}
		s, err := proveSubmission(ctx, v, row)
		if err != nil {
			return a, err
		}
		if s.Archive.IsZero() {
			return a, model.Errorf(model.NotFound, "no archive came with %s", ref)
		}
		a.Data, err = c.releases.blobs.Get(s.Archive)
		return a, err
	})
}

// withFindings returns the candidate's findings, with those about its code brought up to date.
func (c *Code) withFindings(candidate *candidate) ([]scan.Finding, error) {
	m := candidate.Manifest
	findings := slices.DeleteFunc(slices.Clone(candidate.Findings), func(f scan.Finding) bool {
		return f.Kind == manifest.KindCode
	})
	if _, locksPackages := review.AdvisoryEcosystem(m.Contents().Code); locksPackages && c.advisories != nil {
		// A failure becomes a finding, which holds the release.
		advisories, _ := c.loadAdvisories()
		findings = append(findings, review.AdvisoryFindings(m, advisories)...)
	}
	// An approved release's provenance has been accepted, and its baseline may be a later release.
	if candidate.Approval != nil {
		return findings, nil
	}
	var before model.Provenance
	now, err := c.provenance(m, candidate.Submission, candidate.upload.provenance)
	if base := candidate.baseline; err == nil && base != nil {
		before, err = c.provenance(base.Manifest, base.Approval.Submission, nil)
	}
	return append(findings, review.ProvenanceFindings(m, before, now)...), err
}

// loadAdvisories returns nil, and no error, if the operator has given no folder.
func (c *Code) loadAdvisories() (*osv.Database, error) {
	if c.advisories == nil {
		return nil, nil
	}
	advisories, err := c.advisories.Load()
	if err != nil {
		c.log.Error("cannot read the advisories", "error", err)
		return nil, model.Errorf(model.Conflict,
			"the registry cannot read its folder of advisories; its log has the cause")
	}
	return advisories, nil
}

// provenance verifies a submission's provenance. If bundle is nil, it is read from storage.
func (c *Code) provenance(m *manifest.Manifest, s ledger.Submission, bundle []byte) (p model.Provenance, err error) {
	if s.Provenance.IsZero() {
		return model.Provenance{State: model.ProvenanceNone}, nil
	}
	key := manifest.Sum(fmt.Appendln(nil, m.Digest(), s.Archive, s.Provenance))
	if p, ok := c.provenances.get(key); ok {
		return p, nil
	}
	if bundle == nil {
		if bundle, err = c.releases.blobs.Get(s.Provenance); isCorrupt(err) {
			return model.Provenance{State: model.ProvenanceInvalid, Problem: "it is damaged in storage"}, nil
		} else if err != nil {
			return p, err
		}
	}
	hashes := m.Contents().Code.Root().Hashes
	if shown := manifest.Hash(s.Archive.String()); slices.Contains(hashes, shown) {
		// Of a Python package's files, the provenance must be about the one that the reviewer reads.
		hashes = []manifest.Hash{shown}
	}
	switch p, err = c.verifyProvenance(bundle, hashes[0]); {
	case errors.Is(err, signing.ErrNoRoot):
		// The root is configured but cannot be fetched, so the caller tries again.
		return p, err
	case err != nil:
		p = model.Provenance{State: model.ProvenanceInvalid, Problem: err.Error()}
	}
	c.provenances.put(key, p, maxCachedProvenances)
	return p, nil
}

func (c *Code) verifyProvenance(data []byte, archive manifest.Hash) (none model.Provenance, _ error) {
	bundle, err := signing.ParseBundle(data)
	if err != nil {
		return none, err
	}
	if c.sigstore.source == nil {
		claimed, err := bundle.ClaimedBuild()
		return model.Provenance{State: model.ProvenanceUnchecked, Claimed: &claimed}, err
	}
	algorithm, digits := archive.Parts()
	digest, err := hex.DecodeString(digits)
	if err != nil {
		return none, err
	}
	build, err := bundle.VerifyProvenance(algorithm, digest, c.sigstore.roots())
	return model.Provenance{State: model.ProvenanceVerified, Build: &build}, err
}

// review describes a stored release's code, and compares it with that of its baseline.
func (c *Code) review(ctx context.Context, candidate *candidate) (r model.CodeReview, err error) {
	m, lock := candidate.Manifest, candidate.Manifest.Contents().Code
	r.CodeLabel, r.Summary = labelOf(m), lock.Summary()
	if ecosystem, locksPackages := review.AdvisoryEcosystem(lock); locksPackages {
		provenance, err := c.provenance(m, candidate.Submission, nil)
		if err != nil {
			return r, err
		}
		r.Provenance, r.Advisories = &provenance, c.describeAdvisories(ecosystem)
	}
	old, next := lockedCode{}, lockedCode{lock, candidate.Submission.Archive}
	if base := candidate.baseline; base != nil {
		old = lockedCode{base.Manifest.Contents().Code, base.Approval.Archive}
	}
	if old.lock.Digest() != lock.Digest() {
		r.Changes, err = c.compare(ctx, old, next)
	}
	return r, err
}

func (c *Code) describeAdvisories(e osv.Ecosystem) string {
	advisories, err := c.loadAdvisories()
	switch {
	case err != nil:
		return "not checked: " + err.Error()
	case advisories == nil:
		return "not checked: this registry has no folder of advisories"
	}
	newest, ok := advisories.Newest(e)
	if !ok {
		return fmt.Sprintf("not checked: this registry has no advisories for %s", e)
	}
	return fmt.Sprintf("checked against the advisories for %s, of which the newest is from %s",
		e, newest.UTC().Format(time.DateOnly))
}

// lockedCode is a release's lock, and the digest of its archive. Each is zero if the release has none.
type lockedCode struct {
	lock    *manifest.Code
	archive manifest.Digest
}

func (c *Code) compare(ctx context.Context, old, next lockedCode) (none codediff.Report, _ error) {
	key := manifest.Sum(fmt.Appendln(nil, old.lock.Digest(), old.archive, next.lock.Digest(), next.archive))
	if report, ok := c.comparisons.get(key); ok {
		return report, nil
	}
	select {
	case c.comparing <- struct{}{}:
		defer func() { <-c.comparing }()
	case <-ctx.Done():
		return none, ctx.Err()
	}
	var sides [2]codediff.Release
	intact := true
	for i, code := range []lockedCode{old, next} {
		sides[i] = codediff.Release{Lock: code.lock, Missing: "no archive came with its submission"}
		if code.archive.IsZero() {
			continue
		}
		archive, err := c.releases.blobs.Get(code.archive)
		switch {
		case isCorrupt(err):
			sides[i].Missing, intact = "its archive is damaged in storage", false
		case err != nil:
			return none, err
		default:
			sides[i].Archive = archive
		}
	}
	report := codediff.Compare(sides[0], sides[1])
	if intact {
		c.comparisons.put(key, report, maxCachedComparisons)
	}
	return report, nil
}
