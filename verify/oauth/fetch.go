package oauth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	// callTimeout is below the wait for a lock, so that a process outlasts another's renewal.
	callTimeout    = 20 * time.Second
	maxAnswerBytes = 1 << 20
)

// A fetcher makes the calls whose URLs a server has chosen, each under the address rules.
type fetcher struct {
	server *url.URL
	rules  outbound.Rules
}

func (s *Store) fetcher(server *url.URL, peer netip.Addr) (f *fetcher, err error) {
	var allowed []Allowance
	if s.Allowed != nil {
		allowed, err = s.Allowed()
	}
	return &fetcher{server, newRules(server, peer, allowed)}, err
}

// An answer is a reply that has been read.
type answer struct {
	status int
	body   []byte
	// from is the URL that gave it, after any redirect.
	from string
}

// ErrUnreachable is wrapped by a failure that says nothing of the login, and may pass.
var ErrUnreachable = errors.New("no answer")

// call is a GET without a body, and otherwise a POST. That holds secrets, and follows no redirect.
func (f *fetcher) call(ctx context.Context, to string, header http.Header, body string) (answer, error) {
	if _, err := f.rules.CheckURL(to); err != nil {
		return answer{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, to, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.Header = header
	req.Header.Set("Accept", "application/json")
	a := answer{from: to}
	client := outbound.ClientWith(f.rules)
	if body == "" {
		client.CheckRedirect = outbound.CheckRedirect
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		a.status = resp.StatusCode
		if resp.Request.Response != nil {
			a.from = resp.Request.URL.String()
		}
		a.body, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes+1))
	}
	if refusal, ok := errors.AsType[*outbound.Refusal](err); ok {
		return a, withTrustHint(refusal)
	}
	switch {
	case err != nil:
		return a, fmt.Errorf("%w from %.200q: %w", ErrUnreachable, req.URL.Host, withTrustHint(withoutURL(err)))
	case a.status >= http.StatusInternalServerError || a.status == http.StatusTooManyRequests:
		return a, fmt.Errorf("%w from %.200q but HTTP %d", ErrUnreachable, req.URL.Host, a.status)
	case len(a.body) > maxAnswerBytes:
		return a, fmt.Errorf("the answer from %.200q is larger than the limit of %d bytes", req.URL.Host, maxAnswerBytes)
	}
	return a, nil
}

// withoutURL drops the URL that net/http puts in an error, since a server's may hold a secret.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}
