package outbound

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
)

// These tests ask the rules as functions, or connect to listeners of their own.

func TestPrivateHosts(t *testing.T) {
	for want, hosts := range map[bool]string{
		true: `127.0.0.1 127.1 2130706433 0x7f.0x1 0177.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1
			100.64.0.1 198.18.0.1 224.0.0.1 255.255.255.255 ::1 :: fe80::1%eth0 fd00::1 fec0::1 ::ffff:10.0.0.1
			64:ff9b::a00:1 2002:a00:1::1 localhost LOCALHOST. a.localhost printer.local wiki.internal nas.home.arpa
			ｌｏｃａｌｈｏｓｔ 127。0。0。1`,
		false: `93.184.216.34 203.0.113.7 2001:db8::7 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::5db8:d822
			acme.example localhost.example notlocal 10.0.0.1.example`,
	} {
		for text := range strings.FieldsSeq(hosts) {
			if host, ok := NormalHost(text); !ok || IsPrivateHost(host) != want {
				t.Errorf("%s is read as %q (%t), want private %t", text, host, ok, want)
			}
		}
	}
	for text, want := range map[string]bool{
		"acme.example": true, "2606:2800:220:1::1": true,
		"wiki": false, "wiki.": false, "not a.host": false, "0x7f.1": false, "wiki.internal": false,
	} {
		if IsPublicHost(text) != want {
			t.Errorf("%q: want public %t", text, want)
		}
	}
}

func FuzzNormalHost(f *testing.F) {
	f.Add("Wiki.Example.")
	f.Add("0x7f.1")
	f.Fuzz(func(t *testing.T, text string) {
		host, ok := NormalHost(text)
		if _, err := netip.ParseAddr(host); ok && err != nil && strings.ContainsAny(host, "/:@ ABC") {
			t.Errorf("%q gives the host %q", text, host)
		}
	})
}

func TestOnlyHTTPSAndLoopbackAreConfidential(t *testing.T) {
	for text, want := range map[string]bool{
		"https://10.0.0.1": true, "http://127.0.0.1:81": true, "http://[::1]": true, "http://LocalHost": true,
		"http://[::ffff:127.0.0.1]": true, "http://10.0.0.1": false, "http://localhost.example": false,
		"http://a.localhost": false, "http://localhoſt": false, "http://[64:ff9b::7f00:1]": false,
		"ftp://localhost": false,
	} {
		if u, err := url.Parse(text); err != nil || IsConfidential(u) != want {
			t.Errorf("%s: %v, want confidential %t", text, err, want)
		}
	}
}

func TestAddressesThatTheRulesAllow(t *testing.T) {
	const (
		public   = "93.184.216.34 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::5db8:d822"
		loopback = "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"
		private  = "10.20.0.5 10.30.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.30.0.1"
		other    = "169.254.169.254 169.254.0.7 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1%eth0 0.0.0.0 :: " +
			"224.0.0.1 255.255.255.255 2002:7f00:1::1 203.0.113.7"
	)
	for _, c := range []struct {
		name  string
		rules Rules
		also  string
	}{
		{"no peer", Rules{}, ""},
		{"a public peer", Rules{Peer: netip.MustParseAddr("93.184.216.1")}, ""},
		{"a peer on loopback", Rules{Peer: netip.MustParseAddr("127.0.0.1")}, loopback},
		{"a private peer", Rules{Peer: netip.MustParseAddr("192.168.7.7")}, private},
		{"a link-local peer", Rules{Peer: netip.MustParseAddr("169.254.0.7")}, "169.254.0.7"},
		{"an allowed range", Rules{Allowed: []netip.Prefix{netip.MustParsePrefix("10.20.0.0/16")}}, "10.20.0.5"},
		{"a proxy that resolves", Rules{ProxyMode: ProxyResolves}, ""},
	} {
		for address := range strings.FieldsSeq(public + " " + loopback + " " + private + " " + other) {
			want := strings.Contains(" "+public+" "+c.also+" ", " "+address+" ")
			if err := c.rules.CheckAddress(netip.MustParseAddr(address)); (err == nil) != want {
				t.Errorf("%s: %s: %v, want allowed %t", c.name, address, err, want)
			}
		}
		if c.rules.CheckAddress(netip.Addr{}) == nil {
			t.Errorf("%s: the zero address is allowed", c.name)
		}
	}
}

