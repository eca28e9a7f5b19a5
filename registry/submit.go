package registry

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/registry/internal/journal"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/scan"
)

// A placed is a candidate with its place among the releases of its name.
type placed struct {
	assessment
	// row is the release as it stands, or as it would.
	row model.Release
	// known says that it was pushed before.
	known bool
}

func (p placed) receipt(c candidate) model.Receipt {
	return model.Receipt{p.row, c.findings, p.matches}
}

// Submit takes a release. The signature is the publisher's authentication, and nothing is stored
// for one whom the allowlist refuses. Pushing the same bytes again changes nothing.
func (r *Registry) Submit(ctx context.Context, push model.Push) (model.Receipt, error) {
	c, err := r.receive(ctx, push)
	if err != nil {
		return model.Receipt{}, err
	}
	p, err := read(ctx, r, func(v *journal.View) (placed, error) { return r.place(ctx, v, &c) })
	if err != nil || push.DryRun {
		return p.receipt(c), err
	}
	// Store before indexing. A crash here leaves blobs that nothing names, which is harmless;
	// the other order would list a release that nobody can fetch.
	if c.submission.Artifact, err = r.blobs.PutArtifact(c.manifest); err != nil || p.known {
		return p.receipt(c), public(err)
	}
	if c.submission.Bundle, err = r.blobs.Put(push.Bundle); err != nil {
		return model.Receipt{}, public(err)
	}
	return write(ctx, r, func(w *journal.Write) (model.Receipt, error) {
		// Only now, under the lock, is it certain which names and rules there are.
		p, err := r.place(ctx, w.View, &c)
		if err != nil || p.known {
			return p.receipt(c), err
		}
		submit := ledger.Entry{Action: ledger.ReleaseSubmit, Actor: "publisher:" + string(c.submission.Publisher), Reason: p.row.Reason, Submission: &c.submission}
		if err := recordRelease(ctx, &p.row, w, submit); err != nil {
			return model.Receipt{}, err
		}
		if len(p.holds) > 0 {
			err = r.notify(ctx, w)
		} else {
			err = r.countersign(ctx, w, &p.row, c, "registry", ledger.Approval{Policy: p.policy, Waivers: p.carried})
		}
		return p.receipt(c), err
	})
}

// receive checks a push's signature, then parses and scans it, so that a stranger can cause neither.
func (r *Registry) receive(ctx context.Context, push model.Push) (c candidate, err error) {
	bundle, err := signing.ParseBundle(push.Bundle)
	if err != nil {
		return c, model.Errorf(model.BadSignature, "%v", err)
	}
	c.submission.Identity, err = read(ctx, r, func(v *journal.View) (signing.Identity, error) {
		fingerprint, err := claimant(ctx, v, bundle)
		if err != nil {
			return signing.Identity{}, err
		}
		_, identity, err := admit(ctx, v, fingerprint, pushing)
		return identity, err
	})
	if err != nil {
		return c, err
	}
	if err := bundle.Verify(c.submission.Identity, manifest.Sum(push.Manifest), r.roots()); err != nil {
		return c, cmp.Or(r.unchecked(err), model.Errorf(model.BadSignature, "the publisher's signature is not valid: %v", err))
	}
	if c.manifest, err = manifest.Parse(push.Manifest, r.options.Limits); err != nil {
		return c, model.Errorf(model.BadManifest, "%v", err)
	}
	c.findings = scan.Definitions(c.manifest.Parts(), r.options.Scan)
	return c, nil
}

// place checks that the signer may use the candidate's name and version, and assesses it.
func (r *Registry) place(ctx context.Context, v *journal.View, c *candidate) (p placed, err error) {
	ref := c.manifest.Ref()
	if c.by, err = r.admitName(ctx, v, c.submission.Identity.Fingerprint(), ref.Name, pushing); err != nil {
		return p, err
	}
	c.submission.Signer, c.submission.Curated = c.by.Signer, c.by.Curated
	siblings, err := r.named(ctx, v, ref.Name)
	if err != nil {
		return p, err
	}
	if len(siblings) > 0 && siblings[0].Name != ref.Name {
		return p, model.Errorf(model.Conflict, "this server is published as %s, and names that differ only in case are one name; spell it that way", siblings[0].Name)
	}
	if i := slices.IndexFunc(siblings, func(row model.Release) bool { return row.Version == ref.Version }); i >= 0 {
		if p.row, p.known = siblings[i], true; p.row.Digest != c.manifest.Digest() {
			return p, model.Errorf(model.Conflict, "%s exists with other content (%s), and a release is immutable; publish under a new version", ref, p.row.Digest)
		}
		_, err = submissionOf(ctx, &p.row, v)
		return p, err
	}
	p.assessment, err = r.assess(ctx, v, *c, siblings)
	p.row = model.Release{Release: ledger.Release{Ref: ref, Digest: c.manifest.Digest()}, Publisher: c.by.Publisher, Curated: c.by.Curated, State: ledger.Approved}
	if err != nil || len(p.holds) == 0 {
		return p, err
	}
	p.row.State, p.row.Reason = ledger.Pending, strings.Join(p.holds, "; ")
	return p, r.checkQueue(ctx, v, c.by.Publisher)
}

// checkQueue bounds each publisher's share, so that one cannot crowd out the others.
func (r *Registry) checkQueue(ctx context.Context, v *journal.View, id ledger.PublisherID) error {
	var waiting int
	if err := v.QueryRow(ctx, `SELECT count(*) FROM releases WHERE publisher = $1 AND state = $2`, id, ledger.Pending).Scan(&waiting); err != nil {
		return err
	}
	if waiting >= r.options.MaxPending {
		return model.Errorf(model.QueueFull, "the publisher %s has the limit of %d releases waiting for review (max-pending); push again when some are decided", id, r.options.MaxPending)
	}
	return nil
}
