package outbound

import (
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// NormalHost gives each host one spelling: a name in lower case and Punycode without a final dot, or an IP address in
// its usual form. The host has no port or brackets. The result is false for text that is not a host.
func NormalHost(host string) (string, bool) {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String(), true
	}
	profile := idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))
	name, err := profile.ToASCII(host)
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
