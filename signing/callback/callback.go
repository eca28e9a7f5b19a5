// Package callback receives the browser's redirect at the end of an OAuth login.
//
// Call [Listen], send the user to the sign-in page, and then call [Listener.Wait]. The package checks only the path
// and the state of a request, and the caller checks everything else. It is not supported API.
package callback

import (
	"cmp"
	"context"
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const readTimeout = 20 * time.Second

// A Listener waits for one login's redirect.
type Listener struct {
	// URL is the redirect URL, with the port that was opened.
	URL string

	server  *http.Server
	answers chan url.Values
}

// Listen starts to serve the redirect URL, which must be on a loopback address. Port 0 selects a free port.
// Requests without the state are refused, because any web page can send the browser to this address.
func Listen(redirect url.URL, state string) (*Listener, error) {
	socket, err := net.Listen("tcp", strings.Replace(redirect.Host, "localhost", "127.0.0.1", 1))
	if err != nil {
		return nil, fmt.Errorf("cannot wait for the browser: %w", err)
	}
	_, port, _ := net.SplitHostPort(socket.Addr().String())
	redirect.Host = net.JoinHostPort(redirect.Hostname(), port)
	l := &Listener{URL: redirect.String(), answers: make(chan url.Values, 1)}
	handle := func(w http.ResponseWriter, req *http.Request) {
		query := req.URL.Query()
		hasState := subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(state)) == 1
		if req.URL.Path != cmp.Or(redirect.Path, "/") || !hasState {
			http.Error(w, "This is not the login that Assay is waiting for.", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, "You can close this page. The terminal shows how the login ended.\n")
		select {
		case l.answers <- query:
		default:
		}
	}
	l.server = &http.Server{ReadHeaderTimeout: readTimeout, Handler: http.HandlerFunc(handle)}
	go func() { _ = l.server.Serve(socket) }()
	return l, nil
}

// Wait returns the query of the first request that has the state, or the reason why ctx has ended.
func (l *Listener) Wait(ctx context.Context) (url.Values, error) {
	select {
	case query := <-l.answers:
		return query, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Close stops the server. It waits up to a second for the page to reach the browser.
func (l *Listener) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = l.server.Shutdown(ctx)
	_ = l.server.Close()
}
