package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/assay-mcp/assay/verify/oauth"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	eventStream = "text/event-stream"
	// optionalTimeout bounds the requests that nothing depends on.
	optionalTimeout = 2 * time.Second
	// pingTimeout bounds the request that shows whether a session still exists.
	pingTimeout = 10 * time.Second
	// maxErrorBytes bounds what is read of a reply that only explains a failure.
	maxErrorBytes = 64 << 10
)

// An Endpoint says where a server is.
type Endpoint struct {
	URL             string
	Header          http.Header
	MaxMessageBytes int
	// Logins, Budget and Transport may be nil. Several connections may share a Transport.
	Budget    *Budget
	Logins    *oauth.Store
	Transport http.RoundTripper
}

// HTTP is a [Transport] over Streamable HTTP. It derives the protocol's headers from the messages.
type HTTP struct {
	endpoint Endpoint
	client   *http.Client
	incoming chan Message
	closed   context.Context
	cancel   context.CancelCauseFunc

	// mu guards session and version, which come from the response to initialize.
	mu               sync.Mutex
	session, version string
}

// Dial checks the URL, and sends nothing yet. The caller must call [HTTP.Close].
func Dial(e Endpoint) (*HTTP, error) {
	if u, err := url.Parse(e.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the URL is not valid: want one such as https://example.com/mcp")
	}
	transport := e.Transport
	if transport == nil {
		transport = outbound.NewTransport()
	}
	h := &HTTP{endpoint: e, incoming: make(chan Message), client: outbound.ClientWith(transport)}
	h.client.CheckRedirect = outbound.CheckSameOriginRedirect
	// A load balancer may use a cookie to keep a session on one machine. Without options, New cannot fail.
	h.client.Jar, _ = cookiejar.New(nil)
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
	if m.Method == MethodInitialize {
		clear(header)
	}
	if version := String(At(m.Params, "_meta", MetaVersion)); version != "" {
		header = http.Header{VersionHeader: {version}, MethodHeader: {m.Method}}
		if name, ok := RoutingName(m); ok {
			header.Set(NameHeader, EncodeHeader(name))
		}
		maps.Copy(header, params)
	}
	resp, err := h.post(ctx, header, body)
	if err == nil {
		defer resp.Body.Close()
		err = h.readReply(ctx, m, resp, receive)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	if status, ok := errors.AsType[*StatusError](err); ok && m.IsRequest() && h.lostSession(ctx, header, status) {
		status.lostSession = header.Get(SessionHeader)
	}
	return &exchangeError{err}
}

func (h *HTTP) post(ctx context.Context, header http.Header, body []byte) (*http.Response, error) {
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, "+eventStream)
	return h.do(ctx, http.MethodPost, header, bytes.NewReader(body))
}

// lostSession reports whether a request with these headers was refused because the server has forgotten its session.
// MCP prescribes 404 for that, but many servers answer 400. Where the status could also be about the request itself,
// a ping decides.
func (h *HTTP) lostSession(ctx context.Context, header http.Header, status *StatusError) bool {
	suspect := func(e *StatusError) bool { return e.Code == http.StatusNotFound || e.Code == http.StatusBadRequest }
	unknownMethod := func(e *StatusError) bool { return e.RPC != nil && e.RPC.Code == CodeMethodNotFound }
	if header.Get(SessionHeader) == "" || !suspect(status) {
		return false
	}
	if status.Code == http.StatusNotFound && !unknownMethod(status) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	// Some servers lack ping. One that seems to lack tools/list too says "method not found" of a forgotten session.
	for _, method := range []string{"ping", "tools/list"} {
		resp, err := h.post(ctx, header, []byte(`{"jsonrpc":"2.0","id":"assay-`+rand.Text()+`","method":"`+method+`"}`))
		if err != nil {
			return false
		}
		probe := &StatusError{Code: resp.StatusCode}
		if suspect(probe) {
			probe = h.readStatus(resp)
		}
		_ = resp.Body.Close()
		if !unknownMethod(probe) {
			return suspect(probe)
		}
	}
	return true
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
		ctx, cancel := context.WithTimeout(context.Background(), optionalTimeout)
		defer cancel()
		if resp, err := h.do(ctx, http.MethodDelete, header, nil); err == nil {
			_ = resp.Body.Close()
		}
	}
	if h.endpoint.Transport == nil {
		h.client.CloseIdleConnections()
	}
}

// Session returns the id of the session that the server has given the connection, or "".
func (h *HTTP) Session() string { return h.sessionHeaders().Get(SessionHeader) }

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
	maps.Copy(req.Header, protocol)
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

