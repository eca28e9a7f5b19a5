// Package egress is the proxy through which a confined server reaches its hosts.
//
// [Proxy.ServeNames] answers each granted name with an address of its own, and [Proxy.Serve] learns from the address
// of a connection which host the server wants. The server need not know that there is a proxy.
//
// On the ports of HTTP and HTTPS, and wherever a credential may go, the proxy reads the requests. It ends TLS under an
// authority that only this server trusts, checks the Host header, and exchanges placeholders for credentials. On any
// other port it passes bytes. It cannot tell a good request to a granted host from a bad one.
package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/outbound"
)

// maxConnections bounds the open connections of one server. Further ones wait.
const maxConnections = 512

// Options say what a server may reach.
type Options struct {
	Hosts   []manifest.Host
	Secrets []manifest.Secret
	// Getenv gives the credentials, and the user's settings for a proxy and for certificate authorities.
	Getenv func(string) string
	// OnRefusal may be called from several goroutines.
	OnRefusal func(Refusal)
	// Resolver looks up names on the way out. If it is nil, the machine's is used.
	Resolver *net.Resolver
}

// A Refusal is something that the proxy did not do for the server.
type Refusal struct {
	Host manifest.Host
	// Variable names the credential that was not put in. It is empty if the host was refused.
	Variable string
	// Reason is empty if the only cause is a missing grant.
	Reason string
}

// A Proxy serves one confined server.
type Proxy struct {
	hosts       *manifest.Permissions
	names       nameTable
	credentials *credentials
	dialer      *dialer
	authority   func() (*authority, error)
	inspector   func() *inspector
	refuse      func(Refusal)

	// ctx ends when the proxy is closed, which closes its listeners and connections.
	ctx   context.Context
	close context.CancelFunc
	slots chan struct{}
}

// New returns a proxy. The caller must call [Proxy.Close].
func New(o Options) *Proxy {
	p := &Proxy{hosts: &manifest.Permissions{}, refuse: o.OnRefusal, slots: make(chan struct{}, maxConnections)}
	for _, h := range o.Hosts {
		p.hosts.Hosts = append(p.hosts.Hosts, canonical(h))
	}
	p.ctx, p.close = context.WithCancel(context.Background())
	p.credentials = newCredentials(o.Secrets, o.Getenv)
	p.dialer = newDialer(p.hosts.Hosts, o)
	p.authority = sync.OnceValues(newAuthority)
	p.inspector = sync.OnceValue(func() *inspector { return newInspector(p) })
	return p
}

// canonical gives "localhost" and its address one spelling.
func canonical(h manifest.Host) manifest.Host {
	if h.Name == "localhost" {
		h.Name = "127.0.0.1"
	}
	return h
}

// Close ends every connection.
func (p *Proxy) Close() { p.close() }

// Placeholders returns what the server gets in place of each credential that has a value, by its variable.
func (p *Proxy) Placeholders() map[string]string { return p.credentials.placeholders }

// OpenCall notes that a call to a tool is open, until the result is called.
func (p *Proxy) OpenCall(tool string) (done func()) { return p.credentials.openCall(tool) }

// Authority returns, in PEM, the certificate that the server must trust.
func (p *Proxy) Authority() ([]byte, error) {
	a, err := p.authority()
	if err != nil {
		return nil, err
	}
	return a.pem(), nil
}

// Listeners returns the addresses to listen on in the server's network. An unspecified address takes the names.
func (p *Proxy) Listeners() (all []netip.AddrPort) {
	for _, h := range p.hosts.Hosts {
		address, err := netip.ParseAddr(h.Name)
		if err != nil {
			address = netip.IPv4Unspecified()
		}
		for _, port := range h.Ports() {
			all = append(all, netip.AddrPortFrom(address, port))
		}
	}
	slices.SortFunc(all, netip.AddrPort.Compare)
	return slices.Compact(all)
}

// Destination returns the host that an address in the server's network stands for. If the server may not reach it,
// that is reported as a refusal.
func (p *Proxy) Destination(address netip.AddrPort) (h manifest.Host, granted bool) {
	h = manifest.Host{Name: p.names.name(address.Addr().Unmap()), Port: address.Port()}
	return h, address != Resolver() && p.admit(h)
}

// admit is the decision on each connection.
func (p *Proxy) admit(h manifest.Host) bool {
	granted := p.hosts.Reaches(h)
	if !granted {
		p.refuse(Refusal{Host: h})
	}
	return granted
}

// Serve takes the connections to one of the [Proxy.Listeners], until the proxy is closed.
func (p *Proxy) Serve(l net.Listener) {
	p.accept(l, func(conn net.Conn) {
		if local, ok := conn.LocalAddr().(*net.TCPAddr); ok {
			if to, granted := p.Destination(local.AddrPort()); granted {
				p.carry(conn, to)
			}
		}
	})
}

// accept closes each connection when handle returns.
func (p *Proxy) accept(l net.Listener, handle func(net.Conn)) {
	defer p.closeWithProxy(l)()
	for {
		select {
		case p.slots <- struct{}{}:
		case <-p.ctx.Done():
			return
		}
		conn, err := l.Accept()
		if err != nil {
			<-p.slots
			return
		}
		go func() {
			defer func() { <-p.slots }()
			defer p.closeWithProxy(conn)()
			handle(conn)
		}()
	}
}

// closeWithProxy closes c when the proxy is closed, or when the result is called.
func (p *Proxy) closeWithProxy(c io.Closer) func() {
	stop := context.AfterFunc(p.ctx, func() { _ = c.Close() })
	return func() {
		stop()
		_ = c.Close()
	}
}

// carry returns when a connection to a granted host has ended.
func (p *Proxy) carry(conn net.Conn, to manifest.Host) {
	// Many sites share an address, so on the web's ports the address alone does not say which host is reached.
	if to.Port == 443 || to.Port == 80 || p.credentials.goTo(to) {
		p.inspector().serve(conn, to)
		return
	}
	remote, err := p.dialer.dial(p.ctx, to)
	if err != nil {
		p.explain(to, err)
		return
	}
	defer p.closeWithProxy(remote)()
	var sent sync.WaitGroup
	sent.Go(func() { copyAndClose(remote, conn) })
	copyAndClose(conn, remote)
	sent.Wait()
}

// copyAndClose passes on the end of one direction, so that the other can go on.
func copyAndClose(to, from net.Conn) {
	_, err := io.Copy(to, from)
	if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
		_ = half.CloseWrite()
		return
	}
	_ = to.Close()
}

// explain reports a failure on the way out if a check has caused it. The server sees any other failure for itself.
func (p *Proxy) explain(to manifest.Host, err error) {
	if refusal, ok := errors.AsType[*outbound.Refusal](err); ok {
		p.refuse(Refusal{Host: to, Reason: fmt.Sprintf(
			"it resolves to %s, which is not public; if that is intended, grant that address too", refusal.Address)})
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		p.refuse(Refusal{Host: to, Reason: "its certificate is not trusted here; SSL_CERT_FILE can name an authority"})
	}
}
