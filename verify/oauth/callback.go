package oauth

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/assay-mcp/assay/verify/outbound"
)

const defaultRedirect = "http://127.0.0.1:0/callback"

// A callback is where the browser brings the issuer's answer.
type callback struct {
	url     string
	server  *http.Server
	answers chan url.Values
}

// listen passes over requests without the state, since any page can send the browser here.
func listen(redirect, state string) (*callback, error) {
	u, err := url.Parse(redirect)
	if err != nil || u.Scheme != "http" || !outbound.IsLoopback(u.Hostname()) ||
		u.Port() == "" || u.User != nil || u.Fragment != "" {
		return nil, errors.New("the redirect URL must be http, on a loopback address and with a port, such as http://127.0.0.1:8976/callback")
	}
	listener, err := net.Listen("tcp", strings.Replace(u.Host, "localhost", "127.0.0.1", 1))
	if err != nil {
		return nil, fmt.Errorf("cannot wait for the browser: %w", err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	u.Host = net.JoinHostPort(u.Hostname(), port)
	c := &callback{url: u.String(), answers: make(chan url.Values, 1)}
	c.server = &http.Server{ReadHeaderTimeout: callTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		query := req.URL.Query()
		if req.URL.Path != cmp.Or(u.Path, "/") || subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(state)) != 1 {
			http.Error(w, "This is not the login that Assay is waiting for.", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, "You can close this page. The terminal shows how the login ended.\n")
		select {
		case c.answers <- query:
		default:
		}
	})}
	go func() { _ = c.server.Serve(listener) }()
	return c, nil
}

// close lets the page reach the browser first.
func (c *callback) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.server.Shutdown(ctx)
	_ = c.server.Close()
}

func (c *callback) wait(ctx context.Context, m issuerMetadata) (string, error) {
	select {
	case query := <-c.answers:
		return codeOf(query, m)
	case <-ctx.Done():
		return "", fmt.Errorf("%w from the browser: %w", ErrUnreachable, context.Cause(ctx))
	}
}

// codeOf checks who answered (RFC 9207) before it reads anything else: a code from another issuer
// must not reach this one's token endpoint.
func codeOf(query url.Values, m issuerMetadata) (string, error) {
	switch iss := query["iss"]; {
	case len(iss) == 0 && m.AnswersAsIss, len(iss) > 1, len(iss) == 1 && iss[0] != m.Issuer:
		return "", fmt.Errorf("the answer does not come from the issuer %.200q, so it was not used", m.Issuer)
	case query.Has("error"):
		return "", fmt.Errorf("the login was refused: %.300q", strings.TrimSpace(query.Get("error")+" "+query.Get("error_description")))
	case query.Get("code") == "":
		return "", errors.New("the browser came back without a code")
	}
	return query.Get("code"), nil
}