func get(t *testing.T, client *http.Client, to string) (int, error) {
	t.Helper()
	resp, err := client.Get(to)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func TestTheAddressIsCheckedAsItIsDialled(t *testing.T) {
	var connections atomic.Int32
	mock := httptest.NewUnstartedServer(http.NotFoundHandler())
	mock.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	mock.StartTLS()
	defer mock.Close()
	for _, to := range []string{mock.URL, strings.Replace(mock.URL, "127.0.0.1", "localhost", 1)} {
		_, err := get(t, ClientWith(Rules{proxy: http.ProxyURL(nil)}), to)
		if refusal, ok := errors.AsType[*Refusal](err); !ok || !refusal.Address.IsLoopback() || connections.Load() > 0 {
			t.Errorf("%s: got %v and %d connections, want a refusal and none", to, err, connections.Load())
		}
	}
}

// The proxy here only notes what it is asked for, and connects to nothing.
func TestWhatAProxyIsAskedFor(t *testing.T) {
	asked := make(chan string, 1)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Host
		w.WriteHeader(http.StatusForbidden)
	}))
	defer mock.Close()
	proxy, _ := url.Parse(mock.URL)
	names := map[string][]netip.Addr{
		"id.example":    {netip.MustParseAddr("192.0.2.1")},
		"mixed.example": {netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("127.0.0.1")},
	}
	for _, c := range []struct {
		host             string
		mode             ProxyMode
		connect, failure string
	}{
		{"id.example", ProxyByAddress, "192.0.2.1:443", "through the proxy"},
		{"mcp.example", ProxyByAddress, "mcp.example:443", "Forbidden"},
		{"mixed.example", ProxyByAddress, "", "127.0.0.1 is not a public address"},
		{"unknown.example", ProxyByAddress, "", "does not resolve"},
		{"id.example", ProxyByName, "id.example:443", "Forbidden"},
		{"unknown.example", ProxyByName, "", "does not resolve"},
		{"mixed.example", ProxyByName, "", "127.0.0.1 is not a public address"},
		{"id.example", ProxyResolves, "id.example:443", "Forbidden"},
		{"unknown.example", ProxyResolves, "unknown.example:443", "Forbidden"},
		{"mixed.example", ProxyResolves, "", "127.0.0.1 is not a public address"},
	} {
		rules := Rules{
			PeerHost: "mcp.example", Allowed: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}, ProxyMode: c.mode,
			proxy:  http.ProxyURL(proxy),
			lookup: func(_ context.Context, _, host string) ([]netip.Addr, error) { return names[host], nil },
		}
		_, err := get(t, ClientWith(rules), "https://"+c.host+"/metadata")
		var connect string
		if len(asked) > 0 {
			connect = <-asked
		}
		if connect != c.connect || err == nil || !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%+v: the proxy was asked for %q, and the error is %v", c, connect, err)
		}
	}
}

func TestRedirects(t *testing.T) {
	final := httptest.NewServer(http.NotFoundHandler())
	defer final.Close()
	plain := httptest.NewServer(http.RedirectHandler(final.URL, http.StatusFound))
	defer plain.Close()
	if status, err := get(t, Client(0), plain.URL); status != http.StatusFound {
		t.Errorf("Client: got %d and %v, want the redirect itself", status, err)
	}
	if status, err := get(t, RedirectingClient(0), plain.URL); status != http.StatusNotFound {
		t.Errorf("RedirectingClient: got %d and %v, want the final answer", status, err)
	}
	secure := httptest.NewTLSServer(http.RedirectHandler(final.URL, http.StatusFound))
	defer secure.Close()
	client := RedirectingClient(0)
	client.Transport = secure.Client().Transport
	if _, err := get(t, client, secure.URL); err == nil || !strings.Contains(err.Error(), "from https to") {
		t.Errorf("a redirect from https to http gives %v", err)
	}
}
