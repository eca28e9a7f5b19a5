package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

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
	if err := push(ctx, repository.Tag(Tag(ref.Version)), artifact); err != nil {
		return err
	}
	if err := push(ctx, repository.Digest(referrer.descriptor.Digest.String()), referrer); err != nil {
		return err
	}
	return settle(ctx, subject, func(listed []v1.Descriptor) []v1.Descriptor {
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
	listed, err := referrers(ctx, subject)
	if err != nil {
		return err
	}
	var undeleted error
	unwanted := map[v1.Hash]bool{}
	for _, d := range listed {
		at := repository.Digest(d.Digest.String())
		if unwanted[d.Digest], err = isApproval(ctx, at); err != nil {
			return err
		}
		if unwanted[d.Digest] {
			undeleted = errors.Join(undeleted, remote.Delete(at, options(ctx)...))
		}
	}
	if err := settle(ctx, subject, func(listed []v1.Descriptor) []v1.Descriptor {
		return slices.DeleteFunc(listed, func(d v1.Descriptor) bool { return unwanted[d.Digest] })
	}); err != nil {
		// Many registries have deleting turned off. That matters only if an approval stays listed.
		return errors.Join(err, undeleted)
	}
	return nil
}

// isApproval reads the referrer itself, since not every list of them has the annotations.
// One that is gone counts: an earlier attempt has deleted it, and left it listed.
func isApproval(ctx context.Context, at name.Digest) (bool, error) {
	found, err := remote.Get(at, options(ctx)...)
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
func settle(ctx context.Context, subject name.Digest, mend func([]v1.Descriptor) []v1.Descriptor) error {
	for rewritten := false; ; rewritten = true {
		listed, err := referrers(ctx, subject)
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
		tag := subject.Context().Tag(strings.Replace(subject.DigestStr(), ":", "-", 1))
		if err := remote.Put(tag, rawManifest{data, types.OCIImageIndex}, options(ctx)...); err != nil {
			return err
		}
	}
}

func referrers(ctx context.Context, subject name.Digest) ([]v1.Descriptor, error) {
	index, err := remote.Referrers(subject, options(ctx)...)
	if err != nil {
		return nil, err
	}
	all, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return all.Manifests, nil
}
