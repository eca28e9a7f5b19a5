// Package issuer verifies the tokens of one OpenID Connect issuer, for one audience.
//
// The keys are kept here and not by go-oidc, which trusts a retired key until it meets an unknown
// one, asks the issuer again for every bad token, and reports an outage as a bad signature.
package issuer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/time/rate"
)

const (
	// keyLife bounds how long a key passes after the issuer has retired it.
	keyLife       = 5 * time.Minute
	maxTokenBytes = 64 << 10
	// Anyone can send a token that no key verifies, so the fetches that those cause are paced.
	fetchBurst     = 20
	fetchPerSecond = 1
)

var algorithms = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA}

// ErrUnavailable means that a token could not be judged, for want of the issuer's keys.
var ErrUnavailable = errors.New("the issuer's keys cannot be fetched")

// An Issuer verifies tokens. It contacts nobody before the first one.
type Issuer struct {
	url, audience string
	now           func() time.Time
	pace          *rate.Limiter

	// good is the last fetch that succeeded.
	good atomic.Pointer[fetched]
	// turn is held by the one request that fetches for all that wait, and guards last.
	turn chan struct{}
	last *fetched

	endpoints atomic.Pointer[endpoints]
}

type fetched struct {
	began time.Time
	keys  oidc.StaticKeySet
	err   error
}

// New takes a URL that has passed [CheckURL].
func New(url, audience string, now func() time.Time) *Issuer {
	return &Issuer{url: url, audience: audience, now: now, pace: rate.NewLimiter(fetchPerSecond, fetchBurst), turn: make(chan struct{}, 1)}
}

// Verify checks a token's signature, issuer, audience and times.
func (i *Issuer) Verify(ctx context.Context, raw string) (*oidc.IDToken, error) {
	if len(raw) > maxTokenBytes {
		return nil, fmt.Errorf("it is longer than the limit of %d bytes", maxTokenBytes)
	}
	a := &check{issuer: i}
	token, err := oidc.NewVerifier(i.url, a, &oidc.Config{ClientID: i.audience, SupportedSigningAlgs: algorithms, Now: i.now}).Verify(ctx, raw)
	if a.outage != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, a.outage)
	}
	return token, err
}

// A check is the key set for one token. It keeps the error that go-oidc would flatten.
type check struct {
	issuer *Issuer
	outage error
}

func (a *check) VerifySignature(ctx context.Context, raw string) ([]byte, error) {
	arrived := a.issuer.now()
	if known := a.issuer.good.Load(); known != nil && arrived.Sub(known.began) < keyLife {
		if payload, err := known.keys.VerifySignature(ctx, raw); err == nil {
			return payload, nil
		}
	}
	fresh := a.issuer.fetchAfter(ctx, arrived)
	if a.outage = fresh.err; a.outage != nil {
		return nil, a.outage
	}
	return fresh.keys.VerifySignature(ctx, raw)
}

// fetchAfter returns the outcome of a fetch that began after t.
func (i *Issuer) fetchAfter(ctx context.Context, t time.Time) *fetched {
	select {
	case i.turn <- struct{}{}:
		defer func() { <-i.turn }()
	case <-ctx.Done():
		return &fetched{err: ctx.Err()}
	}
	if i.last != nil && i.last.began.After(t) {
		return i.last
	}
	// Others wait for this outcome, so one caller's hanging up must not decide it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
	defer cancel()
	if err := i.pace.Wait(ctx); err != nil {
		return &fetched{err: err}
	}
	i.last = &fetched{began: i.now()}
	if i.last.keys.PublicKeys, i.last.err = fetchKeys(ctx, i.url); i.last.err == nil {
		i.good.Store(i.last)
	}
	return i.last
}
