package oci

import (
	"encoding/json"
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing/lazy"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	emptyMediaType  = "application/vnd.oci.empty.v1+json"
	emptyConfig     = "{}"
	bundleMediaType = "application/vnd.dev.sigstore.bundle.v0.3+json"
	// "oras pull" skips a layer that has no title.
	titleAnnotation     = "org.opencontainers.image.title"
	predicateAnnotation = "dev.sigstore.bundle.predicateType"
)

// An Image is an OCI image manifest with the empty config and one layer.
type Image struct {
	Manifest []byte
	layer    []byte

	descriptor v1.Descriptor
}

func newImage(artifactType string, layer []byte, title string, subject *v1.Descriptor, notes map[string]string) Image {
	described := describe(types.MediaType(artifactType), layer)
	if title != "" {
		described.Annotations = map[string]string{titleAnnotation: title}
	}
	// A manifest has only strings, numbers and digests, so it always encodes.
	data, _ := json.Marshal(v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, ArtifactType: artifactType,
		Config: describe(emptyMediaType, []byte(emptyConfig)), Layers: []v1.Descriptor{described},
		Subject: subject, Annotations: notes,
	})
	image := Image{Manifest: data, layer: layer, descriptor: describe(types.OCIManifestSchema1, data)}
	image.descriptor.ArtifactType, image.descriptor.Annotations = artifactType, notes
	return image
}

// Artifact returns the image of a manifest file. The same file always gives the same bytes.
func Artifact(file []byte) Image {
	return newImage(manifest.MediaType, file, "manifest.json", nil, nil)
}

// Referrer returns the image that attaches an approval to this artifact, where cosign looks for it.
func (i Image) Referrer(approval []byte) Image {
	subject := describe(types.OCIManifestSchema1, i.Manifest)
	return newImage(bundleMediaType, approval, "", &subject, map[string]string{
		"dev.sigstore.bundle.content": "dsse-envelope",
		predicateAnnotation:           ledger.ApprovalPredicateType,
	})
}

// Blob returns the image's config or layer, if it has one with that digest.
func (i Image) Blob(digest manifest.Digest) ([]byte, bool) {
	for _, blob := range [][]byte{[]byte(emptyConfig), i.layer} {
		if manifest.Sum(blob) == digest {
			return blob, true
		}
	}
	return nil, false
}

// Index returns the answer of the referrers API for the images of a type. An empty type keeps all images.
func Index(artifactType string, images ...Image) []byte {
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{}}
	for _, image := range images {
		if artifactType == "" || artifactType == image.descriptor.ArtifactType {
			index.Manifests = append(index.Manifests, image.descriptor)
		}
	}
	data, _ := json.Marshal(index)
	return data
}

// PutArtifact stores a release's image, and returns the digest of its OCI manifest.
func (s *Store) PutArtifact(m *manifest.Manifest) (manifest.Digest, error) {
	for _, blob := range [][]byte{[]byte(emptyConfig), m.Bytes()} {
		if _, err := s.Put(blob); err != nil {
			return manifest.Digest{}, err
		}
	}
	return s.Put(Artifact(m.Bytes()).Manifest)
}

// GetArtifact returns the manifest file that an artifact holds, having checked every blob of it.
func (s *Store) GetArtifact(artifact, release manifest.Digest) ([]byte, error) {
	for _, digest := range []manifest.Digest{artifact, EmptyConfig} {
		if _, err := s.Get(digest); err != nil {
			return nil, err
		}
	}
	file, err := s.Get(release)
	if err == nil && manifest.Sum(Artifact(file).Manifest) != artifact {
		err = fmt.Errorf("%w: the artifact %s does not hold the release %s", ErrCorrupt, artifact, release)
	}
	return file, err
}

// EmptyConfig is the digest of the config that every image has.
var EmptyConfig = manifest.Sum([]byte(emptyConfig))

func describe(mediaType types.MediaType, data []byte) v1.Descriptor {
	digest := v1.Hash{Algorithm: "sha256", Hex: manifest.Sum(data).Hex()}
	return v1.Descriptor{MediaType: mediaType, Size: int64(len(data)), Digest: digest}
}

const component = `[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*`

var (
	repositoryGrammar = lazy.Regexp(`^` + component + `/` + component + `$`)
	// A tag that starts with "_" is an escape, and one that starts with "sha256-" lists referrers.
	tagGrammar = lazy.Regexp(`^[a-zA-Z0-9][\w.-]{0,127}$`)
)

// Repository returns a server's repository: its name in lower case, if OCI's grammar allows that.
// Otherwise the repository has three path components, so it cannot equal any server's name.
func Repository(name manifest.Name) string {
	if repositoryGrammar().MatchString(name.Lower()) {
		return name.Lower()
	}
	return "assay/escaped/" + manifest.Sum([]byte(name.Lower())).Hex()
}

// Tag returns a release's tag: its version, if OCI's grammar allows that.
func Tag(version manifest.Version) string {
	if tagGrammar().MatchString(string(version)) && !strings.HasPrefix(string(version), "sha256-") {
		return string(version)
	}
	return "_" + manifest.Sum([]byte(version)).Hex()
}
