package signing

import (
	"errors"
	"fmt"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/assay-mcp/assay/signing/strictjson"
)

// ErrNoRoot means that a keyless signature could not be checked, for want of a trusted root.
var ErrNoRoot = errors.New("no Sigstore trusted root")

// A Root is a Sigstore trusted root: the certificate authorities, timestamp authorities and logs
// that vouch for keyless signatures.
type Root struct{ verifier *verify.Verifier }

// A RootSource returns the trusted root. It is asked only for a keyless signature, and nil has none.
type RootSource func() (*Root, error)

// ParseRoot reads a trusted_root.json. What the root has decides what a signature must have: an SCT
// if it has certificate logs, an entry if it has transparency logs, and always a signed time.
func ParseRoot(data []byte) (*Root, error) {
	material, err := root.NewTrustedRootFromJSON(strictjson.Text(data))
	if err != nil {
		return nil, fmt.Errorf("not a Sigstore trusted root: %.200s", err.Error())
	}
	logged := len(material.RekorLogs()) > 0
	if len(material.FulcioCertificateAuthorities()) == 0 || !logged && len(material.TimestampingAuthorities()) == 0 {
		return nil, errors.New("a Sigstore trusted root needs a certificate authority, and a timestamp authority or a log to say when a certificate was used")
	}
	// Rekor v1 signs the time of an entry. Rekor v2 does not, so there this takes a timestamp authority.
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
