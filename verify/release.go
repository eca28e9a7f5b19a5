package verify

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/mcp"
	"github.com/assay-mcp/assay/verify/schema"
)

// A Release is a manifest that has passed verification. Only a [Verifier] makes one,
// and the zero value matches no server.
type Release struct {
	manifest *manifest.Manifest
	evidence ledger.Evidence
	approval *ledger.Approval
	asOf     time.Time
	notes    []Problem

	pin lock.Pin
	// launch is the pin's, moved to this release's version if the pin follows the catalog.
	launch     lock.Launch
	runContext runContext
	// selfService means that the user has not allowed the pin, and that the organisation's policy lets it run.
	selfService bool
	// candidates and withdrawal are set only for a pin that follows the catalog.
	candidates *candidateReleases
	withdrawal *Problem
	pending    *Release
}

// Manifest returns the verified manifest.
func (r *Release) Manifest() *manifest.Manifest { return r.manifest }

// Approval returns what the registry countersigned, or nil for an unsigned pin.
func (r *Release) Approval() *ledger.Approval { return r.approval }

// Launch returns how the release is started or reached. For a pin that follows, it has this release's version.
func (r *Release) Launch() lock.Launch { return r.launch }

// AsOf returns the time of the status that did not withdraw the release. It is zero for an unsigned pin.
func (r *Release) AsOf() time.Time { return r.asOf }

// Notes returns things that a person should know, but that are no reason to refuse the server.
func (r *Release) Notes() []Problem { return r.notes }

func (r *Release) ledgerRelease() ledger.Release {
	return ledger.Release{Ref: r.manifest.Ref(), Digest: r.manifest.Digest()}
}

func (r *Release) note(p *Problem) { r.notes = append(r.notes, *asProblem(r.manifest.Ref().Name, p)) }

// HasList reports whether the release has any definition of that kind.
func (r *Release) HasList(kind manifest.Kind) bool {
	signed := r.manifest.Contents().Definitions
	return slices.ContainsFunc(signed, func(d manifest.Definition) bool { return d.Kind == kind })
}

// HasApps reports whether any signed tool has the metadata of MCP Apps.
func (r *Release) HasApps() bool {
	return slices.ContainsFunc(r.manifest.Contents().Definitions, func(d manifest.Definition) bool {
		if d.Kind != manifest.KindTool || !bytes.Contains(d.Raw, []byte("_meta")) {
			return false
		}
		meta := mcp.Parse([]byte(d.Raw)).At("_meta")
		return meta.Has("ui") || meta.Has("ui/resourceUri")
	})
}

// noteSchemas adds a note for each tool whose calls a guard could not check in full.
func (r *Release) noteSchemas() {
	for _, d := range r.manifest.Contents().Definitions {
		if d.Kind != manifest.KindTool {
			continue
		}
		format := "a guard will refuse calls to %s, whose schema cannot be compiled: %v"
		compiled, err := schema.CompileTool(d, schema.Input)
		if err == nil {
			format, err = "a guard can check only part of the schema of %s: %v", compiled.Flaw()
		}
		if err != nil {
			message := fmt.Sprintf(format, describe(d.Kind, d.Name), err)
			r.note(&Problem{Code: BadSchema, Kind: d.Kind, Name: d.Name, Message: message})
		}
	}
}

// Signatures checks the publisher's and the registry's signatures on a release, and that both are about the same bytes
// and the same publisher. Its error is a [*Problem]. A registry uses it on what it has stored. A client needs
// [Verifier.Check], because the approval may have been withdrawn since.
func Signatures(
	anchor ledger.Anchor, roots signing.RootSource, e ledger.Evidence, limits manifest.Limits,
) (*manifest.Manifest, ledger.Approval, error) {
	var none ledger.Approval
	approval, err := anchor.OpenApproval(e.Approval, manifest.Sum(e.Manifest))
	if err != nil {
		return nil, none, problemf(BadSignature, "the registry's countersignature is not valid: %v", err)
	}
	if err := manifest.Resaved("the publisher's bundle", e.Bundle, approval.Bundle); err != nil {
		return nil, none, problemf(BadSignature,
			"%v; keep the .gitattributes beside it in the repository, and check the files out again", err)
	}
	if err := checkPublisher(e, approval.Identity, roots); err != nil {
		return nil, none, err
	}
	if manifest.Sum(e.Bundle) != approval.Bundle {
		return nil, none, problemf(BadSignature, "the publisher's signature is not the one that the registry approved")
	}
	m, err := manifest.Parse(e.Manifest, limits)
	if err != nil {
		return nil, none, problemf(Unreachable, "the signed manifest cannot be read: %v", err)
	}
	if m.Ref() != approval.Ref {
		return nil, none, problemf(BadSignature, "the manifest is of %s, and the approval of %s", m.Ref(), approval.Ref)
	}
	return m, approval, nil
}

