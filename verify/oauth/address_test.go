package oauth

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/verify/outbound"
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

func TestTrustOpensAddressesToALogin(t *testing.T) {
	rules := newRules(serverAt(t, "https://mcp.example"), netip.Addr{}, []Allowance{"10.20.0.0/16", byProxy})
	if err := rules.CheckAddress(netip.MustParseAddr("10.20.0.5")); err != nil {
		t.Errorf("an allowed address: %v", err)
	}
	err := withTrustHint(rules.CheckAddress(netip.MustParseAddr("10.30.0.1")))
	if err == nil || !strings.Contains(err.Error(), "--login-allow 10.30.0.1") {
		t.Errorf("another private address: got %v, want a refusal that names the setting", err)
	}
	if rules.ProxyMode != outbound.ProxyResolves {
		t.Error("the allowance for the proxy has no effect")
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
			if _, err := newRules(serverAt(t, server), netip.Addr{}, nil).CheckURL(to); (err == nil) != want[i] {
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
