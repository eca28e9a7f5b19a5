package curate

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// notPublic has the ranges beside those that netip knows as private, loopback or link-local.
var notPublic = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("::/96"),
	netip.MustParsePrefix("64:ff9b:1::/48"),
	netip.MustParsePrefix("2002::/16"),
	netip.MustParsePrefix("fec0::/10"),
}

var (
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
	// A last label that starts with a digit is an address to some resolvers, as in 127.1 and 0x7f.0x1.
	publicName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([a-z0-9_-]+\.)+[a-z][a-z0-9-]*$`) })
	localName  = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\.(localhost|localdomain|local|internal|home\.arpa)$`)
	})
)

func isPublic(a netip.Addr) bool {
	a = a.WithZone("").Unmap()
	if nat64.Contains(a) {
		a = netip.AddrFrom4([4]byte(a.AsSlice()[12:]))
	}
	return a.IsGlobalUnicast() && !a.IsPrivate() && !slices.ContainsFunc(notPublic, func(p netip.Prefix) bool { return p.Contains(a) })
}

// checkPublicURL refuses a URL by which an upstream could aim the curator at their own network.
// It reads only the text; [checkResolved] looks a name up.
func checkPublicURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.User != nil {
		return errors.New("its remote is not a URL without credentials")
	}
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	public := publicName().MatchString(host) && !localName().MatchString(host)
	if a, err := netip.ParseAddr(host); err == nil {
		public = isPublic(a)
	}
	switch {
	case !public:
		return refuseRemote(text, "is not on a public address")
	case u.Scheme != "https":
		// A name can resolve to another address at the connection than at the check. A private
		// service then fails the handshake, since it has no certificate for that name.
		return refuseRemote(text, "is not https")
	}
	return nil
}

type lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)

func checkResolved(ctx context.Context, find lookup, text string) error {
	u, err := url.Parse(text)
	if err != nil {
		return err
	}
	addresses, err := find(ctx, "ip", u.Hostname())
	if err != nil || len(addresses) == 0 {
		return refuseRemote(text, "has a host name that cannot be resolved")
	}
	for _, a := range addresses {
		if !isPublic(a) {
			return refuseRemote(text, fmt.Sprintf("resolves to %s, which is not a public address", a.Unmap()))
		}
	}
	return nil
}

func refuseRemote(text, why string) error {
	return fmt.Errorf("its remote %.200q %s; if you mean to contact it, import it alone with --url", text, why)
}