func (h *HTTP) readReply(ctx context.Context, sent Message, resp *http.Response, receive func(Message)) error {
	if resp.StatusCode/100 != 2 {
		return h.statusError(ctx, sent, resp)
	}
	if !sent.IsRequest() {
		return nil
	}
	if sent.Method == MethodInitialize {
		h.mu.Lock()
		h.session = resp.Header.Get(SessionHeader)
		h.mu.Unlock()
	}
	switch contentType(resp.Header) {
	case eventStream:
		return h.readStream(ctx, sent, resp.Body, receive)
	case "text/html":
		return errWebPage
	}
	limit := h.endpoint.MaxMessageBytes
	metered := h.endpoint.Budget.meter(resp.Body, ctx.Done())
	defer metered.finish()
	body, err := io.ReadAll(io.LimitReader(metered, int64(limit)+1))
	switch {
	case err != nil:
		return networkError(ctx, err)
	case len(body) > limit:
		return &SizeError{Limit: limit}
	case len(bytes.TrimSpace(body)) == 0, resp.StatusCode == http.StatusAccepted && !claimsJSONRPC(body):
		return ErrNoAnswer
	case !claimsJSONRPC(body):
		const text = "the server answered with %.60q, not JSON-RPC; check that the URL is the MCP endpoint"
		return fmt.Errorf(text, contentType(resp.Header))
	}
	answered, err := h.deliver(sent, body, metered.lease, receive)
	if err == nil && !answered {
		return errors.New("the server's reply is not a response to the request")
	}
	return err
}

// deliver passes on one message of a reply, and reports whether it is the response.
func (h *HTTP) deliver(sent Message, data []byte, l *lease, receive func(Message)) (answered bool, err error) {
	m, err := decodeFromServer(data)
	if err != nil {
		return false, err
	}
	m.lease = l
	if m.Error != nil && !IsSet(m.ID) {
		// The reply itself shows which request failed.
		m.ID = sent.ID
	}
	answered = m.Method == "" && sent.ID != nil && bytes.Equal(m.ID, sent.ID)
	if m.Method == "" && !answered {
		// One reply must not answer another request.
		return false, nil
	}
	if answered && sent.Method == MethodInitialize {
		h.mu.Lock()
		h.version = String(At(m.Result, "protocolVersion"))
		h.mu.Unlock()
	}
	receive(m)
	return answered, nil
}

func (h *HTTP) readStatus(resp *http.Response) *StatusError {
	status := &StatusError{Code: resp.StatusCode}
	status.NeedsLogin = h.endpoint.Header.Get("Authorization") == "" && oauth.Demanded(resp)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	if m, err := decodeFromServer(body); err == nil && m.Error != nil {
		status.RPC = m.Error
	} else if contentType(resp.Header) != "text/html" {
		status.Body = string(body)
	}
	return status
}

func (h *HTTP) statusError(ctx context.Context, sent Message, resp *http.Response) error {
	status := h.readStatus(resp)
	code := status.Code
	mayBeOld := code == http.StatusBadRequest || code == http.StatusNotFound || code == http.StatusMethodNotAllowed
	if sent.Method == MethodInitialize && status.RPC == nil && mayBeOld && h.speaksOldTransport(ctx) {
		return errOldTransport
	}
	return status
}

// speaksOldTransport looks for the event with which an HTTP+SSE server opens its stream.
func (h *HTTP) speaksOldTransport(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	resp, err := h.do(ctx, http.MethodGet, http.Header{"Accept": {eventStream}}, nil)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	if contentType(resp.Header) != eventStream {
		return false
	}
	e, err := newEventReader(resp.Body, maxErrorBytes).next()
	return err == nil && e.name == "endpoint"
}

func contentType(header http.Header) string {
	name, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return name
}

var (
	// ErrNoAnswer reports that the server accepted a request over HTTP as if it were a notification.
	ErrNoAnswer = errors.New("the server accepted the request but sent no response")

	errUnanswered = errors.New("the server ended its event stream without a response")
	errWebPage    = errors.New("the server answered with an HTML page, not JSON-RPC; " +
		"check that the URL is the MCP endpoint (often /mcp) and not a login page")
	errOldTransport = errors.New("the server speaks only the old HTTP+SSE transport; " +
		"use its Streamable HTTP endpoint (often /mcp) or run it over stdio")
)

// A StatusError is an HTTP reply outside 2xx.
type StatusError struct {
	Code int
	// RPC is the JSON-RPC error in the body. Without one, Body has the start of the body, unless that is HTML.
	RPC  *Error
	Body string
	// NeedsLogin is set if a new OAuth login could change the answer.
	NeedsLogin bool

	lostSession string
}

// LostSession returns the id of the session that the server has forgotten, if that is why a request failed.
func LostSession(err error) string {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.lostSession
	}
	return ""
}

// An exchangeError marks an error that concerns one request over HTTP.
type exchangeError struct{ error }

func (e *exchangeError) Unwrap() error { return e.error }

// IsFailedExchange reports whether a request over HTTP got no JSON-RPC response, for a reason other than its
// context or a limit.
func IsFailedExchange(err error) bool {
	_, failed := errors.AsType[*exchangeError](err)
	_, tooLarge := errors.AsType[*SizeError](err)
	return failed && !tooLarge
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the server answered HTTP %d %s", e.Code, http.StatusText(e.Code)))
}

func (e *StatusError) Unwrap() error {
	if e.RPC == nil {
		return nil
	}
	return e.RPC
}

// networkError names the cause without the URL, host or address that net/http adds to it.
func networkError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("cannot reach the server: its host name does not resolve; check the URL")
	}
	if _, ok := errors.AsType[*net.AddrError](err); ok {
		return errors.New("cannot reach the server: its address is not valid; check the URL")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("cannot reach the server: its TLS certificate is expired, " +
			"for another host, or from an authority that this machine does not trust")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("cannot reach the server: %w; check the URL and that the server is running", errno)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the server closed the connection before it had answered")
	}
	return fmt.Errorf("cannot reach the server: %.120q", innermost(err).Error())
}
