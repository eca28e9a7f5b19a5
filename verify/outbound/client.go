// Package outbound makes every HTTP client that Assay uses, and is the one place that classifies addresses.
//
// Use [Client] for an address that the user chose, and [RedirectingClient] for a service that is known to
// redirect. When somebody else chose the address, send the request through [Rules], which checks the address as it
// is dialled. All of them use the proxy that the environment names.
//
// The package is shared by several of Assay's folders, and is not supported API.
package outbound

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxRedirects        = 5
	maxIdleConnsPerHost = 16
)

// Client returns a client that follows no redirect. A redirect could carry a secret to a place that nobody chose, or
// turn a write into a read that seems to succeed. A timeout of zero leaves the limit to each request's context.
func Client(timeout time.Duration) *http.Client {
	client := ClientWith(http.DefaultTransport)
	client.Timeout = timeout
	return client
}

// ClientWith returns a client that follows no redirect, and sends its requests through transport.
func ClientWith(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// RedirectingClient returns a client that follows redirects as [CheckRedirect] allows.
func RedirectingClient(timeout time.Duration) *http.Client {
	client := Client(timeout)
	client.CheckRedirect = CheckRedirect
	return client
}

// CheckRedirect allows a few redirects, but none that leads from https to plain HTTP.
func CheckRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	if via[len(via)-1].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return &Refusal{message: fmt.Sprintf("it redirects from https to %.200q, which is not https", next.URL.Host)}
	}
	return nil
}

// CheckSameOriginRedirect allows a few redirects that keep the method and the body, within the origin of the first
// request. That origin already has whatever secret the request holds.
func CheckSameOriginRedirect(next *http.Request, via []*http.Request) error {
	origin := func(u *url.URL) string {
		defaultPort := map[string]string{"http": "80", "https": "443"}[u.Scheme]
		return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPort))
	}
	status := next.Response.StatusCode
	keepsMethod := status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect
	if !keepsMethod || len(via) > maxRedirects || origin(next.URL) != origin(via[0].URL) {
		return http.ErrUseLastResponse
	}
	return nil
}

// NewTransport returns a transport with its own connections, for many requests to one server.
// The caller closes its idle connections when it has finished.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: maxIdleConnsPerHost,
	}
}

// Rules limit where a request may go when somebody other than the user chose its URL. They are an
// [http.RoundTripper], so they see each redirect too. The zero value allows only https to public addresses.
type Rules struct {
	// Peer is the address of the server that chose the URL, if that is known. It may be reached. If it is on a
	// loopback or a private network, then so may every address of that kind.
	Peer netip.Addr
	// PeerHost is that server's host and port. A proxy is asked for it by name, as for any request to the server.
	PeerHost string
	// Allowed has further ranges that may be reached.
	Allowed []netip.Prefix
	// LoopbackHTTP allows plain HTTP to this machine, if the other fields allow its address.
	LoopbackHTTP bool
	// ProxyMode applies when the environment names a proxy for the URL.
	ProxyMode ProxyMode

	// Tests replace these.
	proxy  func(*http.Request) (*url.URL, error)
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// A ProxyMode says what a proxy is asked for. The proxy does the dialling, so a name is looked up and checked first.
type ProxyMode int

const (
	// ProxyByAddress asks for the address that was checked, since the name could resolve to another one there.
	ProxyByAddress ProxyMode = iota
	// ProxyByName asks for the name. If the name leads the proxy to a private service, the TLS handshake fails,
	// since that service has no certificate for the name.
	ProxyByName
	// ProxyResolves is like ProxyByName, but also takes a name that does not resolve on this machine.
	ProxyResolves
)

// A Refusal says which rule a URL breaks. Nothing was sent to that URL.
type Refusal struct {
	// Address is set if the cause is an address that may not be reached.
	Address netip.Addr
	// Unresolved is set if the cause is a name that could not be looked up.
	Unresolved bool
	message    string
}

func (r *Refusal) Error() string { return r.message }

// ErrProxyByAddress is wrapped by a failure of a request for which the proxy was given an address.
var ErrProxyByAddress = errors.New("through the proxy")

// CheckURL applies the rules that the text of a URL can break. It does no I/O.
func (r Rules) CheckURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.User != nil || u.Fragment != "":
		return nil, &Refusal{message: fmt.Sprintf("%.200q is not an https URL without credentials or a fragment", text)}
	case u.Scheme != "https" && (!r.LoopbackHTTP || !IsConfidential(u)):
		return nil, &Refusal{message: fmt.Sprintf("%.200q is not https", text)}
	}
	return u, nil
}

