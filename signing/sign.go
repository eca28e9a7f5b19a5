package signing

import (
	"bytes"
	"context"
	"crypto"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"

	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	"github.com/sigstore/sigstore-go/pkg/sign"
	"google.golang.org/protobuf/encoding/protojson"
)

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
	spaced, err := protojson.Marshal(b)
	if err != nil {
		return nil, err
	}
	// protojson varies its white space on purpose.
	var out bytes.Buffer
	err = json.Compact(&out, spaced)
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
