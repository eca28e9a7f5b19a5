package oci

import (
	"bytes"
	"encoding/json"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	emptyMediaType = "application/vnd.oci.empty.v1+json"
	emptyConfig    = "{}"
	// "oras pull" skips a layer that has no title.
	titleAnnotation = "org.opencontainers.image.title"
)

// PutArtifact stores a release as an OCI image manifest with the empty config and one layer,
// and returns that manifest's digest. The same release always gives the same digest.
func (s *Store) PutArtifact(m *manifest.Manifest) (manifest.Digest, error) {
	layer := describe(manifest.MediaType, m.Bytes())
	layer.Annotations = map[string]string{titleAnnotation: "manifest.json"}
	image, err := json.Marshal(v1.Manifest{
		SchemaVersion: 2,
		MediaType:     types.OCIManifestSchema1,
		ArtifactType:  manifest.MediaType,
		Config:        describe(emptyMediaType, []byte(emptyConfig)),
		Layers:        []v1.Descriptor{layer},
	})
	if err != nil {
		return manifest.Digest{}, err
	}
	for _, blob := range [][]byte{[]byte(emptyConfig), m.Bytes()} {
		if _, err := s.Put(blob); err != nil {
			return manifest.Digest{}, err
		}
	}
	return s.Put(image)
}

// GetArtifact returns the manifest file that an artifact holds, having checked every blob of it.
func (s *Store) GetArtifact(artifact, release manifest.Digest) ([]byte, error) {
	data, err := s.Get(artifact)
	if err != nil {
		return nil, err
	}
	image, err := v1.ParseManifest(bytes.NewReader(data))
	if err != nil || len(image.Layers) != 1 || image.Layers[0].Digest.String() != release.String() {
		return nil, fmt.Errorf("%w: the artifact %s does not hold the release %s", ErrCorrupt, artifact, release)
	}
	if _, err := s.Get(manifest.Sum([]byte(emptyConfig))); err != nil {
		return nil, err
	}
	return s.Get(release)
}

func describe(mediaType types.MediaType, data []byte) v1.Descriptor {
	return v1.Descriptor{MediaType: mediaType, Size: int64(len(data)), Digest: v1.Hash{Algorithm: "sha256", Hex: manifest.Sum(data).Hex()}}
}
