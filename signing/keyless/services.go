// Package keyless signs with a certificate from Fulcio, in place of a key that must be kept.
//
// [Choose] picks the services from a signing configuration, [Services.Certify] trades an OIDC token
// for a certificate, and the [Signer] makes bundles. The last two write to logs, for good.
package keyless

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/sign"

	"github.com/assay-mcp/assay/signing"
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
		if s.timestamps, err = root.SelectServices(all, c.TimestampAuthorityURLsConfig(), sign.TimestampAuthorityAPIVersions, now); err != nil {
			return nil, fmt.Errorf("the signing configuration's timestamp authorities: %w", err)
		}
	}
	if all := c.RekorLogURLs(); len(all) > 0 {
		if s.logs, err = root.SelectServices(all, c.RekorLogURLsConfig(), sign.RekorAPIVersions, now); err != nil {
			return nil, fmt.Errorf("the signing configuration's logs: %w", err)
		}
	}
	if len(s.timestamps) == 0 && !slices.ContainsFunc(s.logs, func(log root.Service) bool { return log.MajorAPIVersion == 1 }) {
		return nil, errors.New("the signing configuration needs a timestamp authority, to show that the certificate was valid when it signed")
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
