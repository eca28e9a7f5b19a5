package curate

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/assay-mcp/assay/verify/capture"
)

func wantError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got the error %v, want %q", what, err, want)
	}
}

func TestAnUpstreamsRemoteMustBePublic(t *testing.T) {
	for _, host := range strings.Fields(`127.0.0.1 127.0.0.1:8443 127.1 2130706433 0x7f.0x1 0177.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1
		192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 [::1] [::] [fe80::1%25eth0] [fd00::1] [::ffff:10.0.0.1] [64:ff9b::a00:1]
		localhost LOCALHOST. a.localhost printer.local wiki.internal intranet ｌｏｃａｌｈｏｓｔ 127。0。0。1`) {
		wantError(t, host, checkUpstreamRemote("https://"+host+"/mcp"), "not on a public address")
	}
	for url, want := range map[string]string{
		"https://mcp.acme.example/mcp":       "",
		"https://MCP.acme.example.:8443/mcp": "",
		"https://203.0.113.7/mcp":            "",
		"https://[2001:db8::7]/mcp":          "",
		"http://mcp.acme.example/mcp":        "not https",
		"https://acme.example@10.0.0.1/":     "without credentials",
		"":                                   "not on a public address",
	} {
		wantError(t, url, checkUpstreamRemote(url), want)
	}
}

// The text of this URL is refused too, so the test gives it to the capture directly. The listener is its own.
func TestACaptureUnderTheUpstreamRulesDialsNoLocalAddress(t *testing.T) {
	var connections atomic.Int32
	mock := httptest.NewUnstartedServer(http.NotFoundHandler())
	mock.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	mock.StartTLS()
	defer mock.Close()
	_, err := capture.List(t.Context(), capture.Target{URL: mock.URL}, capture.Options{Transport: upstreamRules})
	wantError(t, "List", err, "127.0.0.1 is not a public address")
	if connections.Load() > 0 {
		t.Error("the listener was dialled")
	}
}
