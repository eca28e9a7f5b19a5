package outbound

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"code.dny.dev/ssrf"
)

// A Network is the kind of place that an IP address belongs to.
type Network int

const (
	// Reserved is every address that is none of the others, such as a link-local or a multicast one.
	Reserved Network = iota
	// Loopback is this machine.
	Loopback
	// Private is an organisation's own network.
	Private
	// Documentation is the ranges that are set aside for examples. No host on the internet has such an address.
	Documentation
	// Public is the internet.
	Public
)

// Classify says where an IP address belongs. The ssrf library decides which addresses are public.
func Classify(address netip.Addr) Network {
	address = Canonical(address)
	switch {
	case !address.IsValid():
		return Reserved
	case address.IsLoopback():
		return Loopback
	case address.IsPrivate() || inRange(address, "100.64.0.0/10"):
		return Private
	case inRange(address, "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"):
		return Documentation
	case ssrf.New().SafeAddr(address) == nil:
		return Public
	}
	return Reserved
}

func inRange(address netip.Addr, ranges ...string) bool {
	return slices.ContainsFunc(ranges, func(text string) bool { return netip.MustParsePrefix(text).Contains(address) })
}

// Canonical returns an address without its zone. For an IPv6 address that stands for an IPv4 one, it returns that.
func Canonical(address netip.Addr) netip.Addr {
	address = address.WithZone("").Unmap()
	if ssrf.IPv6NAT64Prefix.Contains(address) {
		return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address
}

// IsLoopback reports whether a host, given without a port or brackets, is "localhost" or a loopback address.
// It asks no resolver, because the owner of a name controls the answer.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	if err != nil {
		// EqualFold would also take letters outside ASCII, such as the long s.
		return strings.ToLower(host) == "localhost"
	}
	return address.IsLoopback()
}

// IsLoopbackURL reports whether text is a URL whose host passes [IsLoopback].
func IsLoopbackURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && IsLoopback(u.Hostname())
}

// IsConfidential reports whether a request to u is hidden from the network: it uses https, or stays on this machine.
func IsConfidential(u *url.URL) bool {
	return u.Scheme == "https" || u.Scheme == "http" && IsLoopback(u.Hostname())
}

// IsPrivateHost reports whether the text of a host shows that it is not on the internet. The host must come from
// [NormalHost]. No resolver is asked, so any other name may still lead to a private address. The documentation
// ranges do not count, because examples use them in place of public addresses.
func IsPrivateHost(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		network := Classify(address)
		return network != Public && network != Documentation
	}
	localSuffixes := []string{".localhost", ".localdomain", ".local", ".internal", ".home.arpa"}
	return slices.ContainsFunc(localSuffixes, func(suffix string) bool { return strings.HasSuffix("."+host, suffix) })
}
