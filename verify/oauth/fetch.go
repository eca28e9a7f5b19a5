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
	// callTimeout is shorter than the wait for a lock, so that a process can wait for another one's renewal.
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

// ErrUnreachable is wrapped by a temporary failure, which does not show whether the login is valid.
var ErrUnreachable = errors.New("no answer")

// call sends a GET if body is empty, and otherwise a POST. A POST holds secrets, so it follows no redirect.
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
		return a, fmt.Errorf("the answer from %.200q is larger than the limit of %d bytes",
			req.URL.Host, maxAnswerBytes)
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

// An Allowance lets a login reach a place that is refused by default. It is an address, a range such as 10.20.0.0/16,
// or "proxy" for any name that the HTTPS proxy resolves.
type Allowance string

const byProxy Allowance = "proxy"

// UnmarshalText accepts "proxy", an address or a range.
func (a *Allowance) UnmarshalText(text []byte) error {
	if ip, err := netip.ParseAddr(string(text)); err == nil {
		ip = outbound.Canonical(ip)
		*a = Allowance(netip.PrefixFrom(ip, ip.BitLen()).String())
	} else if prefix, err := netip.ParsePrefix(string(text)); err == nil {
		*a = Allowance(prefix.Masked().String())
	} else if Allowance(text) == byProxy {
		*a = byProxy
	} else {
		return fmt.Errorf("%.60q is not an address, a range such as 10.20.0.0/16, or %q", text, byProxy)
	}
	return nil
}

// Within reports whether limit allows everything that a allows.
func (a Allowance) Within(limit Allowance) bool {
	inner, _ := netip.ParsePrefix(string(a))
	outer, _ := netip.ParsePrefix(string(limit))
	return a == limit || outer.Contains(inner.Addr()) && outer.Bits() <= inner.Bits()
}

// newRules returns the address rules for the calls of one server's login. The server answered from the address
// peer, if that is known.
func newRules(server *url.URL, peer netip.Addr, allowed []Allowance) outbound.Rules {
	rules := outbound.Rules{Peer: peer, PeerHost: server.Host, LoopbackHTTP: outbound.IsLoopback(server.Hostname())}
	for _, a := range allowed {
		if a == byProxy {
			rules.ProxyMode = outbound.ProxyResolves
		} else if prefix, err := netip.ParsePrefix(string(a)); err == nil {
			rules.Allowed = append(rules.Allowed, prefix)
		}
	}
	return rules
}

// withTrustHint adds to an error of the address rules the trust setting that would allow the call.
func withTrustHint(err error) error {
	const proxyHint = "if the proxy must resolve names, and keeps them from private addresses, " +
		"run `assay trust set --login-allow proxy`"
	refusal, refused := errors.AsType[*outbound.Refusal](err)
	switch {
	case refused && refusal.Address.IsValid():
		return fmt.Errorf("%w, and the server is not there itself; if your organisation's sign-in is, "+
			"run `assay trust set --login-allow %s`", err, refusal.Address)
	case refused && refusal.Unresolved, errors.Is(err, outbound.ErrProxyByAddress):
		return fmt.Errorf("%w; %s", err, proxyHint)
	}
	return err
}

// parseServer returns the normal form of a server's URL, under which its login is stored.
func parseServer(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil {
		return nil, errors.New("a login needs a URL without credentials, such as https://example.com/mcp")
	}
	u.Host = strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	u.Fragment, u.RawFragment = "", ""
	if u.Path == "/" {
		u.Path = ""
	}
	if !outbound.IsConfidential(u) {
		return nil, errors.New("a token is sent only over https, or to a loopback address")
	}
	return u, nil
}
