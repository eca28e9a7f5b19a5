package oauth

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/assay-mcp/assay/verify/outbound"
)

// An Allowance lets a server send a login where it otherwise may not: to an address or a range
// of them, such as 10.20.0.0/16, or with "proxy" to any name that the HTTPS proxy will resolve.
type Allowance string

const byProxy Allowance = "proxy"

// UnmarshalText accepts "proxy", an address or a range.
func (a *Allowance) UnmarshalText(text []byte) error {
	if ip, err := netip.ParseAddr(string(text)); err == nil {
		ip = outbound.Canonical(ip)
		*a = Allowance(netip.PrefixFrom(ip, ip.BitLen()).String())
	} else if prefix, err := netip.ParsePrefix(string(text)); err == nil {
		*a = Allowance(prefix.Masked().String())
	} else if *a = Allowance(text); *a != byProxy {
		return fmt.Errorf("%.60q is not an address, a range such as 10.20.0.0/16, or %q", text, byProxy)
	}
	return nil
}

// Within reports whether limit allows all that a does.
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

// parseServer returns the one spelling of a URL under which its login is kept.
func parseServer(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil {
		return nil, errors.New("a login needs a URL without credentials, such as https://example.com/mcp")
	}
	u.Host = strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	if u.Fragment, u.RawFragment = "", ""; u.Path == "/" {
		u.Path = ""
	}
	if !outbound.IsConfidential(u) {
		return nil, errors.New("a token is sent only over https, or to a loopback address")
	}
	return u, nil
}
