package policy

import (
	"errors"
	"net/mail"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

var errAmbiguous = errors.New("programs would disagree about this address")

// host returns the host of a URL, with or without a scheme, or "" for other text. It fails where
// a browser and another parser would go to different places.
func host(text string) (string, error) {
	text = strings.TrimFunc(text, func(r rune) bool { return r <= ' ' })
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.String(), nil
	}
	// A browser drops tabs and line breaks anywhere, and reads its own schemes with any slashes.
	scheme, _, _ := strings.Cut(strings.NewReplacer("\t", "", "\r", "", "\n", "").Replace(text), ":")
	web := isWeb(strings.ToLower(scheme)) && len(scheme) < len(text)
	rest, explicit := strings.CutPrefix(text, scheme+"://")
	if explicit = explicit && !strings.ContainsAny(scheme, " /?#@"); !explicit {
		rest = strings.TrimPrefix(text, "//")
	}
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	u, err := url.Parse("//" + rest)
	switch parsed := err == nil; {
	case web && (!explicit || rest == ""), explicit && !parsed:
		return "", errAmbiguous
	case !parsed, rest == "":
		return "", nil
	}
	name, err := normalHost(u.Hostname())
	if !explicit {
		// What is no host is just text, and name is empty for it.
		err = nil
	}
	return name, err
}

// normalHost gives one spelling to each host: lower case, Punycode, no final dot, and addresses in their usual form.
func normalHost(name string) (string, error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr.Unmap().String(), nil
	}
	name, err := idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(name)
	name = strings.TrimSuffix(name, ".")
	if err != nil || name == "" || strings.ContainsFunc(name, func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune(".-_", r) }) {
		return "", errAmbiguous
	}
	if addr, ok := looseIPv4(name); ok {
		return addr.String(), nil
	}
	return name, nil
}

// looseIPv4 reads the forms that inet_aton takes, such as 2130706433 and 0x7f.1.
func looseIPv4(name string) (netip.Addr, bool) {
	if strings.Count(name, ".") > 3 || strings.ContainsAny(name, "_o") || strings.HasPrefix(name, "0b") {
		return netip.Addr{}, false
	}
	var n uint64
	parts := strings.Split(name, ".")
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		v, err := strconv.ParseUint(part, 0, bits)
		if err != nil && part != "0x" {
			return netip.Addr{}, false
		}
		n = n<<bits | v
	}
	return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), true
}

// domain returns the domain of one mail address, or "" for text without an "@". Several addresses are an error.
func domain(text string) (string, error) {
	if !strings.Contains(text, "@") {
		return "", nil
	}
	a, err := mail.ParseAddress(strings.TrimPrefix(text, "mailto:"))
	if err != nil || strings.Count(a.Address, "@") != 1 || strings.Count(text, "@") != 1 {
		return "", errors.New("this is not exactly one mail address")
	}
	return normalHost(a.Address[strings.Index(a.Address, "@")+1:])
}

// isPrivate reports whether a URL, host or address plainly lies off the public internet. It asks no resolver.
func isPrivate(text string) (bool, error) {
	name, err := host(text)
	if addr, err := netip.ParseAddr(name); err == nil {
		return privateAddress(addr), nil
	}
	return slices.ContainsFunc([]string{".localhost", ".localdomain", ".local", ".internal", ".home.arpa"}, func(suffix string) bool {
		return strings.HasSuffix("."+name, suffix)
	}), err
}

func privateAddress(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	within := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return netip.MustParsePrefix(p).Contains(addr) })
	}
	switch b := addr.As16(); {
	case within("64:ff9b::/96", "::/96"):
		return privateAddress(netip.AddrFrom4([4]byte(b[12:])))
	case within("2002::/16"):
		return privateAddress(netip.AddrFrom4([4]byte(b[2:6])))
	}
	return !addr.IsGlobalUnicast() || addr.IsPrivate() || within("0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "fec0::/10", "64:ff9b:1::/48")
}
