package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	idleTimeout     = 90 * time.Second
	tlsHandshake    = 0x16
	copyBufferBytes = 32 << 10
)

// An inspector reads the HTTP requests on a connection, and sends them on.
type inspector struct {
	proxy  *Proxy
	server *http.Server
	// secure carries https. Plain HTTP goes through the user's proxy in another way, and so has its own transports.
	secure, plain, plainByProxy *http.Transport
	forward                     *httputil.ReverseProxy
	// connections is the listener of server.
	connections chan net.Conn
}

// An inspectedConn is a connection to a granted host.
type inspectedConn struct {
	*bufferedConn
	to    manifest.Host
	close func()
}

func (c *inspectedConn) Close() error {
	c.close()
	return c.bufferedConn.Close()
}

type connKey struct{}

func destination(ctx context.Context) manifest.Host {
	conn, _ := ctx.Value(connKey{}).(*inspectedConn)
	return conn.to
}

func newInspector(p *Proxy) *inspector {
	in := &inspector{proxy: p, connections: make(chan net.Conn)}
	in.secure, in.plain = newTransport(p.dialer, p.dialer.dial), newTransport(p.dialer, p.dialer.dialDirectly)
	in.plainByProxy = newTransport(p.dialer, nil)
	in.plainByProxy.Proxy = func(r *http.Request) (*url.URL, error) { return p.dialer.proxy(r.URL) }
	silent := log.New(io.Discard, "", 0)
	in.forward = &httputil.ReverseProxy{
		Rewrite: rewrite, Transport: in, BufferPool: new(bufferPool), ErrorLog: silent,
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			// The error is not repeated, because it may hold the URL with a credential in it.
			to := destination(r.Context())
			p.explain(to, err)
			http.Error(w, "assay sandbox: the request to "+to.String()+" failed or was refused", http.StatusBadGateway)
		},
	}
	in.server = &http.Server{
		Handler: in, ErrorLog: silent, IdleTimeout: idleTimeout,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	go func() {
		_ = in.server.Serve(in)
		for _, t := range []*http.Transport{in.secure, in.plain, in.plainByProxy} {
			t.CloseIdleConnections()
		}
	}()
	return in
}

// newTransport uses dial, unless it is nil.
func newTransport(d *dialer, dial func(context.Context, manifest.Host) (net.Conn, error)) *http.Transport {
	t := outbound.NewTransport()
	t.Proxy, t.IdleConnTimeout, t.TLSHandshakeTimeout = nil, idleTimeout, dialTimeout
	t.TLSClientConfig = d.tls().Clone()
	if dial != nil {
		t.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
			to, err := requestedHost(address, 0)
			if err != nil {
				return nil, err
			}
			return dial(ctx, to)
		}
	}
	return t
}

// Accept, Close and Addr make the inspector a listener for its HTTP server.
func (in *inspector) Accept() (net.Conn, error) {
	select {
	case conn := <-in.connections:
		return conn, nil
	case <-in.proxy.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (in *inspector) Close() error   { return nil }
func (in *inspector) Addr() net.Addr { return &net.TCPAddr{} }

// serve returns when the connection is closed.
func (in *inspector) serve(raw net.Conn, to manifest.Host) {
	ctx, closed := context.WithCancel(in.proxy.ctx)
	defer closed()
	inspected := &inspectedConn{&bufferedConn{raw, bufio.NewReader(raw)}, to, closed}
	first, err := inspected.reader.Peek(1)
	if err != nil {
		return
	}
	var conn net.Conn = inspected
	if first[0] == tlsHandshake {
		issue := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			a, err := in.proxy.authority()
			if err != nil {
				return nil, err
			}
			return a.issue(to)
		}
		conn = tls.Server(conn, &tls.Config{GetCertificate: issue, NextProtos: []string{"h2", "http/1.1"}})
	}
	select {
	case in.connections <- conn:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

// requestedHost reads a Host header.
func requestedHost(header string, defaultPort uint16) (manifest.Host, error) {
	if _, _, err := net.SplitHostPort(header); err != nil {
		header += ":" + strconv.Itoa(int(defaultPort))
	}
	h, err := manifest.ParseHost(header)
	if err == nil && strings.HasPrefix(h.Name, "*") {
		err = errors.New("a wildcard is not a host")
	}
	return canonical(h), err
}

// ServeHTTP passes on a request only if it names the host that its connection was made to.
func (in *inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, reason := destination(r.Context()), ""
	named, err := requestedHost(r.Host, to.Port)
	switch upgrade := r.Header.Get("Upgrade"); {
	case err != nil || named != to:
		reason = "a request on that connection named another host"
	case r.Method == http.MethodConnect:
		reason = "a request asked it for a tunnel, in which other hosts could be named"
	case upgrade != "" && !strings.EqualFold(upgrade, "websocket"):
		r.Header.Del("Upgrade")
	}
	if reason != "" {
		in.proxy.refuse(Refusal{Host: to, Reason: reason})
		http.Error(w, "assay sandbox: "+reason, http.StatusForbidden)
		return
	}
	in.forward.ServeHTTP(w, r)
}

func rewrite(r *httputil.ProxyRequest) {
	out := r.Out.URL
	out.Scheme, out.Opaque, out.User, out.RawQuery = "http", "", nil, r.In.URL.RawQuery
	if r.In.TLS != nil {
		out.Scheme = "https"
	}
	// The certificate of a host on this machine may be for "localhost", so the request's own spelling is kept.
	port := strconv.Itoa(int(destination(r.In.Context()).Port))
	out.Host = net.JoinHostPort((&url.URL{Host: r.In.Host}).Hostname(), port)
}

// RoundTrip sends a request with its credentials, and returns the response without them.
func (in *inspector) RoundTrip(r *http.Request) (*http.Response, error) {
	p, to := in.proxy, destination(r.Context())
	transport := in.secure
	if r.URL.Scheme == "http" {
		proxy, err := p.dialer.proxyFor(r.Context(), "http", to)
		if err != nil {
			return nil, err
		}
		if transport = in.plain; proxy != nil {
			transport = in.plainByProxy
		}
	}
	return p.credentials.exchange(transport, r, to, p.refuse)
}

// A bufferPool keeps the buffers with which bodies are copied.
type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	buffer, _ := b.pool.Get().(*[copyBufferBytes]byte)
	if buffer == nil {
		buffer = new([copyBufferBytes]byte)
	}
	return buffer[:]
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[copyBufferBytes]byte)(buffer)) }
