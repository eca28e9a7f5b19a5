// Package signing makes and checks Sigstore signatures.
//
// A [Key] signs. A [Bundle] is checked against an [Identity] that the caller already trusts: a key or a [Root] is
// never taken from the thing being checked. Keys are P-256, in cosign's formats. A valid signature shows who signed
// some bytes, and not that they are safe. The package is not supported API.
package signing

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	stdjson "encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	"github.com/sigstore/sigstore-go/pkg/sign"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// ErrWrongPassword means that a private key could not be decrypted.
var ErrWrongPassword = errors.New("wrong password for this key")

var errNotP256 = errors.New("not an ECDSA P-256 key")

// A Key is a private signing key.
type Key struct {
	identity Identity
	public   crypto.PublicKey
	sign     func(ctx context.Context, data []byte) ([]byte, error)
	// private is nil for a key in a KMS.
	private *ecdsa.PrivateKey
}

// GenerateKey makes a new key.
func GenerateKey() (*Key, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return newKey(private)
}

func newKey(private *ecdsa.PrivateKey) (*Key, error) {
	identity, err := identityOf(private.Public())
	if err != nil {
		return nil, err
	}
	sign := func(_ context.Context, data []byte) ([]byte, error) {
		sum := sha256.Sum256(data)
		return ecdsa.SignASN1(rand.Reader, private, sum[:])
	}
	return &Key{identity: identity, public: private.Public(), sign: sign, private: private}, nil
}

// ParseKey reads a PEM private key: one that cosign or [Key.Encrypt] wrote, or an unencrypted one.
func ParseKey(data, password []byte) (*Key, error) {
	data = strictjson.Text(data)
	block, _ := pem.Decode(data)
	switch {
	case block == nil:
		return nil, notPEM("private", data)
	case strings.Contains(block.Type, "PUBLIC"):
		return nil, errors.New("this is a public key; signing needs the private one")
	}
	parsed, err := cryptoutils.UnmarshalPEMToPrivateKey(data, staticPassword(password))
	// Only the library's message distinguishes a wrong password from a damaged file.
	if err != nil && strings.Contains(err.Error(), "decryption failed") {
		return nil, ErrWrongPassword
	}
	if err != nil {
		return nil, fmt.Errorf("not a usable private key: %w", err)
	}
	private, ok := parsed.(*ecdsa.PrivateKey)
	if !ok {
		return nil, errNotP256
	}
	return newKey(private)
}

func notPEM(kind string, text []byte) error {
	if !bytes.Contains(bytes.ReplaceAll(text, []byte{0}, nil), []byte("-----BEGIN")) {
		return fmt.Errorf("not a PEM %s key", kind)
	}
	damaged := errors.New("its lines are indented, joined or cut off; copy the file again")
	return fmt.Errorf("not a PEM %s key: %w", kind, cmp.Or(strictjson.CheckText(text), damaged))
}

// Encrypt returns the key in cosign's encrypted PEM format. The password may be empty.
func (k *Key) Encrypt(password []byte) ([]byte, error) {
	if k.private == nil {
		return nil, errInKMS
	}
	der, err := cryptoutils.MarshalPrivateKeyToEncryptedDER(k.private, staticPassword(password))
	if err != nil {
		return nil, err
	}
	return cryptoutils.PEMEncode(cryptoutils.EncryptedSigstorePrivateKeyPEMType, der), nil
}

// PKCS8 returns the key as unencrypted PEM, for a service that starts unattended.
func (k *Key) PKCS8() ([]byte, error) {
	if k.private == nil {
		return nil, errInKMS
	}
	return cryptoutils.MarshalPrivateKeyToPEM(k.private)
}

// Identity returns the identity of the public key.
func (k *Key) Identity() Identity { return k.identity }

// staticPassword never returns a nil password, which the library would read as "no password was given".
func staticPassword(password []byte) cryptoutils.PassFunc {
	return cryptoutils.StaticPasswordFunc(append([]byte{}, password...))
}

const inTotoPayloadType = "application/vnd.in-toto+json"

// Sign returns a Sigstore bundle over data's SHA-256, as "cosign sign-blob" makes one.
func (k *Key) Sign(data []byte) ([]byte, error) {
	return k.bundle(&sign.PlainData{Data: data})
}

// Attest returns a Sigstore bundle that holds an in-toto statement.
func (k *Key) Attest(statement []byte) ([]byte, error) {
	return k.bundle(&sign.DSSEData{Data: statement, PayloadType: inTotoPayloadType})
}

func (k *Key) bundle(content sign.Content) ([]byte, error) {
	b, err := sign.Bundle(content, keypair{k}, sign.BundleOptions{})
	if err != nil {
		return nil, err
	}
	return EncodeBundle(b)
}

// EncodeBundle returns a bundle as JSON without white space.
func EncodeBundle(b *protobundle.Bundle) ([]byte, error) {
	spaced, err := protojson.Marshal(b)
	if err != nil {
		return nil, err
	}
	// protojson varies its white space on purpose.
	var out bytes.Buffer
	err = stdjson.Compact(&out, spaced)
	return out.Bytes(), err
}

// keypair adapts a stored key to sigstore-go.
type keypair struct{ key *Key }

func (keypair) GetHashAlgorithm() protocommon.HashAlgorithm {
	return protocommon.HashAlgorithm_SHA2_256
}

func (keypair) GetSigningAlgorithm() protocommon.PublicKeyDetails {
	return protocommon.PublicKeyDetails_PKIX_ECDSA_P256_SHA_256
}

func (keypair) GetKeyAlgorithm() string { return "ECDSA" }

func (p keypair) GetHint() []byte {
	fingerprint := p.key.identity.Fingerprint()
	return base64.StdEncoding.AppendEncode(nil, fingerprint[:])
}

func (p keypair) GetPublicKey() crypto.PublicKey { return p.key.public }

func (p keypair) GetPublicKeyPem() (string, error) { return string(p.key.identity.PEM()), nil }

func (p keypair) SignData(ctx context.Context, data []byte) (signature, digest []byte, err error) {
	sum := sha256.Sum256(data)
	signature, err = p.key.sign(ctx, data)
	return signature, sum[:], err
}
