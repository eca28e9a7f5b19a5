package registry

import (
	"context"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// A Push is a manifest, and its publisher's Sigstore bundle.
type Push struct {
	Manifest []byte `json:"manifest"`
	Bundle   []byte `json:"bundle"`
}

// A Receipt answers a push.
type Receipt struct {
	Release
	Findings []scan.Finding `json:"findings"`
}

// Submit takes a release. The signature is the publisher's authentication, and nothing is stored
// for one whom the allowlist refuses. Pushing the same bytes again changes nothing.
func (r *Registry) Submit(ctx context.Context, push Push) (Receipt, error) {
	c, known, err := r.receive(ctx, push)
	if err != nil {
		return Receipt{}, err
	}
	// Store before indexing. A crash here leaves blobs that nothing names, which is harmless;
	// the other order would list a release that nobody can fetch.
	if c.submission.Artifact, err = r.blobs.PutArtifact(c.manifest); err != nil {
		return Receipt{}, err
	}
	if known != nil {
		return Receipt{*known, c.findings}, nil
	}
	if c.submission.Bundle, err = r.blobs.Put(push.Bundle); err != nil {
		return Receipt{}, err
	}
	return write(ctx, r, func(w *journal.Write) (Receipt, error) {
		// The allowlist and the name may have changed before the lock was taken.
		siblings, known, err := place(ctx, w.View, c)
		if err != nil {
			return Receipt{}, err
		}
		if known != nil {
			return Receipt{*known, c.findings}, nil
		}
		a, err := r.assess(ctx, w.View, c, siblings)
		if err != nil {
			return Receipt{}, err
		}
		row := &Release{Release: ledger.Release{Ref: c.manifest.Ref(), Digest: c.manifest.Digest()}}
		err = row.record(ctx, w, ledger.Entry{
			Action: ledger.ReleaseSubmit, Actor: "publisher:" + string(c.submission.Publisher),
			Reason: strings.Join(a.holds, "; "), Submission: &c.submission,
		})
		if err == nil && len(a.holds) == 0 {
			err = r.countersign(ctx, w, row, c, "registry", ledger.Approval{Policy: ledger.PolicyVersionOnly, Waivers: a.carried})
		}
		return Receipt{*row, c.findings}, err
	})
}

// receive checks a push without writing. It returns the release's row if it was pushed before.
func (r *Registry) receive(ctx context.Context, push Push) (c candidate, known *Release, err error) {
	bundle, err := signing.ParseBundle(push.Bundle)
	if err != nil {
		return c, nil, refuse(BadSignature, "%v", err)
	}
	c.submission.Signer, err = read(ctx, r, func(v *journal.View) (ledger.Signer, error) {
		_, signer, err := admit(ctx, v, bundle.Signer())
		return signer, err
	})
	if err != nil {
		return c, nil, err
	}
	// The signature comes first, so that a stranger cannot make the registry parse or scan.
	if err := bundle.Verify(c.submission.Identity, manifest.Sum(push.Manifest)); err != nil {
		return c, nil, refuse(BadSignature, "the publisher's signature is not valid: %v", err)
	}
	if c.manifest, err = manifest.Parse(push.Manifest, r.limits); err != nil {
		return c, nil, refuse(Invalid, "%v", err)
	}
	known, err = read(ctx, r, func(v *journal.View) (*Release, error) {
		_, known, err := place(ctx, v, c)
		return known, err
	})
	if err == nil {
		c.findings = scan.Definitions(c.manifest.Parts(), scan.Options{})
	}
	return c, known, err
}

// place checks that the signer may use the candidate's name and version. It returns the releases
// of that name, and among them this one if it is there.
func place(ctx context.Context, v *journal.View, c candidate) (siblings []Release, known *Release, err error) {
	ref := c.manifest.Ref()
	signer, err := admitName(ctx, v, c.submission.Identity.Fingerprint(), ref.Name)
	if err != nil {
		return nil, nil, err
	}
	if signer != c.submission.Signer {
		return nil, nil, refuse(Conflict, "the key has moved from the publisher %s to %s", c.submission.Publisher, signer.Publisher)
	}
	if siblings, err = selectReleases(ctx, v, `WHERE lower(name COLLATE "C") = $1`, ref.Name.Lower()); err != nil {
		return nil, nil, err
	}
	if len(siblings) > 0 && siblings[0].Name != ref.Name {
		return nil, nil, refuse(Conflict, "this server is published as %s, and names that differ only in case are one name; spell it that way", siblings[0].Name)
	}
	if i := slices.IndexFunc(siblings, func(row Release) bool { return row.Version == ref.Version }); i >= 0 {
		if known = &siblings[i]; known.Digest != c.manifest.Digest() {
			return nil, nil, refuse(Conflict, "%s exists with other content (%s), and a release is immutable; publish under a new version", ref, known.Digest)
		}
		_, err = known.submission(ctx, v)
		return siblings, known, err
	}
	// With its row deleted, a withdrawn release would otherwise come back as a new one.
	withdrawn, err := v.Withdrawn(ctx)
	if w, ok := withdrawn[c.manifest.Digest()]; ok {
		err = refuse(Conflict, "%s was %s: %s", ref, w.State, w.Reason)
	}
	return siblings, nil, err
}
