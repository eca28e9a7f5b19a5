package signing

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/assay-mcp/assay/signing/strictjson"
)

const maxEnvelopeSignatures = 8

// envelope is DSSE's JSON form.
type envelope struct {
	PayloadType string              `json:"payloadType"`
	Payload     []byte              `json:"payload"`
	Signatures  []envelopeSignature `json:"signatures"`
}

type envelopeSignature struct {
	KeyID string `json:"keyid"`
	Sig   []byte `json:"sig"`
}

// Seal returns a DSSE envelope. The signature covers the payload's type, so it cannot be mistaken for a statement
// about an artifact.
func (k *Key) Seal(payloadType string, payload []byte) ([]byte, error) {
	sig, _, err := keypair{k}.SignData(context.Background(), dsse.PAE(payloadType, payload))
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{payloadType, payload, []envelopeSignature{{k.identity.Fingerprint().String(), sig}}})
}

// Open returns the payload of a DSSE envelope of this type that id signed.
func (id Identity) Open(payloadType string, data []byte) ([]byte, error) {
	key, err := id.verifier()
	if err != nil {
		return nil, err
	}
	e, err := parseEnvelope(payloadType, data)
	if err != nil {
		return nil, err
	}
	for _, s := range e.Signatures {
		if s.KeyID != id.Fingerprint().String() {
			continue
		}
		if key.VerifySignature(bytes.NewReader(s.Sig), bytes.NewReader(dsse.PAE(payloadType, e.Payload))) != nil {
			return nil, errors.New("the signature does not match these bytes")
		}
		return e.Payload, nil
	}
	return nil, ErrWrongSigner
}

// UnverifiedPayload returns the payload of a DSSE envelope of this type, whoever has signed it.
func UnverifiedPayload(payloadType string, data []byte) ([]byte, error) {
	e, err := parseEnvelope(payloadType, data)
	return e.Payload, err
}

func parseEnvelope(payloadType string, data []byte) (e envelope, err error) {
	if err := strictjson.Decode(data, &e); err != nil {
		return envelope{}, fmt.Errorf("not a DSSE envelope: %w", err)
	}
	if e.PayloadType != payloadType || len(e.Signatures) > maxEnvelopeSignatures {
		return envelope{}, fmt.Errorf("not an envelope of type %s", payloadType)
	}
	return e, nil
}
