package verify

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/trustroot"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/outbound"
)

// Signatures checks both signatures on a release, and that they speak of the same bytes and the
// same publisher. Its error is a [*Problem]. A registry applies it to what it has stored; a client
// needs [Verifier.Check], since an approval that once existed may not stand any more.
func Signatures(anchor ledger.Anchor, roots signing.RootSource, e ledger.Evidence, limits manifest.Limits) (*manifest.Manifest, ledger.Approval, error) {
	digest := manifest.Sum(e.Manifest)
	approval, err := anchor.OpenApproval(e.Approval, digest)
	if err != nil {
		return nil, ledger.Approval{}, problemf(BadSignature, "the registry's countersignature is not valid: %v", err)
	}
	if err := manifest.Resaved("the publisher's bundle", e.Bundle, approval.Bundle); err != nil {
		return nil, ledger.Approval{}, problemf(BadSignature, "%v; keep the .gitattributes beside it in the repository, and check the files out again", err)
	}
	if err := checkPublisher(e, approval.Identity, roots); err != nil {
		return nil, ledger.Approval{}, err
	}
	if manifest.Sum(e.Bundle) != approval.Bundle {
		return nil, ledger.Approval{}, problemf(BadSignature, "the publisher's signature is not the one that the registry approved")
	}
	m, err := manifest.Parse(e.Manifest, limits)
	if err != nil {
		return nil, ledger.Approval{}, problemf(Unreachable, "the signed manifest cannot be read: %v", err)
	}
	if m.Ref() != approval.Ref {
		return nil, ledger.Approval{}, problemf(BadSignature, "the manifest is of %s, and the approval of %s", m.Ref(), approval.Ref)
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
		if p.cause = err; roots == nil {
			p.Message += `; run "assay trust sigstore public", or give that command your own instance's trusted_root.json`
		}
		return p
	case err != nil:
		return problemf(BadSignature, "the publisher's signature is not valid: %v", err)
	}
	return nil
}

func (v *Verifier) roots(t Trust) signing.RootSource {
	return t.Sigstore.Roots(trustroot.Options{
		Cache:   filepath.Join(v.options.Home, trustroot.Folder),
		Offline: v.options.Offline,
		Client:  outbound.RedirectingClient(0),
	})
}

// openPin checks the signatures on the evidence that lies beside a pin.
func (v *Verifier) openPin(t Trust, pin lock.Pin) (*Release, error) {
	invalid := BadSignature
	if pin.Signer == nil {
		invalid = Changed
		if err := t.checkUnsigned(pin.Name); err != nil {
			return nil, err
		}
	}
	e, err := v.pinStore().evidence(pin)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, problemf(invalid, "evidence is missing from %s.d; commit that folder with the lockfile, or pin the server again", pin.File)
	}
	if err != nil {
		return nil, err
	}
	if err := manifest.Resaved("the manifest", e.Manifest, pin.Digest); err != nil {
		return nil, problemf(invalid, "%v; keep %s.d/.gitattributes in the repository, and check the files out again", err, pin.File)
	}
	r := &Release{evidence: e}
	if pin.Signer == nil {
		if r.manifest, err = manifest.Parse(e.Manifest, v.options.Limits); err != nil && manifest.Sum(e.Manifest) == pin.Digest {
			return nil, problemf(Unreachable, "the pinned manifest cannot be read: %v", err)
		} else if err != nil {
			return nil, problemf(Changed, "the manifest in %s.d is not the pinned one: %v", pin.File, err)
		}
		return r, nil
	}
	if err := checkPublisher(e, pin.Signer.Identity, v.roots(t)); err != nil {
		return nil, err
	}
	registry, err := t.registry(pin.Registry)
	if err != nil {
		return nil, err
	}
	r.approval = new(ledger.Approval)
	if r.manifest, *r.approval, err = Signatures(registry.Anchor, v.roots(t), e, v.options.Limits); err != nil {
		return nil, err
	}
	if r.approval.Signer != *pin.Signer {
		return nil, problemf(WrongPublisher, "the registry approved this release for the publisher %s, and the pin names %s", r.approval.Publisher, pin.Signer.Publisher)
	}
	return r, nil
}

func (t Trust) checkUnsigned(name manifest.Name) error {
	if t.BoundLaunches {
		return problemf(Unapproved, "no registry vouches for an unsigned pin of %s, and the trust here allows only launches that a signature binds", name)
	}
	if !*t.AllowUnsigned {
		return problemf(Unapproved, `no registry vouches for an unsigned pin of %s, and the trust here does not allow one; "assay trust set --allow-unsigned" would`, name)
	}
	return nil
}

// matches checks the manifest and the launch against the pin, and makes the release that pin's.
func (v *Verifier) matches(t Trust, r *Release, pin lock.Pin) error {
	want := lock.NewPin(pin.File, r.manifest)
	if want.Release != pin.Release {
		return problemf(Changed, "the lockfile names %s (%s), and the manifest beside it is %s (%s); restore the lockfile, or pin the server again", pin.Ref, pin.Digest, want.Ref, want.Digest)
	}
	if d, ok := firstDifference(want.Definitions, pin.Definitions); ok {
		p := problemf(Changed, "the lockfile's digest for %s is not the manifest's; restore the lockfile, or pin the server again", describe(d.Kind, d.Name))
		p.Kind, p.Name = d.Kind, d.Name
		return p
	}
	r.pin, r.launch, r.runContext = pin, pin.Launch, v.placeOf(t, pin.File, pin.Launch)
	return r.checkLaunch(t)
}

// firstDifference returns a definition that only one of the lists has, in whatever order they are.
func firstDifference(a, b []lock.Definition) (lock.Definition, bool) {
	sides := map[lock.Definition]int{}
	for _, d := range a {
		sides[d] |= 1
	}
	for _, d := range b {
		sides[d] |= 2
	}
	for _, d := range slices.Concat(a, b) {
		if sides[d] != 3 {
			return d, true
		}
	}
	return lock.Definition{}, false
}
