// Package outbound makes every HTTP client that Assay uses, and is the one place that classifies addresses.
//
// Use [Client] for an address that the user chose, and [RedirectingClient] for a service that is known to
// redirect. When somebody else chose the address, send the request through [Rules], which checks the address as it
// is dialled. All of them use the proxy that the environment names.
//
// The package is shared by several of Assay's folders, and is not supported API.
package outbound

import (
	"fmt"
	"net/http"
	"time"
)

const (
	maxRedirects           = 5
	maxIdleConnsPerOneHost = 16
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

// NewTransport returns a transport with its own connections, for many requests to one server.
// The caller closes its idle connections when it has finished.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: maxIdleConnsPerOneHost,
	}
}
