package signing

import (
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

const (
	// MaxBundleBytes bounds a bundle. The largest are approvals with many waivers.
	MaxBundleBytes = 4 << 20
	maxBundleDepth = 16
)

// ErrWrongSigner means that a bundle names another signer than the one that was required.
var ErrWrongSigner = errors.New("signed by another identity")

// A Bundle is a Sigstore bundle that has been parsed, and not yet verified.
type Bundle struct {
	parsed bundle.Bundle
	signer manifest.Digest
}

// ParseBundle reads a bundle that was made with a key.
func ParseBundle(data []byte) (*Bundle, error) {
	if len(data) > MaxBundleBytes {
		return nil, fmt.Errorf("the Sigstore bundle is larger than the limit of %d bytes", MaxBundleBytes)
	}
	var b Bundle
	err := strictjson.Check(data, maxBundleDepth)
	if err == nil {
		err = b.parsed.UnmarshalJSON(data)
	}
	if err != nil {
		return nil, fmt.Errorf("not a Sigstore bundle: %.200s", err.Error())
	}
	key := b.parsed.GetVerificationMaterial().GetPublicKey()
	if key == nil {
		return nil, errors.New("the Sigstore bundle holds a certificate, and only signatures by a key are supported")
	}
	hint, err := base64.StdEncoding.DecodeString(key.GetHint())
	if err != nil || len(hint) != len(b.signer) {
		return nil, errors.New("the Sigstore bundle's key hint is not a SHA-256 fingerprint")
	}
	b.signer = manifest.Digest(hint)
	return &b, nil
}

// Signer returns the fingerprint of the identity that the bundle claims. Nothing vouches
// for it: it only says which identity to verify against.
func (b *Bundle) Signer() manifest.Digest { return b.signer }

// Verify checks that id signed the bytes that have this digest. An attestation does not count:
// it may say anything about its subject, also that it is malicious.
func (b *Bundle) Verify(id Identity, digest manifest.Digest) error {
	if b.parsed.GetMessageSignature() == nil {
		return errors.New("the bundle holds an attestation, not a signature over the file")
	}
	return b.verify(id, digest)
}

// Statement checks that id signed an in-toto statement with this digest among its subjects, and
// returns the signed bytes. The caller must still check the statement's type.
func (b *Bundle) Statement(id Identity, subject manifest.Digest) ([]byte, error) {
	envelope := b.parsed.GetDsseEnvelope()
	if envelope.GetPayloadType() != inTotoPayloadType {
		return nil, errors.New("the bundle holds no in-toto statement")
	}
	if err := b.verify(id, subject); err != nil {
		return nil, err
	}
	return envelope.GetPayload(), nil
}

func (b *Bundle) verify(id Identity, digest manifest.Digest) error {
	key, err := id.verifier()
	if err != nil {
		return err
	}
	if b.signer != id.Fingerprint() {
		return ErrWrongSigner
	}
	material := root.NewTrustedPublicKeyMaterial(func(string) (root.TimeConstrainedVerifier, error) {
		return root.NewExpiringKey(key, time.Time{}, time.Time{}), nil
	})
	verifier, err := verify.NewVerifier(material, verify.WithNoObserverTimestamps())
	if err != nil {
		return err
	}
	policy := verify.NewPolicy(verify.WithArtifactDigest("sha256", digest[:]), verify.WithKey())
	if _, err := verifier.Verify(&b.parsed, policy); err != nil {
		return errors.New("the signature does not match these bytes")
	}
	return nil
}
