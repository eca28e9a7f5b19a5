package keyless

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
)

// A Network is how Sigstore's services are reached. The caller gives it, so that Assay has one set of rules for HTTP.
type Network struct {
	// Client must have a Transport.
	Client *http.Client
	// IsConfidential reports whether a request to a URL is hidden from the network.
	IsConfidential func(*url.URL) bool
}

// checkConfidential refuses an address to or from which a token would travel in the clear.
func (n Network) checkConfidential(address string) error {
	if u, err := url.Parse(address); err == nil && n.IsConfidential(u) {
		return nil
	}
	return fmt.Errorf("%.200q would handle an identity token, so it must be an https:// URL, or on this machine", address)
}

func (n Network) transport(ctx context.Context) http.RoundTripper {
	return serviceTransport{ctx, n.Client.Transport}
}

// A serviceTransport gives a context to the library's requests, which have none. It turns a service's own trouble
// into an error of the transport, so that it is not taken for a refusal.
type serviceTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t serviceTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := t.next.RoundTrip(r.WithContext(t.ctx))
	if err != nil {
		return nil, err
	}
	if answer.StatusCode >= http.StatusInternalServerError || answer.StatusCode == http.StatusTooManyRequests {
		_ = answer.Body.Close()
		return nil, fmt.Errorf("it answers with status %d", answer.StatusCode)
	}
	return answer, nil
}
