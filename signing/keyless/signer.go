// Package keyless signs with a short-lived certificate from Fulcio, so that no key has to be stored.
//
// [Choose] picks the services from a signing configuration, [Services.Certify] exchanges an OIDC token for a
// certificate, and the [Signer] makes bundles. The last two steps write permanent entries to public logs. The package
// is not supported API.
package keyless

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/sign"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

// Services are the parts of one Sigstore instance that a signature will use.
type Services struct {
	network Network
	root    *signing.Root
	fulcio  root.Service
	// login has no URL if the instance offers none.
	login            root.Service
	timestamps, logs []root.Service
}

// Choose reads a signing configuration, and contacts nothing. Signatures are checked against the root.
func Choose(config []byte, trusted *signing.Root, network Network, now time.Time) (*Services, error) {
	c, err := root.NewSigningConfigFromJSON(strictjson.Text(config))
	if err != nil {
		return nil, fmt.Errorf("not a Sigstore signing configuration: %.200s", err.Error())
	}
	s := &Services{network: network, root: trusted}
	if s.fulcio, err = root.SelectService(c.FulcioCertificateAuthorityURLs(), sign.FulcioAPIVersions, now); err != nil {
		return nil, errors.New("the signing configuration has no certificate authority that is in service")
	}
	s.login, _ = root.SelectService(c.OIDCProviderURLs(), []uint32{1}, now)
	if all := c.TimestampAuthorityURLs(); len(all) > 0 {
		versions := sign.TimestampAuthorityAPIVersions
		if s.timestamps, err = root.SelectServices(all, c.TimestampAuthorityURLsConfig(), versions, now); err != nil {
			return nil, fmt.Errorf("the signing configuration's timestamp authorities: %w", err)
		}
	}
	if all := c.RekorLogURLs(); len(all) > 0 {
		if s.logs, err = root.SelectServices(all, c.RekorLogURLsConfig(), sign.RekorAPIVersions, now); err != nil {
			return nil, fmt.Errorf("the signing configuration's logs: %w", err)
		}
	}
	signsTime := func(log root.Service) bool { return log.MajorAPIVersion == 1 }
	if len(s.timestamps) == 0 && !slices.ContainsFunc(s.logs, signsTime) {
		return nil, errors.New("the signing configuration needs a timestamp authority, " +
			"to show that the certificate was valid when it signed")
	}
	return s, network.checkConfidential(s.fulcio.URL)
}

// Records returns the addresses of the services that keep a record of a signature. Fulcio is
// first: it puts each certificate in a log of its own.
func (s *Services) Records() []string {
	urls := []string{s.fulcio.URL}
	for _, log := range s.logs {
		urls = append(urls, log.URL)
	}
	return urls
}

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
	certificate issuedCert
	identities  []signing.Identity
}

// issuedCert is a certificate that Fulcio has already issued, as a provider for the library.
type issuedCert []byte

func (c issuedCert) GetCertificate(context.Context, sign.Keypair, *sign.CertificateProviderOptions) ([]byte, error) {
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
		options := sign.RekorOptions{BaseURL: log.URL, Version: log.MajorAPIVersion}
		o.TransparencyLogs = append(o.TransparencyLogs, sign.NewRekor(&options))
	}
	signed, err := sign.Bundle(&sign.PlainData{Data: data}, s.key, o)
	if err != nil {
		return nil, serviceError("no timestamp or log entry", err)
	}
	encoded, err := signing.EncodeBundle(signed)
	if err != nil {
		return nil, err
	}
	bundle, err := signing.ParseBundle(encoded)
	if err == nil {
		roots := func() (*signing.Root, error) { return s.services.root, nil }
		err = bundle.Verify(s.Identity(), manifest.Sum(data), roots)
	}
	if err != nil {
		return nil, fmt.Errorf("the signing configuration and the trusted root are not of one instance: %w", err)
	}
	return encoded, nil
}

func serviceError(what string, err error) error {
	kind := ErrRefused
	if errors.As(err, new(*url.Error)) || errors.Is(err, context.DeadlineExceeded) {
		kind = ErrUnreachable
	}
	return fmt.Errorf("%w: %s: %.500s", kind, what, err.Error())
}