func checkPublisher(e ledger.Evidence, want signing.Identity, roots signing.RootSource) error {
	bundle, err := signing.ParseBundle(e.Bundle)
	if err == nil {
		err = bundle.Verify(want, manifest.Sum(e.Manifest), roots)
	}
	switch {
	case errors.Is(err, signing.ErrWrongSigner):
		signer := "key " + bundle.Signer().String()
		if claims := bundle.Claims(); len(claims) > 0 {
			signer = claims[0].String()
		}
		return problemf(WrongPublisher, "the manifest is signed by %s, not by %s", signer, want)
	case errors.Is(err, signing.ErrNoRoot):
		p := problemf(Unreachable, "the publisher's keyless signature cannot be checked: %v", err)
		p.cause = err
		if roots == nil {
			p.Message += `; run "assay trust sigstore public", ` +
				`or give that command your own instance's trusted_root.json`
		}
		return p
	case err != nil:
		return problemf(BadSignature, "the publisher's signature is not valid: %v", err)
	}
	return nil
}

// open reads the evidence that is stored beside a pin, and checks its signatures.
func (s pinStore) open(c *registryClient, pin lock.Pin) (*Release, error) {
	invalid := BadSignature
	if pin.Signer == nil {
		invalid = Changed
		if err := c.trust.checkUnsigned(pin.Name); err != nil {
			return nil, err
		}
	}
	e, err := s.evidence(pin)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, problemf(invalid,
			"evidence is missing from %s.d; commit that folder with the lockfile, or pin the server again", pin.File)
	}
	if err != nil {
		return nil, err
	}
	if err := manifest.Resaved("the manifest", e.Manifest, pin.Digest); err != nil {
		return nil, problemf(invalid,
			"%v; keep %s.d/.gitattributes in the repository, and check the files out again", err, pin.File)
	}
	if pin.Signer == nil {
		m, err := manifest.Parse(e.Manifest, s.limits)
		if err != nil && manifest.Sum(e.Manifest) == pin.Digest {
			return nil, problemf(Unreachable, "the pinned manifest cannot be read: %v", err)
		} else if err != nil {
			return nil, problemf(Changed, "the manifest in %s.d is not the pinned one: %v", pin.File, err)
		}
		return &Release{manifest: m, evidence: e}, nil
	}
	if err := checkPublisher(e, pin.Signer.Identity, c.roots); err != nil {
		return nil, err
	}
	registry, err := c.trust.registry(pin.Registry)
	if err != nil {
		return nil, err
	}
	r, err := c.openEvidence(registry, e)
	if err == nil && r.approval.Signer != *pin.Signer {
		return nil, problemf(WrongPublisher, "the registry approved this release for the publisher %s, "+
			"and the pin names %s", r.approval.Publisher, pin.Signer.Publisher)
	}
	return r, err
}

// attachPin checks that the pin and its launch agree with the release's manifest, and stores the pin in the release.
func (r *Release) attachPin(pin lock.Pin, t Trust, o Options) error {
	const advice = "restore the lockfile, or pin the server again"
	want := lock.NewPin(pin.File, r.manifest)
	if want.Release != pin.Release {
		return problemf(Changed, "the lockfile names %s (%s), and the manifest beside it is %s (%s); %s",
			pin.Ref, pin.Digest, want.Ref, want.Digest, advice)
	}
	if d, ok := firstDifference(want.Definitions, pin.Definitions); ok {
		p := problemf(Changed, "the lockfile's digest for %s is not the manifest's; %s",
			describe(d.Kind, d.Name), advice)
		p.Kind, p.Name = d.Kind, d.Name
		return p
	}
	r.selfService = r.isSelfService(pin, t) && len(pinStore{o.Home, o.Limits}.checkAllowed(pin)) > 0
	// Nobody has looked at the repository that such a pin came from, so its command must not run there.
	t.BoundLaunches = t.BoundLaunches || r.selfService
	r.pin, r.launch, r.runContext = pin, pin.Launch, newRunContext(pin.File, pin.Launch, t, o)
	if t.runsImageOf(r.manifest) {
		r.runContext.inImage, r.runContext.isolatedDir = true, ""
	}
	return r.checkLaunch(t)
}

// firstDifference returns a definition that only one of the lists has. Their order does not matter.
func firstDifference(a, b []lock.Definition) (lock.Definition, bool) {
	const inA, inB = 1, 2
	found := map[lock.Definition]int{}
	for _, d := range a {
		found[d] |= inA
	}
	for _, d := range b {
		found[d] |= inB
	}
	for _, d := range slices.Concat(a, b) {
		if found[d] != inA|inB {
			return d, true
		}
	}
	return lock.Definition{}, false
}
