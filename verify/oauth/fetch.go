package oauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"
)

const (
	// callTimeout is below the wait for a lock, so that a process outlasts another's renewal.
	callTimeout    = 20 * time.Second
	maxAnswerBytes = 1 << 20
	maxRedirects   = 5
)

// A fetcher makes the calls that a server has steered, each under the address rules.
type fetcher struct {
	rules
	proxy  func(*http.Request) (*url.URL, error)
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

func (s *Store) fetcher(server *url.URL, at netip.Addr) (f *fetcher, err error) {
	var allowed []Allowance
	if s.Allowed != nil {
		allowed, err = s.Allowed()
	}
	return &fetcher{newRules(server, at, allowed), http.ProxyFromEnvironment, net.DefaultResolver.LookupNetIP}, err
}

// RoundTrip sees each redirect too. No connection is kept, so each is checked as it is dialled.
func (f *fetcher) RoundTrip(req *http.Request) (*http.Response, error) {
	if _, err := f.checkURL(req.URL.String()); err != nil {
		return nil, err
	}
	proxy, err := f.proxy(req)
	if err != nil {
		return nil, err
	}
	t := &http.Transport{DisableKeepAlives: true}
	if proxy == nil {
		t.DialContext = (&net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
			to, _ := netip.ParseAddrPort(address)
			if req.URL.Scheme != "https" && !to.Addr().IsLoopback() {
				return refusal("localhost does not resolve to a loopback address")
			}
			return f.checkAddress(to.Addr())
		}}).DialContext
		return t.RoundTrip(req)
	}
	// What is dialled is the proxy, which the user chose. It is asked for the address that was
	// checked, since a name could resolve to another there.
	t.Proxy = http.ProxyURL(proxy)
	to, err := f.resolve(req.Context(), req.URL)
	if err != nil {
		return nil, err
	}
	if !to.IsValid() {
		return t.RoundTrip(req)
	}
	pinned := req.Clone(req.Context())
	pinned.Host, pinned.URL.Host = req.URL.Host, net.JoinHostPort(to.String(), cmp.Or(req.URL.Port(), "443"))
	// The name is set on the connection to the origin alone: a proxy that speaks TLS has its own.
	t.TLSClientConfig = &tls.Config{ServerName: req.URL.Hostname()}
	t.DialTLSContext = (&tls.Dialer{}).DialContext
	resp, err := t.RoundTrip(pinned)
	if err != nil {
		return nil, fmt.Errorf("through the proxy: %w; %s", err, proxyHint)
	}
	return resp, nil
}

const proxyHint = "if the proxy must resolve names, and keeps them from private addresses, run `assay trust set --login-allow proxy`"

// resolve checks a URL that another program will dial. It returns no address for a name that is left to that program.
func (f *fetcher) resolve(ctx context.Context, u *url.URL) (netip.Addr, error) {
	if a, err := netip.ParseAddr(u.Hostname()); err == nil {
		return a, f.checkAddress(a)
	}
	// Every request to the server goes to its name anyway.
	if strings.EqualFold(u.Host, f.server.Host) {
		return netip.Addr{}, nil
	}
	found, err := f.lookup(ctx, "ip", u.Hostname())
	if (err != nil || len(found) == 0) && !f.byProxy {
		return netip.Addr{}, refusal(fmt.Sprintf("%.200q does not resolve on this machine, so its address cannot be checked; %s", u.Hostname(), proxyHint))
	}
	for _, a := range found {
		if err := f.checkAddress(a); err != nil {
			return netip.Addr{}, err
		}
	}
	if f.byProxy {
		return netip.Addr{}, nil
	}
	return found[0].Unmap(), nil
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
	if _, err := f.checkURL(to); err != nil {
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
	resp, err := (&http.Client{Transport: f, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if body != "" || len(via) > maxRedirects {
			return http.ErrUseLastResponse
		}
		a.from = next.URL.String()
		return nil
	}}).Do(req)
	if err == nil {
		defer resp.Body.Close()
		a.status = resp.StatusCode
		a.body, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes+1))
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		return a, refused
	}
	switch {
	case err != nil:
		return a, fmt.Errorf("%w from %.200q: %w", ErrUnreachable, req.URL.Host, withoutURL(err))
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
