// Package signing makes and checks Sigstore signatures.
//
// A [Key] signs; a [Bundle] is checked against the [Identity] that the caller already trusts.
// Nothing here takes a key or a [Root] from the thing being checked. Keys are P-256, in cosign's formats.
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
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/sigstore/sigstore/pkg/cryptoutils"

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
	// The library tells a failed decryption from a damaged file only in its message.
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

func notPEM(half string, text []byte) error {
	if !bytes.Contains(bytes.ReplaceAll(text, []byte{0}, nil), []byte("-----BEGIN")) {
		return fmt.Errorf("not a PEM %s key", half)
	}
	return fmt.Errorf("not a PEM %s key: %w", half, cmp.Or(strictjson.CheckText(text), errors.New("its lines are indented, joined or cut off; copy the file again")))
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

// Identity returns the public half.
func (k *Key) Identity() Identity { return k.identity }

// staticPassword never returns nil, which the library takes for "no password was offered".
func staticPassword(password []byte) cryptoutils.PassFunc {
	return cryptoutils.StaticPasswordFunc(append([]byte{}, password...))
}
