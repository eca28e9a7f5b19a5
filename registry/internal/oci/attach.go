package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Reconcile attaches a release's approval, having pushed its artifact, or else removes the approval.
// Without a referrers API that rewrites a tag, so only one call for a release may run at a time.
func (r *Remote) Reconcile(ctx context.Context, ref manifest.Ref, e ledger.Evidence, attach bool) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	repository, artifact := r.host.Repo(r.prefix, Repository(ref.Name)), Artifact(e.Manifest)
	referrer, subject := artifact.Referrer(e.Approval), repository.Digest(artifact.descriptor.Digest.String())
	at := repository.Digest(referrer.descriptor.Digest.String())
	var undeleted error
	if !attach {
		// Many registries have deleting turned off. That matters only if the approval stays listed.
		undeleted = remote.Delete(at, options(ctx)...)
	} else if err := push(ctx, repository.Tag(Tag(ref.Version)), artifact); err != nil {
		return err
	} else if err := push(ctx, at, referrer); err != nil {
		return err
	}

	// What counts is what a client now finds. If that is wrong, the fallback tag may be the cause.
	others, listed, err := referrers(ctx, subject, referrer)
	if err != nil || listed == attach {
		return err
	}
	if attach {
		others = append(others, referrer.descriptor)
	}
	data, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: others})
	if err != nil {
		return err
	}
	if err := remote.Put(repository.Tag("sha256-"+artifact.descriptor.Digest.Hex), rawManifest{data, types.OCIImageIndex}, options(ctx)...); err != nil {
		return err
	}
	if _, listed, err = referrers(ctx, subject, referrer); err == nil && listed != attach {
		err = errors.Join(fmt.Errorf("the OCI registry's referrers of %s are not as they should be", ref), undeleted)
	}
	return err
}

// referrers returns a subject's other referrers, and whether ours is among them.
func referrers(ctx context.Context, subject name.Digest, ours Image) (others []v1.Descriptor, listed bool, err error) {
	index, err := remote.Referrers(subject, options(ctx)...)
	if err != nil {
		return nil, false, err
	}
	all, err := index.IndexManifest()
	if err != nil {
		return nil, false, err
	}
	others = slices.DeleteFunc(append([]v1.Descriptor{}, all.Manifests...), func(d v1.Descriptor) bool { return d.Digest == ours.descriptor.Digest })
	return others, len(others) < len(all.Manifests), nil
}
