// Package issuer verifies the tokens of one OpenID Connect issuer, for one audience.
//
// [Issuer.Verify] checks a token, and [ReadPerson] reads its claims. The package caches the issuer's keys itself. The
// cache in go-oidc trusts a retired key until it sees an unknown one, contacts the issuer for every bad token, and
// reports an outage as a bad signature.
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
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/time/rate"

	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	// keyLife limits how long a key is accepted after the issuer has retired it.
	keyLife       = 5 * time.Minute
	maxTokenBytes = 64 << 10
	// Anyone can cause a fetch by sending a token that no key verifies, so fetches are rate-limited.
	fetchBurst     = 20
	fetchPerSecond = 1
)

var algorithms = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256,
	oidc.ES384, oidc.ES512, oidc.EdDSA}

// ErrUnavailable means that a token could not be checked, because the issuer's keys could not be fetched.
var ErrUnavailable = errors.New("the issuer's keys cannot be fetched")

// An Issuer verifies tokens. It makes no request until it gets the first token.
type Issuer struct {
	url, audience string
	now           func() time.Time
	limiter       *rate.Limiter

	// lastGood is the last fetch that succeeded.
	lastGood atomic.Pointer[fetched]
	// fetchLock guards last. One request holds it and fetches the keys for all that are waiting.
	fetchLock chan struct{}
	last      *fetched

	endpoints atomic.Pointer[endpoints]
}

type fetched struct {
	began time.Time
	keys  oidc.StaticKeySet
	err   error
}

// New takes a URL that has passed [CheckURL].
func New(url, audience string, now func() time.Time) *Issuer {
	return &Issuer{url: url, audience: audience, now: now, limiter: rate.NewLimiter(fetchPerSecond, fetchBurst),
		fetchLock: make(chan struct{}, 1)}
}

// Verify checks a token's signature, issuer, audience and times.
func (i *Issuer) Verify(ctx context.Context, raw string) (*oidc.IDToken, error) {
	if len(raw) > maxTokenBytes {
		return nil, fmt.Errorf("it is longer than the limit of %d bytes", maxTokenBytes)
	}
	a := &keySet{issuer: i}
	token, err := oidc.NewVerifier(i.url, a,
		&oidc.Config{ClientID: i.audience, SupportedSigningAlgs: algorithms, Now: i.now}).Verify(ctx, raw)
	if a.outage != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, a.outage)
	}
	return token, err
}

// A keySet verifies the signature of one token. It keeps a failed fetch's error, which go-oidc would turn into plain
// text.
type keySet struct {
	issuer *Issuer
	outage error
}

func (a *keySet) VerifySignature(ctx context.Context, raw string) ([]byte, error) {
	arrived := a.issuer.now()
	if known := a.issuer.lastGood.Load(); known != nil && arrived.Sub(known.began) < keyLife {
		if payload, err := known.keys.VerifySignature(ctx, raw); err == nil {
			return payload, nil
		}
	}
	fresh := a.issuer.fetchAfter(ctx, arrived)
	a.outage = fresh.err
	if a.outage != nil {
		return nil, a.outage
	}
	return fresh.keys.VerifySignature(ctx, raw)
}

// fetchAfter returns the outcome of a fetch that began after t.
func (i *Issuer) fetchAfter(ctx context.Context, t time.Time) *fetched {
	select {
	case i.fetchLock <- struct{}{}:
		defer func() { <-i.fetchLock }()
	case <-ctx.Done():
		return &fetched{err: ctx.Err()}
	}
	if i.last != nil && i.last.began.After(t) {
		return i.last
	}
	// Other requests wait for this result, so it must not fail just because this caller disconnects.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
	defer cancel()
	if err := i.limiter.Wait(ctx); err != nil {
		return &fetched{err: err}
	}
	i.last = &fetched{began: i.now()}
	i.last.keys.PublicKeys, i.last.err = fetchKeys(ctx, i.url)
	if i.last.err == nil {
		i.lastGood.Store(i.last)
	}
	return i.last
}

const (
	fetchTimeout     = 10 * time.Second
	maxDocumentBytes = 1 << 20
)

// CheckURL accepts an issuer's URL only if nobody on the network could impersonate the issuer.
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
	Issuer    string   `json:"issuer"`
	Keys      string   `json:"jwks_uri"`
	Authorize string   `json:"authorization_endpoint"`
	Token     string   `json:"token_endpoint"`
	Scopes    []string `json:"scopes_supported"`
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
		// RFC 7517 tells a reader to ignore keys that it does not understand.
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
