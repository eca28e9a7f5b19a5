package oauth

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

// Nothing in this file dials: the rules are asked as functions.

func serverAt(t *testing.T, text string) *url.URL {
	t.Helper()
	u, err := parseServer(text)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func TestAddressesThatALoginMayReach(t *testing.T) {
	const (
		public   = "93.184.216.34 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::5db8:d822"
		loopback = "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"
		private  = "10.20.0.5 10.30.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.30.0.1"
		other    = "169.254.169.254 169.254.0.7 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1%eth0 0.0.0.0 :: 224.0.0.1 255.255.255.255 2002:7f00:1::1"
	)
	for _, c := range []struct {
		name, server string
		allowed      []Allowance
		beside       string
	}{
		{"a public server", "93.184.216.1", nil, ""},
		{"a server behind a proxy", "", nil, ""},
		{"a server on loopback", "127.0.0.1", nil, loopback},
		{"a private server", "192.168.7.7", nil, private},
		{"a link-local server opens only its own address", "169.254.0.7", nil, "169.254.0.7"},
		{"trust opens a range", "93.184.216.1", []Allowance{"10.20.0.0/16"}, "10.20.0.5"},
		{"trusting the proxy opens no address", "", []Allowance{byProxy}, ""},
	} {
		at, _ := netip.ParseAddr(c.server)
		r := newRules(serverAt(t, "https://mcp.example"), at, c.allowed)
		for a := range strings.FieldsSeq(public + " " + loopback + " " + private + " " + other) {
			want := strings.Contains(" "+public+" "+c.beside+" ", " "+a+" ")
			if err := r.checkAddress(netip.MustParseAddr(a)); (err == nil) != want {
				t.Errorf("%s: %s: %v, want allowed %t", c.name, a, err, want)
			}
		}
		if r.checkAddress(netip.Addr{}) == nil {
			t.Errorf("%s: no address at all is allowed", c.name)
		}
	}
}

func TestOnlyHTTPSLeavesLoopback(t *testing.T) {
	for to, want := range map[string][2]bool{ // from a remote server, and from one on loopback
		"https://id.example/token":       {true, true},
		"http://127.0.0.1:81/token":      {false, true},
		"http://[::1]:81/token":          {false, true},
		"http://localhost:81/token":      {false, true},
		"http://id.example/token":        {},
		"http://localhost.example/token": {},
		"https://user@id.example/":       {},
		"https://id.example/#part":       {},
		"https:///token":                 {},
		"file://localhost/etc/hosts":     {},
		"javascript:void(0)":             {},
		"--version":                      {},
		"":                               {},
	} {
		for i, server := range []string{"https://mcp.example/mcp", "http://127.0.0.1:80/mcp"} {
			if _, err := newRules(serverAt(t, server), netip.Addr{}, nil).checkURL(to); (err == nil) != want[i] {
				t.Errorf("from %s to %q: %v, want allowed %t", server, to, err, want[i])
			}
		}
	}
}

func TestALoginBelongsToOneURL(t *testing.T) {
	s := &Store{Dir: "logins"}
	own := s.path("https://mcp.example/a/mcp")
	for text, same := range map[string]bool{
		"HTTPS://MCP.example:443/a/mcp":   true,
		"https://mcp.example/a/mcp#x":     true,
		"https://mcp.example/a/mcp/":      false,
		"https://mcp.example/a/mcp?b=1":   false,
		"https://mcp.example/a/mcp/../b":  false,
		"https://mcp.example/a%2Fmcp":     false,
		"https://mcp.example/A/mcp":       false,
		"https://mcp.example:8443/a/mcp":  false,
		"http://mcp.example/a/mcp":        false,
		"https://mcp.example@other/a/mcp": false,
	} {
		if (s.path(text) == own) != same {
			t.Errorf("%s shares the login: %t, want %t", text, !same, same)
		}
	}
}

func TestAServerCannotAskForAnothersToken(t *testing.T) {
	const root, own = "https://mcp.example/.well-known/oauth-protected-resource", "https://mcp.example/a/metadata"
	for _, c := range []struct {
		resource, from string
		want           bool
	}{
		{"https://mcp.example/a/mcp", own, true},
		{"https://MCP.example/a/mcp/", own, true},
		{"https://mcp.example/a/mcp?key=1", own, true},
		{"https://mcp.example/", root, true},
		{"https://mcp.example/a", root + "/a", true},
		{"https://mcp.example", own, false},
		{"https://mcp.example/a/m", root + "/a/m", false},
		{"https://mcp.example/b/mcp", root + "/b/mcp", false},
		{"https://mcp.example/a/mcp?key=2", own, false},
		{"https://mail.example/a/mcp", own, false},
		{"", own, false},
	} {
		if covers(c.resource, c.from, serverAt(t, "https://mcp.example/a/mcp?key=1")) != c.want {
			t.Errorf("%q from %s: want %t", c.resource, c.from, c.want)
		}
	}
}

func TestAllowanceWithin(t *testing.T) {
	for pair, want := range map[[2]Allowance]bool{
		{"10.20.0.0/16", "10.0.0.0/8"}: true, {byProxy, byProxy}: true,
		{"10.0.0.0/8", "10.0.0.0/16"}: false, {byProxy, "0.0.0.0/0"}: false, {"10.0.0.0/8", byProxy}: false,
	} {
		if pair[0].Within(pair[1]) != want {
			t.Errorf("%s within %s: want %t", pair[0], pair[1], want)
		}
	}
}
