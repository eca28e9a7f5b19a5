package issuer

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	fetchTimeout     = 10 * time.Second
	maxDocumentBytes = 1 << 20
)

// CheckURL accepts an issuer's URL if nobody on the network could answer in its place.
func CheckURL(issuer string) error {
	u, err := url.Parse(issuer)
	switch {
	case err != nil || u.Hostname() == "" || u.User != nil || strings.ContainsAny(issuer, "?#"):
		return errors.New("want a URL without a user, query or fragment, such as https://login.acme.example")
	case !outbound.IsConfidential(u):
		return errors.New("want https, unless the issuer is on the loopback interface")
	}
	return nil
}

type document struct {
	Issuer    string `json:"issuer"`
	Keys      string `json:"jwks_uri"`
	Authorize string `json:"authorization_endpoint"`
	Token     string `json:"token_endpoint"`
}

func discover(ctx context.Context, issuer string) (d document, err error) {
	if err := fetchJSON(ctx, strings.TrimSuffix(issuer, "/")+"/.well-known/openid-configuration", &d); err != nil {
		return d, err
	}
	if d.Issuer != issuer {
		return d, fmt.Errorf("the issuer calls itself %.200q, and oidc-issuer must be exactly that", d.Issuer)
	}
	return d, nil
}

func (d document) checkEndpoint(member, address string) error {
	u, err := url.Parse(address)
	if err != nil || !outbound.IsConfidential(u) || u.Scheme == "http" && !strings.HasPrefix(d.Issuer, "http:") {
		return fmt.Errorf("the issuer's %s, %.200q, is not https", member, address)
	}
	return nil
}

func fetchKeys(ctx context.Context, issuer string) (keys []crypto.PublicKey, err error) {
	discovery, err := discover(ctx, issuer)
	if err != nil {
		return nil, err
	}
	if err := discovery.checkEndpoint("jwks_uri", discovery.Keys); err != nil {
		return nil, err
	}
	var set struct {
		Keys []jsontext.Value `json:"keys"`
	}
	if err := fetchJSON(ctx, discovery.Keys, &set); err != nil {
		return nil, err
	}
	for _, raw := range set.Keys {
		// RFC 7517 has a reader pass over the keys that it does not understand.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key.Key)
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%.200s has no public key for signatures", discovery.Keys)
	}
	return keys, nil
}

func fetchJSON[T any](ctx context.Context, address string, into *T) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Cache-Control", "no-cache")
	resp, err := outbound.Client(0).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%.200s answers with status %d", address, resp.StatusCode)
	}
	if err := json.UnmarshalRead(io.LimitReader(resp.Body, maxDocumentBytes), into); err != nil {
		return fmt.Errorf("%.200s is not the expected JSON, in at most %d bytes: %w", address, maxDocumentBytes, err)
	}
	return nil
}
