package keyless

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/sigstore/sigstore-go/pkg/sign"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

// signTimeout bounds the timestamps and log entries of one signature. A log answers only once it
// has published a checkpoint, which can take many seconds.
const signTimeout = 2 * time.Minute

// The two ways in which a service fails.
var (
	ErrUnreachable = errors.New("cannot reach Sigstore")
	ErrRefused     = errors.New("refused by Sigstore")
)

// A Signer holds a key that is never stored, and a certificate for it that lasts some minutes.
type Signer struct {
	services    *Services
	key         sign.Keypair
	certificate issued
	identities  []signing.Identity
}

// issued is a certificate that is at hand, in the form in which the library asks for one.
type issued []byte

func (c issued) GetCertificate(context.Context, sign.Keypair, *sign.CertificateProviderOptions) ([]byte, error) {
	return c, nil
}

// Certify gets a certificate for the token's identity, which Fulcio may publish.
func (s *Services) Certify(ctx context.Context, token string) (*Signer, error) {
	if strings.Count(token, ".") != 2 {
		return nil, errors.New("the identity token is not a JWT")
	}
	key, err := sign.NewEphemeralKeypair(nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fulcio := sign.NewFulcio(&sign.FulcioOptions{
		BaseURL: strings.TrimRight(s.fulcio.URL, "/"), Transport: s.network.transport(ctx),
	})
	der, err := fulcio.GetCertificate(ctx, key, &sign.CertificateProviderOptions{IDToken: token})
	if err != nil {
		return nil, serviceError("no certificate", err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, serviceError("no certificate", err)
	}
	identities, err := signing.Identities(cert)
	if err != nil {
		return nil, err
	}
	return &Signer{s, key, der, identities}, nil
}

// Identity returns the signer's widest identity: on a tag in CI, its repository and workflow.
func (s *Signer) Identity() signing.Identity { return s.identities[len(s.identities)-1] }

// Sign returns a Sigstore bundle over data's SHA-256, which it has logged and verified.
func (s *Signer) Sign(ctx context.Context, data []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	o := sign.BundleOptions{Context: ctx, CertificateProvider: s.certificate}
	for _, authority := range s.services.timestamps {
		options := sign.TimestampAuthorityOptions{URL: authority.URL, Transport: s.services.network.transport(ctx)}
		o.TimestampAuthorities = append(o.TimestampAuthorities, sign.NewTimestampAuthority(&options))
	}
	for _, log := range s.services.logs {
		o.TransparencyLogs = append(o.TransparencyLogs, sign.NewRekor(&sign.RekorOptions{BaseURL: log.URL, Version: log.MajorAPIVersion}))
	}
	signed, err := sign.Bundle(&sign.PlainData{Data: data}, s.key, o)
	if err != nil {
		return nil, serviceError("no timestamp or log entry", err)
	}
	spaced, err := protojson.Marshal(signed)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if err := json.Compact(&out, spaced); err != nil {
		return nil, err
	}
	bundle, err := signing.ParseBundle(out.Bytes())
	if err == nil {
		err = bundle.Verify(s.Identity(), manifest.Sum(data), func() (*signing.Root, error) { return s.services.root, nil })
	}
	if err != nil {
		return nil, fmt.Errorf("the signing configuration and the trusted root are not of one instance: %w", err)
	}
	return out.Bytes(), nil
}

func serviceError(what string, err error) error {
	kind := ErrRefused
	if errors.As(err, new(*url.Error)) || errors.Is(err, context.DeadlineExceeded) {
		kind = ErrUnreachable
	}
	return fmt.Errorf("%w: %s: %.500s", kind, what, err.Error())
}
