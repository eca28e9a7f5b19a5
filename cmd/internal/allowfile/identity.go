package allowfile

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/assay-mcp/assay/signing"
)

// A signer is a key, as text, or a keyless identity, as keys and values.
type signer struct {
	key     string
	keyless keyless
}

type keyless struct {
	Issuer     string `yaml:"issuer"`
	Subject    string `yaml:"subject,omitempty"`
	Repository string `yaml:"repository,omitempty"`
	Workflow   string `yaml:"workflow,omitempty"`
}

func signerOf(id signing.Identity) signer {
	return signer{id.PublicKey, keyless{id.Issuer, id.Subject, id.Repository, id.Workflow}}
}

func (s *signer) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&s.key)
	}
	return node.Decode(&s.keyless)
}

func (s signer) MarshalYAML() (any, error) {
	if s.key != "" {
		return s.key, nil
	}
	return s.keyless, nil
}

func (s signer) identity(read func(string) ([]byte, error)) (id signing.Identity, err error) {
	if k := s.keyless; s.key == "" {
		id = signing.Identity{Issuer: k.Issuer, Subject: k.Subject, Repository: k.Repository, Workflow: k.Workflow}
		return id, id.Check()
	}
	if id = (signing.Identity{PublicKey: s.key}); id.Check() == nil {
		return id, nil
	}
	if strings.Contains(s.key, "-----BEGIN") {
		return signing.ParsePublicKey([]byte(s.key))
	}
	data, err := read(s.key)
	if err != nil {
		return id, err
	}
	if id, err = signing.ParsePublicKey(data); err != nil {
		err = fmt.Errorf("%s: %w", s.key, err)
	}
	return id, err
}
