package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

const dialTimeout = 30 * time.Second

// A dialer makes the connections on the way out, through the user's own proxy if there is one.
type dialer struct {
	hosts    []manifest.Host
	resolver *net.Resolver
	proxy    func(*url.URL) (*url.URL, error)
	tls      func() *tls.Config
}

func newDialer(hosts []manifest.Host, o Options) *dialer {
	get := func(name string) string { return cmp.Or(o.Getenv(name), o.Getenv(strings.ToLower(name))) }
	settings := httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}
	return &dialer{
		hosts: hosts, resolver: cmp.Or(o.Resolver, net.DefaultResolver), proxy: settings.ProxyFunc(),
		tls: sync.OnceValue(func() *tls.Config { return &tls.Config{RootCAs: trustedRoots(o.Getenv)} }),
	}
}

// rules returns the addresses that a host may lead to. A public name may lead only to public ones, and to those that
// are granted by themselves. A name such as db.internal may also lead to a private network.
func (d *dialer) rules(to manifest.Host) (r outbound.Rules) {
	for _, h := range d.hosts {
		if a, err := netip.ParseAddr(h.Name); err == nil && h.Covers(manifest.Host{Name: h.Name, Port: to.Port}) {
			r.Allowed = append(r.Allowed, netip.PrefixFrom(a, a.BitLen()))
		}
	}
	if manifest.IsHostName(to.Name) && !outbound.IsPublicHost(to.Name) {
		r.Peer = netip.AddrFrom4([4]byte{10, 0, 0, 1})
	}
	return r
}

// proxyFor returns the user's proxy for a host, or nil. The proxy does the dialling, so the name is checked here
// first. It need not resolve, since behind a proxy many machines resolve no outside name.
func (d *dialer) proxyFor(ctx context.Context, scheme string, to manifest.Host) (*url.URL, error) {
	proxy, err := d.proxy(&url.URL{Scheme: scheme, Host: to.String()})
	if proxy == nil {
		return nil, err
	}
	found, _ := d.resolver.LookupNetIP(ctx, "ip", to.Name)
	for _, address := range found {
		if err := d.rules(to).CheckAddress(address); err != nil {
			return nil, err
		}
	}
	return proxy, nil
}

func (d *dialer) dial(ctx context.Context, to manifest.Host) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	proxy, err := d.proxyFor(ctx, "https", to)
	if err != nil {
		return nil, err
	}
	if proxy != nil {
		return d.tunnel(ctx, proxy, to)
	}
	return d.dialDirectly(ctx, to)
}

// dialDirectly checks the address that is dialled, so a name cannot change between a check and its use.
func (d *dialer) dialDirectly(ctx context.Context, to manifest.Host) (net.Conn, error) {
	direct := net.Dialer{Timeout: dialTimeout, Resolver: d.resolver}
	direct.Control = func(_, address string, _ syscall.RawConn) error {
		// An address that does not parse is the zero value, which is refused.
		dialled, _ := netip.ParseAddrPort(address)
		return d.rules(to).CheckAddress(dialled.Addr())
	}
	return direct.DialContext(ctx, "tcp", to.String())
}

// tunnel asks the user's proxy for a connection.
func (d *dialer) tunnel(ctx context.Context, proxy *url.URL, to manifest.Host) (_ net.Conn, err error) {
	var conn net.Conn
	switch host, port := proxy.Hostname(), proxy.Port(); proxy.Scheme {
	case "http":
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host, cmp.Or(port, "80")))
	case "https":
		conn, err = (&tls.Dialer{Config: d.tls()}).DialContext(ctx, "tcp", net.JoinHostPort(host, cmp.Or(port, "443")))
	default:
		err = fmt.Errorf("a proxy with the scheme %.20q is not supported", proxy.Scheme)
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: to.String()}, Header: http.Header{}}
	if password, _ := proxy.User.Password(); proxy.User != nil {
		login := base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
		request.Header.Set("Proxy-Authorization", "Basic "+login)
	}
	buffered := &bufferedConn{conn, bufio.NewReader(conn)}
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(buffered.reader, request) //nolint:bodyclose // The body is the tunnel.
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered HTTP %d", response.StatusCode)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return buffered, nil
}

// A bufferedConn is a connection of which some bytes have been read ahead.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// ServeTunnels takes the requests of a server that is told of the proxy by HTTPS_PROXY, until the proxy is closed. It
// is for systems without network namespaces. Other programs can reach the listener too, so it needs a password.
func (p *Proxy) ServeTunnels(l net.Listener, password string) {
	login := []byte("Basic " + base64.StdEncoding.EncodeToString([]byte(TunnelUser+":"+password)))
	p.accept(l, func(conn net.Conn) {
		// A request over plain HTTP is read again by whoever carries the connection.
		var head bytes.Buffer
		reader := bufio.NewReader(io.TeeReader(io.LimitReader(conn, http.DefaultMaxHeaderBytes), &head))
		r, err := http.ReadRequest(reader)
		if err != nil || subtle.ConstantTimeCompare([]byte(r.Header.Get("Proxy-Authorization")), login) != 1 {
			_, _ = io.WriteString(conn, "HTTP/1.1 407 Login\r\nProxy-Authenticate: Basic realm=\"assay\"\r\n\r\n")
			return
		}
		to, err := requestedHost(r.Host, 80)
		if err != nil || !p.admit(to) {
			_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
			return
		}
		if r.Method != http.MethodConnect {
			p.inspector().serve(&bufferedConn{conn, bufio.NewReader(io.MultiReader(&head, conn))}, to)
			return
		}
		head.Next(head.Len() - reader.Buffered())
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		p.carry(&bufferedConn{conn, bufio.NewReader(io.MultiReader(&head, conn))}, to)
	})
}

// TunnelUser is the name that goes with the password of [Proxy.ServeTunnels].
const TunnelUser = "assay"
