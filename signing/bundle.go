package signing

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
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

// libraryNoise removes repeated and meaningless parts from the library's error messages.
var libraryNoise = strings.NewReplacer("failed to verify ", "", "; error: %!w(<nil>)", "")

// A Bundle is a Sigstore bundle that has been parsed, and not yet verified.
type Bundle struct {
	parsed bundle.Bundle
	signer manifest.Digest
	claims []Identity
	// anyContent makes Verify accept attestations too. Only the tests of Sigstore's conformance cases set it.
	anyContent bool
}

// ParseBundle reads a bundle that was made with a key or with a certificate.
func ParseBundle(data []byte) (_ *Bundle, err error) {
	if len(data) > MaxBundleBytes {
		return nil, fmt.Errorf("the Sigstore bundle is larger than the limit of %d bytes", MaxBundleBytes)
	}
	defer refuseOnPanic(&err)
	var b Bundle
	var content verify.VerificationContent
	if err = strictjson.Check(data, maxBundleDepth); err == nil {
		err = b.parsed.UnmarshalJSON(data)
	}
	if err == nil {
		content, err = b.parsed.VerificationContent()
	}
	if err != nil {
		return nil, fmt.Errorf("not a Sigstore bundle: %.200s", err.Error())
	}
	if cert := content.Certificate(); cert != nil {
		if b.claims, err = Identities(cert); err != nil {
			return nil, err
		}
		b.signer = b.claims[0].Fingerprint()
		return &b, nil
	}
	hint, err := base64.StdEncoding.DecodeString(b.parsed.GetVerificationMaterial().GetPublicKey().GetHint())
	if err != nil || len(hint) != len(b.signer) {
		return nil, errors.New("the Sigstore bundle's key hint is not a SHA-256 fingerprint")
	}
	b.signer = manifest.Digest(hint)
	return &b, nil
}

// refuseOnPanic turns a panic into an error. The library parses certificates, timestamps and log entries from
// untrusted bytes.
func refuseOnPanic(err *error) {
	if recover() != nil {
		*err = errors.New("the Sigstore bundle is malformed")
	}
}

// Signer returns the fingerprint of the identity that the bundle claims. It is not verified, and only says which
// identity to verify against.
func (b *Bundle) Signer() manifest.Digest { return b.signer }

// Claims returns the unverified [Identities] in a keyless bundle's certificate. It returns none for a key.
func (b *Bundle) Claims() []Identity { return slices.Clone(b.claims) }

// Digest returns the unverified digest of the bytes that the bundle claims to sign, or zero.
func (b *Bundle) Digest() (digest manifest.Digest) {
	copy(digest[:], b.parsed.GetMessageSignature().GetMessageDigest().GetDigest())
	return digest
}

// Verify checks that id signed the bytes that have this digest, without contacting any log. It refuses an attestation,
// because that may say anything about its subject, even that it is malicious.
func (b *Bundle) Verify(id Identity, digest manifest.Digest, roots RootSource) error {
	if b.parsed.GetMessageSignature() == nil && !b.anyContent {
		return errors.New("the bundle holds an attestation, not a signature over the file")
	}
	if id.Keyless() {
		return b.verifyKeyless(id, digest, roots)
	}
	return b.verify(id, digest)
}

func (b *Bundle) verifyKeyless(id Identity, digest manifest.Digest, roots RootSource) (err error) {
	if !slices.Contains(b.claims, id) {
		return ErrWrongSigner
	}
	verifier, err := roots.verifier()
	if err != nil {
		return err
	}
	defer refuseOnPanic(&err)
	// The claims were derived from the one certificate that the library now verifies.
	policy := verify.NewPolicy(verify.WithArtifactDigest("sha256", digest[:]), verify.WithoutIdentitiesUnsafe())
	if _, err := verifier.Verify(&b.parsed, policy); err != nil {
		return fmt.Errorf("the signature does not match these bytes, "+
			"or the Sigstore trusted root does not vouch for it: %.300s", libraryNoise.Replace(err.Error()))
	}
	return nil
}

// Statement checks that the key id signed an in-toto statement with this digest among its subjects,
// and returns the signed bytes. The caller must still check the statement's type.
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

// ErrNoRoot means that a keyless signature could not be checked, because there is no trusted root.
var ErrNoRoot = errors.New("no Sigstore trusted root")

// A Root is a Sigstore trusted root: the certificate authorities, timestamp authorities and logs
// that vouch for keyless signatures.
type Root struct{ verifier *verify.Verifier }

// A RootSource returns the trusted root. It is called only for a keyless signature. A nil source has no root.
type RootSource func() (*Root, error)

// ParseRoot reads a trusted_root.json. The root decides what a signature needs: an SCT if the root has certificate
// logs, a log entry if it has transparency logs, and always a signed time.
func ParseRoot(data []byte) (*Root, error) {
	material, err := root.NewTrustedRootFromJSON(strictjson.Text(data))
	if err != nil {
		return nil, fmt.Errorf("not a Sigstore trusted root: %.200s", err.Error())
	}
	logged := len(material.RekorLogs()) > 0
	if len(material.FulcioCertificateAuthorities()) == 0 || !logged && len(material.TimestampingAuthorities()) == 0 {
		return nil, errors.New("a Sigstore trusted root needs a certificate authority, " +
			"and a timestamp authority or a log to say when a certificate was used")
	}
	// Rekor v1 signs the time of an entry. Rekor v2 does not, so it needs a timestamp authority as well.
	required := []verify.VerifierOption{verify.WithObserverTimestamps(1)}
	if logged {
		required = append(required, verify.WithTransparencyLog(1))
	}
	if len(material.CTLogs()) > 0 {
		required = append(required, verify.WithSignedCertificateTimestamps(1))
	}
	verifier, err := verify.NewVerifier(material, required...)
	if err != nil {
		return nil, err
	}
	return &Root{verifier}, nil
}

func (s RootSource) verifier() (*verify.Verifier, error) {
	if s == nil {
		return nil, ErrNoRoot
	}
	r, err := s()
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrNoRoot, err)
	case r == nil || r.verifier == nil:
		return nil, ErrNoRoot
	}
	return r.verifier, nil
}
