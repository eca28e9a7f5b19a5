package mcp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	// sideRequestWait bounds the requests that nothing depends on.
	sideRequestWait = 2 * time.Second
)

// An Endpoint says where a server is.
type Endpoint struct {
	URL             string
	Header          http.Header
	MaxMessageBytes int
	// Logins may be nil.
	Logins *oauth.Store
	// Transport may be nil.
	Transport http.RoundTripper
}

// HTTP is a [Transport] over Streamable HTTP. It takes the protocol's headers from the messages
// that pass through it.
type HTTP struct {
	endpoint Endpoint
	client   *http.Client
	incoming chan Message
	closed   context.Context
	cancel   context.CancelCauseFunc

	mu               sync.Mutex
	session, version string // from the answer to initialize
}

// Dial checks the URL, and sends nothing yet. The caller must call [HTTP.Close].
func Dial(e Endpoint) (*HTTP, error) {
	if u, err := url.Parse(e.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the URL is not valid: want one such as https://example.com/mcp")
	}
	if e.Transport == nil {
		e.Transport = outbound.NewTransport()
	}
	h := &HTTP{endpoint: e, incoming: make(chan Message), client: outbound.ClientWith(e.Transport)}
	h.closed, h.cancel = context.WithCancelCause(context.Background())
	return h, nil
}

// Send posts m, and passes the messages of the reply to [HTTP.Receive] as they arrive.
func (h *HTTP) Send(ctx context.Context, m Message) error {
	return h.Exchange(ctx, m, nil, func(reply Message) {
		select {
		case h.incoming <- reply:
		case <-ctx.Done():
		case <-h.closed.Done():
		}
	})
}

// Exchange posts m, and calls receive with each message of the reply as it arrives.
// A request of the stateless era also gets the headers in params.
func (h *HTTP) Exchange(ctx context.Context, m Message, params http.Header, receive func(Message)) error {
	body, err := Encode(m)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(h.closed, func() { cancel(errClosed) })()

	header := h.sessionHeaders()
	if version := String(At(m.Params, "_meta", MetaVersion)); version != "" {
		header = http.Header{VersionHeader: {version}, MethodHeader: {m.Method}}
		if name, ok := RoutingName(m); ok {
			header.Set(NameHeader, EncodeHeader(name))
		}
		maps.Copy(header, params)
	}
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, "+eventStream)
	resp, err := h.do(ctx, http.MethodPost, header, bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return h.readReply(ctx, m, resp, receive)
}

// Receive returns the next message of any reply.
func (h *HTTP) Receive(ctx context.Context) (Message, error) {
	select {
	case m := <-h.incoming:
		return m, nil
	case <-h.closed.Done():
		return Message{}, errClosed
	case <-ctx.Done():
		return Message{}, context.Cause(ctx)
	}
}

// Close ends the requests in flight and the session, if the server made one.
func (h *HTTP) Close() {
	if h.closed.Err() != nil {
		return
	}
	h.cancel(errClosed)
	if header := h.sessionHeaders(); header.Get(SessionHeader) != "" {
		ctx, cancel := context.WithTimeout(context.Background(), sideRequestWait)
		defer cancel()
		if resp, err := h.do(ctx, http.MethodDelete, header, nil); err == nil {
			_ = resp.Body.Close()
		}
	}
	h.client.CloseIdleConnections()
}

// HasSession reports whether the server has given the connection a session.
func (h *HTTP) HasSession() bool { return h.sessionHeaders().Get(SessionHeader) != "" }

func (h *HTTP) sessionHeaders() http.Header {
	h.mu.Lock()
	defer h.mu.Unlock()
	header := http.Header{}
	if h.session != "" {
		header.Set(SessionHeader, h.session)
	}
	if h.version != "" {
		header.Set(VersionHeader, h.version)
	}
	return header
}

func (h *HTTP) do(ctx context.Context, method string, protocol http.Header, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, h.endpoint.URL, body)
	if err != nil {
		return nil, networkError(ctx, err)
	}
	for name, values := range h.endpoint.Header {
		req.Header[http.CanonicalHeaderKey(name)] = values
	}
	for name, values := range protocol {
		req.Header[name] = values
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := h.endpoint.Logins.Do(h.client, req)
	if unusable, ok := errors.AsType[*oauth.Error](err); ok {
		return nil, unusable
	} else if err != nil {
		return nil, networkError(ctx, err)
	}
	return resp, nil
}
