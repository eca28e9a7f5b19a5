package outbound

import (
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"code.dny.dev/ssrf"
	"golang.org/x/net/idna"
)

// A networkKind is the kind of network that an IP address belongs to.
type networkKind int

const (
	// reservedNetwork is every address that is none of the others, such as a link-local or a multicast one.
	reservedNetwork networkKind = iota
	// loopbackNetwork is this machine.
	loopbackNetwork
	// privateNetwork is an organisation's own network.
	privateNetwork
	// documentationNetwork is the ranges that are set aside for examples. No host on the internet has such an address.
	documentationNetwork
	// publicNetwork is the internet.
	publicNetwork
)

// classify says where an IP address belongs. The ssrf library decides which addresses are public.
func classify(address netip.Addr) networkKind {
	address = Canonical(address)
	switch {
	case !address.IsValid():
		return reservedNetwork
	case address.IsLoopback():
		return loopbackNetwork
	case address.IsPrivate() || inRange(address, "100.64.0.0/10"):
		return privateNetwork
	case inRange(address, "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"):
		return documentationNetwork
	case ssrf.New().SafeAddr(address) == nil:
		return publicNetwork
	}
	return reservedNetwork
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
		network := classify(address)
		return network != publicNetwork && network != documentationNetwork
	}
	localSuffixes := []string{".localhost", ".localdomain", ".local", ".internal", ".home.arpa"}
	return slices.ContainsFunc(localSuffixes, func(suffix string) bool { return strings.HasSuffix("."+host, suffix) })
}

// IsPublicHost reports whether text is a host that may be on the internet. A name without a dot is not, because it
// is looked up on the local network. Like [IsPrivateHost], it asks no resolver.
func IsPublicHost(text string) bool {
	host, _ := NormalHost(text)
	return strings.ContainsAny(host, ".:") && !IsPrivateHost(host)
}

var hostProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// NormalHost gives each host one spelling: a name in lower case and Punycode without a final dot, or an IP address in
// its usual form. The host has no port or brackets. The result is false for text that is not a host.
func NormalHost(host string) (string, bool) {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String(), true
	}
	name, err := hostProfile.ToASCII(host)
	name = strings.TrimSuffix(name, ".")
	if err != nil || name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_") != "" {
		return "", false
	}
	if address, ok := parseLooseIPv4(name); ok {
		return address.String(), true
	}
	return name, true
}

// parseLooseIPv4 reads the forms that browsers and inet_aton take, such as 2130706433 and 0x7f.1.
func parseLooseIPv4(name string) (netip.Addr, bool) {
	if name[0] < '0' || name[0] > '9' {
		return netip.Addr{}, false
	}
	// ParseUint also takes Go's underscores, and its prefixes 0o and 0b.
	if strings.Count(name, ".") > 3 || strings.ContainsAny(name, "_o") || strings.Contains("."+name, ".0b") {
		return netip.Addr{}, false
	}
	var n uint64
	parts := strings.Split(name, ".")
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		value, err := strconv.ParseUint(part, 0, bits)
		if err != nil && part != "0x" {
			return netip.Addr{}, false
		}
		n = n<<bits | value
	}
	return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), true
}
