package oauth

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"code.dny.dev/ssrf"
)

// An Allowance lets a server send a login where it otherwise may not: to an address or a range
// of them, such as 10.20.0.0/16, or with "proxy" to any name that the HTTPS proxy will resolve.
type Allowance string

const byProxy Allowance = "proxy"

// UnmarshalText accepts "proxy", an address or a range.
func (a *Allowance) UnmarshalText(text []byte) error {
	if ip, err := netip.ParseAddr(string(text)); err == nil {
		*a = Allowance(only(ip).String())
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

// The address rules are the functions of this file, and do no I/O.
type rules struct {
	server   *url.URL
	guardian *ssrf.Guardian
	byProxy  bool
}

// newRules opens the kind of network that the server itself answered from, if at is known.
func newRules(server *url.URL, at netip.Addr, allowed []Allowance) rules {
	var open []netip.Prefix
	if at = plain(at); at.IsValid() {
		open = append(open, only(at))
	}
	for _, kind := range []string{"127.0.0.0/8 ::1/128", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7"} {
		var ranges []netip.Prefix
		for text := range strings.FieldsSeq(kind) {
			ranges = append(ranges, netip.MustParsePrefix(text))
		}
		if slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(at) }) {
			open = append(open, ranges...)
		}
	}
	for _, a := range allowed {
		if prefix, err := netip.ParsePrefix(string(a)); err == nil {
			open = append(open, prefix)
		}
	}
	return rules{server, ssrf.New(ssrf.WithAllowedV4Prefixes(open...), ssrf.WithAllowedV6Prefixes(open...)), slices.Contains(allowed, byProxy)}
}

// plain returns the IPv4 address that an IPv6 one stands for, if any.
func plain(a netip.Addr) netip.Addr {
	if a = a.WithZone("").Unmap(); ssrf.IPv6NAT64Prefix.Contains(a) {
		return netip.AddrFrom4([4]byte(a.AsSlice()[12:]))
	}
	return a
}

func only(a netip.Addr) netip.Prefix { return netip.PrefixFrom(plain(a), plain(a).BitLen()) }

// A refusal is an address rule's answer. It ends a discovery, which otherwise tries the next URL.
type refusal string

func (r refusal) Error() string { return string(r) }

func (r rules) checkAddress(a netip.Addr) error {
	if a = plain(a); !a.IsValid() || r.guardian.SafeAddr(a) != nil {
		return refusal(fmt.Sprintf("%s is not a public address, and the server is not there itself; if your organisation's sign-in is, run `assay trust set --login-allow %[1]s`", a))
	}
	return nil
}

// checkURL allows plain HTTP only from one loopback address to another.
func (r rules) checkURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.User != nil || u.Fragment != "":
		return nil, refusal(fmt.Sprintf("%.200q is not an https URL without credentials or a fragment", text))
	case u.Scheme != "https" && (u.Scheme != "http" || !isLoopback(u) || !isLoopback(r.server)):
		return nil, refusal(fmt.Sprintf("%.200q is not https", text))
	}
	return u, nil
}

// isLoopback takes no resolver's word, which the owner of a name controls.
func isLoopback(u *url.URL) bool {
	a, _ := netip.ParseAddr(u.Hostname())
	return a.IsLoopback() || u.Hostname() == "localhost"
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
	if u.Scheme != "https" && (u.Scheme != "http" || !isLoopback(u)) {
		return nil, errors.New("a token is sent only over https, or to a loopback address")
	}
	return u, nil
}
