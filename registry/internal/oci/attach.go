package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

// Attach pushes a release's artifact, and attaches its approval. Without a referrers API, this and
// [Remote.Detach] rewrite a tag, so only one call for a release may run at a time.
func (r *Remote) Attach(ctx context.Context, ref manifest.Ref, e ledger.Evidence) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	repository, artifact := r.host.Repo(r.prefix, Repository(ref.Name)), Artifact(e.Manifest)
	referrer, subject := artifact.Referrer(e.Approval), repository.Digest(artifact.descriptor.Digest.String())
	if err := r.push(ctx, repository.Tag(Tag(ref.Version)), artifact); err != nil {
		return err
	}
	if err := r.push(ctx, repository.Digest(referrer.descriptor.Digest.String()), referrer); err != nil {
		return err
	}
	return r.settle(ctx, subject, func(listed []v1.Descriptor) []v1.Descriptor {
		if slices.ContainsFunc(listed, func(d v1.Descriptor) bool { return d.Digest == referrer.descriptor.Digest }) {
			return listed
		}
		return append(listed, referrer.descriptor)
	})
}

// Detach removes every approval from an artifact, also one that a restored ledger no longer knows.
func (r *Remote) Detach(ctx context.Context, server manifest.Name, artifact manifest.Digest) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	repository := r.host.Repo(r.prefix, Repository(server))
	subject := repository.Digest(artifact.String())
	listed, err := r.referrers(ctx, subject)
	if err != nil {
		return err
	}
	var undeleted error
	unwanted := map[v1.Hash]bool{}
	for _, d := range listed {
		at := repository.Digest(d.Digest.String())
		if unwanted[d.Digest], err = r.isApproval(ctx, at); err != nil {
			return err
		}
		if unwanted[d.Digest] {
			undeleted = errors.Join(undeleted, remote.Delete(at, r.options(ctx)...))
		}
	}
	if err := r.settle(ctx, subject, func(listed []v1.Descriptor) []v1.Descriptor {
		return slices.DeleteFunc(listed, func(d v1.Descriptor) bool { return unwanted[d.Digest] })
	}); err != nil {
		// Many registries have deleting turned off. That matters only if an approval stays listed.
		return errors.Join(err, undeleted)
	}
	return nil
}

// isApproval reads the referrer itself, since not every list of them has the annotations.
// One that is gone counts: an earlier attempt has deleted it, and left it listed.
func (r *Remote) isApproval(ctx context.Context, at name.Digest) (bool, error) {
	found, err := remote.Get(at, r.options(ctx)...)
	if hasStatus(err, http.StatusNotFound) {
		return true, nil
	}
	var m v1.Manifest
	if err == nil {
		err = json.Unmarshal(found.Manifest, &m)
	}
	return m.Annotations[predicateAnnotation] == ledger.ApprovalPredicateType, err
}

// settle succeeds once a client finds referrers to which mend adds nothing, and from which it takes
// nothing. If they are wrong, the fallback tag may be the cause.
func (r *Remote) settle(ctx context.Context, subject name.Digest, mend func([]v1.Descriptor) []v1.Descriptor) error {
	for rewritten := false; ; rewritten = true {
		listed, err := r.referrers(ctx, subject)
		if err != nil {
			return err
		}
		wanted := mend(append([]v1.Descriptor{}, listed...))
		if len(wanted) == len(listed) {
			return nil
		}
		if rewritten {
			return fmt.Errorf("the OCI registry's referrers of %s are not as they should be", subject)
		}
		data, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: wanted})
		if err != nil {
			return err
		}
		if err := remote.Put(fallbackTag(subject), rawManifest{data, types.OCIImageIndex}, r.options(ctx)...); err != nil {
			return err
		}
	}
}
