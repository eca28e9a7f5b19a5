package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// An Identity says who must have made a signature: a key, an issuer and a subject, or an issuer, a
// repository and a workflow. Identities are compared with ==, and the zero value verifies nothing.
type Identity struct {
	// PublicKey is a P-256 key in PKIX DER form, in base64.
	PublicKey string `json:"publicKey,omitempty"`
	// Issuer is the URL of the OIDC issuer that vouches for a keyless signer.
	Issuer string `json:"issuer,omitempty"`
	// Subject is the certificate's, exactly: an e-mail address, or a workflow's URL and ref.
	Subject string `json:"subject,omitempty"`
	// Repository is the URL of the repository whose CI signs. A Subject has one only if it lies in
	// another repository, as a reusable workflow does.
	Repository string `json:"repository,omitempty"`
	// Workflow stands for that workflow's runs on every tag of the repository. It is a path in the
	// repository, or the URL of a workflow in another, without a ref.
	Workflow string `json:"workflow,omitempty"`
}

// ParsePublicKey reads a PEM public key, such as cosign.pub.
func ParsePublicKey(data []byte) (Identity, error) {
	data = strictjson.Text(data)
	block, _ := pem.Decode(data)
	switch {
	case block == nil:
		return Identity{}, notPEM("public", data)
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
	if id.Keyless() {
		return id.checkKeyless()
	}
	_, err := id.verifier()
	return err
}

// Fingerprint returns the SHA-256 of a key's DER form, which is also a bundle's key hint. For a
// keyless identity it is that of a text that no DER begins with.
func (id Identity) Fingerprint() manifest.Digest {
	if id.Keyless() {
		return manifest.Sum([]byte(strings.Join([]string{"assay keyless identity v1", id.Issuer, id.Subject, id.Repository, id.Workflow}, "\n")))
	}
	return manifest.Sum(id.der())
}

// PEM returns the key as cosign reads it.
func (id Identity) PEM() []byte { return cryptoutils.PEMEncode(cryptoutils.PublicKeyPEMType, id.der()) }

func (id Identity) String() string {
	switch {
	case !id.Keyless():
		return "key " + id.Fingerprint().String()
	case id.Workflow != "":
		return fmt.Sprintf("workflow %s on tags of %s (issuer %s)", id.Workflow, id.Repository, id.Issuer)
	case id.Repository != "":
		return fmt.Sprintf("subject %s run by %s (issuer %s)", id.Subject, id.Repository, id.Issuer)
	}
	return fmt.Sprintf("subject %s (issuer %s)", id.Subject, id.Issuer)
}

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
