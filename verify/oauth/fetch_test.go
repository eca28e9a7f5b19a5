package oauth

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

func TestTheAddressIsCheckedAsItIsDialled(t *testing.T) {
	var connections atomic.Int32
	mock := httptest.NewUnstartedServer(http.NotFoundHandler())
	mock.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	mock.StartTLS()
	defer mock.Close()
	f, _ := new(Store).fetcher(serverAt(t, "https://mcp.example"), netip.Addr{})
	f.proxy = http.ProxyURL(nil)
	_, err := f.call(t.Context(), mock.URL, http.Header{}, "")
	if _, ok := errors.AsType[refusal](err); !ok || connections.Load() > 0 {
		t.Errorf("got %v and %d connections, want a refusal and none", err, connections.Load())
	}
}

// The proxy here only notes what it is asked for, and connects to nothing.
func TestAProxyIsAskedForTheAddressThatWasChecked(t *testing.T) {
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
		trust            Allowance
		connect, refusal string
	}{
		{"id.example", "", "192.0.2.1:443", ""},
		{"mcp.example", "", "mcp.example:443", ""},
		{"mixed.example", "", "", "127.0.0.1 is not a public address"},
		{"unknown.example", "", "", "--login-allow proxy"},
		{"id.example", byProxy, "id.example:443", ""},
		{"unknown.example", byProxy, "unknown.example:443", ""},
		{"mixed.example", byProxy, "", "127.0.0.1 is not a public address"},
	} {
		f := &fetcher{
			rules: newRules(serverAt(t, "https://mcp.example"), netip.Addr{}, []Allowance{"192.0.2.0/24", c.trust}), proxy: http.ProxyURL(proxy),
			lookup: func(_ context.Context, _, host string) ([]netip.Addr, error) { return names[host], nil },
		}
		_, err := f.call(t.Context(), "https://"+c.host+"/metadata", http.Header{}, "")
		var connect string
		if len(asked) > 0 {
			connect = <-asked
		}
		if connect != c.connect || err == nil || !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: the proxy was asked for %q, and the error is %v", c, connect, err)
		}
	}
}