// CheckAddress refuses an address that may not be reached. It does no I/O.
func (r Rules) CheckAddress(address netip.Addr) error {
	address = Canonical(address)
	network := classify(address)
	nearPeer := address.IsValid() && address == Canonical(r.Peer) ||
		(network == loopbackNetwork || network == privateNetwork) && network == classify(r.Peer)
	allowed := slices.ContainsFunc(r.Allowed, func(p netip.Prefix) bool { return p.Contains(address) })
	if network == publicNetwork || nearPeer || allowed {
		return nil
	}
	return &Refusal{Address: address, message: fmt.Sprintf("%s is not a public address", address)}
}

// Resolve checks the host of a URL that another program, such as a proxy or a browser, will dial.
// It returns the address to give to that program, or none if the program should be given the name.
func (r Rules) Resolve(ctx context.Context, u *url.URL) (netip.Addr, error) {
	if address, err := netip.ParseAddr(u.Hostname()); err == nil {
		return address, r.CheckAddress(address)
	}
	if strings.EqualFold(u.Host, r.PeerHost) {
		return netip.Addr{}, nil
	}
	lookup := r.lookup
	if lookup == nil {
		lookup = net.DefaultResolver.LookupNetIP
	}
	found, err := lookup(ctx, "ip", u.Hostname())
	if (err != nil || len(found) == 0) && r.ProxyMode != ProxyResolves {
		const format = "%.200q does not resolve on this machine, so its address cannot be checked"
		return netip.Addr{}, &Refusal{Unresolved: true, message: fmt.Sprintf(format, u.Hostname())}
	}
	for _, address := range found {
		if err := r.CheckAddress(address); err != nil {
			return netip.Addr{}, err
		}
	}
	if r.ProxyMode != ProxyByAddress {
		return netip.Addr{}, nil
	}
	return found[0].Unmap(), nil
}

// RoundTrip sends a request if the rules allow it. It keeps no connection, so that each is checked as it is dialled.
func (r Rules) RoundTrip(req *http.Request) (*http.Response, error) {
	if _, err := r.CheckURL(req.URL.String()); err != nil {
		return nil, err
	}
	transport := NewTransport()
	transport.DisableKeepAlives = true
	if r.proxy != nil {
		transport.Proxy = r.proxy
	}
	proxy, err := transport.Proxy(req)
	if err != nil {
		return nil, err
	}
	if proxy != nil {
		return r.throughProxy(transport, req)
	}
	dialer := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		// An address that does not parse is the zero value, which is refused.
		to, _ := netip.ParseAddrPort(address)
		if req.URL.Scheme != "https" && !to.Addr().IsLoopback() {
			return &Refusal{message: "localhost does not resolve to a loopback address"}
		}
		return r.CheckAddress(to.Addr())
	}}
	transport.DialContext = dialer.DialContext
	return transport.RoundTrip(req)
}

// throughProxy does not check the proxy's own address, because the user chose it.
func (r Rules) throughProxy(transport *http.Transport, req *http.Request) (*http.Response, error) {
	address, err := r.Resolve(req.Context(), req.URL)
	if err != nil {
		return nil, err
	}
	if !address.IsValid() {
		return transport.RoundTrip(req)
	}
	byAddress := req.Clone(req.Context())
	byAddress.Host = req.URL.Host
	byAddress.URL.Host = net.JoinHostPort(address.String(), cmp.Or(req.URL.Port(), "443"))
	// The name applies only to the connection to the origin. A proxy that speaks TLS is dialled under its own name.
	transport.TLSClientConfig = &tls.Config{ServerName: req.URL.Hostname()}
	transport.DialTLSContext = (&tls.Dialer{}).DialContext
	resp, err := transport.RoundTrip(byAddress)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrProxyByAddress, err)
	}
	resp.Request = req
	return resp, nil
}
