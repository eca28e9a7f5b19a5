package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"strings"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// An Identity says who must have made a signature. Identities are compared with ==,
// and the zero value verifies nothing.
type Identity struct {
	// PublicKey is a P-256 key in PKIX DER form, in base64.
	PublicKey string `json:"publicKey"`
}

// ParsePublicKey reads a PEM public key, such as cosign.pub.
func ParsePublicKey(data []byte) (Identity, error) {
	block, _ := pem.Decode(strictjson.Text(data))
	switch {
	case block == nil:
		return Identity{}, errors.New("not a PEM public key")
	case strings.Contains(block.Type, "PRIVATE"):
		return Identity{}, errors.New("this is a private key, which its owner should keep; give the public one (.pub)")
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return Identity{}, errors.New("not a PEM public key")
	}
	return identityOf(public)
}

func identityOf(public crypto.PublicKey) (Identity, error) {
	if key, ok := public.(*ecdsa.PublicKey); !ok || key.Curve != elliptic.P256() {
		return Identity{}, errNotP256
	}
	der, err := x509.MarshalPKIXPublicKey(public)
	return Identity{PublicKey: base64.StdEncoding.EncodeToString(der)}, err
}

// Check reports whether an identity that came from outside is well formed, in its one spelling.
func (id Identity) Check() error {
	_, err := id.verifier()
	return err
}

// Fingerprint returns the SHA-256 of the key's DER form, which is also a bundle's key hint.
func (id Identity) Fingerprint() manifest.Digest { return manifest.Sum(id.der()) }

// PEM returns the key as cosign reads it.
func (id Identity) PEM() []byte { return cryptoutils.PEMEncode(cryptoutils.PublicKeyPEMType, id.der()) }

func (id Identity) String() string { return "key " + id.Fingerprint().String() }

func (id Identity) der() []byte {
	der, _ := base64.StdEncoding.DecodeString(id.PublicKey)
	return der
}

func (id Identity) verifier() (signature.Verifier, error) {
	public, err := x509.ParsePKIXPublicKey(id.der())
	if err != nil {
		return nil, errNotP256
	}
	if again, err := identityOf(public); err != nil || again != id {
		return nil, errNotP256
	}
	return signature.LoadVerifier(public, crypto.SHA256)
}
