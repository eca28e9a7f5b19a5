package policy

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	statePrefix = "assay1."
	minKeyBytes = 32
)

// NewConfirmer takes a secret of at least 32 bytes.
func NewConfirmer(key []byte, spent SpentStore) (*Confirmer, error) {
	if len(key) < minKeyBytes {
		return nil, fmt.Errorf("the key for confirmations has %d bytes, and needs at least %d", len(key), minKeyBytes)
	}
	key, err := hkdf.Key(sha256.New, key, nil, "assay confirmation state 1", minKeyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return &Confirmer{aead, spent}, nil
}

// A state travels through the client, sealed with AES-GCM.
type state struct {
	ID        string          `json:"id"`
	Expires   time.Time       `json:"expires"`
	Principal manifest.Digest `json:"principal"`
	Call      manifest.Digest `json:"call"`
	// Accepted marks the later rounds of a call that a person has confirmed.
	Accepted bool `json:"accepted,omitzero"`
	// Server and Responses are the server's own requestState and inputResponses.
	Server    []byte `json:"server,omitzero"`
	Responses []byte `json:"responses,omitzero"`
}

// seal returns a JSON string.
func (f *Confirmer) seal(s state, c Call, now time.Time) (token jsontext.Value, err error) {
	s.ID, s.Expires, s.Principal = rand.Text(), now.Add(AnswerTime), manifest.Sum([]byte(c.Principal.ID))
	if s.Call, err = c.digest(); err != nil {
		return nil, err
	}
	plain, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return mcp.Quote(statePrefix + base64.RawURLEncoding.EncodeToString(f.aead.Seal(nil, nil, plain, nil))), nil
}

func (f *Confirmer) open(token string) (s state, ok bool) {
	text, ok := strings.CutPrefix(token, statePrefix)
	if !ok {
		return s, false
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil {
		return s, false
	}
	plain, err := f.aead.Open(nil, nil, sealed, nil)
	ok = err == nil && json.Unmarshal(plain, &s) == nil
	return s, ok
}

// misfit says why the state is not good for this call now, or returns "".
func (s state) misfit(c Call, now time.Time) string {
	switch digest, err := c.digest(); {
	case s.Principal != manifest.Sum([]byte(c.Principal.ID)):
		return "the confirmation was issued to another principal"
	case err != nil || s.Call != digest:
		return "the confirmation is for another call, definition or arguments"
	case !now.Before(s.Expires):
		return "the confirmation has expired"
	}
	return ""
}

// digest names a call. A client may put the members in another order for its retry, but numbers
// stay as spelled: RFC 8785 would give two large integers one form.
func (c Call) digest() (manifest.Digest, error) {
	arguments := jsontext.Value(c.Arguments).Clone()
	if len(arguments) > 0 {
		if err := arguments.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false)); err != nil {
			return manifest.Digest{}, err
		}
	}
	return manifest.Sum(fmt.Appendf(nil, "%q %q %q %s %s", c.Server, c.Kind, c.Name, c.Definition.Digest, []byte(arguments))), nil
}
