package mcp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
)

// ErrNoAnswer reports that the server accepted a request over HTTP as if it were a notification.
var ErrNoAnswer = errors.New("the server accepted the request but sent no response")

var (
	errWebPage      = errors.New("the server answered with an HTML page, not JSON-RPC; check that the URL is the MCP endpoint (often /mcp) and not a login page")
	errOldTransport = errors.New("the server speaks only the old HTTP+SSE transport; use its Streamable HTTP endpoint (often /mcp) or run it over stdio")
)

// A StatusError is an HTTP reply outside 2xx.
type StatusError struct {
	Code int
	// RPC is the JSON-RPC error in the body. Without one, Body has the start of any text but HTML.
	RPC  *Error
	Body string
	// NeedsLogin is set where a new OAuth login could change the answer.
	NeedsLogin bool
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

// networkError names the cause without the URL, host or address that net/http puts beside it.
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
		return errors.New("cannot reach the server: its TLS certificate is expired, for another host, or from an authority that this machine does not trust")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("cannot reach the server: %w; check the URL and that the server is running", errno)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the server closed the connection before it had answered")
	}
	return fmt.Errorf("cannot reach the server: %.120q", innermost(err).Error())
}
