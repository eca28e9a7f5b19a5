package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"

	"github.com/assay-mcp/assay/verify/oauth"
)

const (
	eventStream = "text/event-stream"
	// maxErrorBytes bounds what is read of a reply that only explains a failure.
	maxErrorBytes = 64 << 10
)

func (h *HTTP) readReply(ctx context.Context, sent Message, resp *http.Response, receive func(Message)) error {
	if resp.StatusCode/100 != 2 {
		return h.refusal(ctx, sent, resp)
	}
	if !sent.IsRequest() {
		return nil
	}
	if sent.Method == "initialize" {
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
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	switch {
	case err != nil:
		return networkError(ctx, err)
	case len(body) > limit:
		return &SizeError{Limit: limit}
	case len(bytes.TrimSpace(body)) == 0, resp.StatusCode == http.StatusAccepted && !claimsJSONRPC(body):
		return ErrNoAnswer
	case !claimsJSONRPC(body):
		return fmt.Errorf("the server answered with %.60q, not JSON-RPC; check that the URL is the MCP endpoint", contentType(resp.Header))
	}
	answered, err := h.deliver(sent, body, receive)
	if err == nil && !answered {
		return errors.New("the server's reply is not a response to the request")
	}
	return err
}

// deliver passes on one message of a reply, and reports whether it is the response.
func (h *HTTP) deliver(sent Message, data []byte, receive func(Message)) (answered bool, err error) {
	m, err := Decode(data)
	if err != nil {
		return false, err
	}
	if m.Error != nil && !IsSet(m.ID) {
		// The reply itself shows which request failed.
		m.ID = sent.ID
	}
	answered = m.Method == "" && sent.ID != nil && bytes.Equal(m.ID, sent.ID)
	if m.Method == "" && !answered {
		// One reply must not answer another request.
		return false, nil
	}
	if answered && sent.Method == "initialize" {
		h.mu.Lock()
		h.version = String(At(m.Result, "protocolVersion"))
		h.mu.Unlock()
	}
	receive(m)
	return answered, nil
}

func (h *HTTP) refusal(ctx context.Context, sent Message, resp *http.Response) error {
	status := &StatusError{Code: resp.StatusCode, NeedsLogin: h.endpoint.Header.Get("Authorization") == "" && oauth.Demanded(resp)}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	if m, err := Decode(body); err == nil && m.Error != nil {
		status.RPC = m.Error
	} else if contentType(resp.Header) != "text/html" {
		status.Body = string(body)
	}
	suspect := []int{http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed}
	if sent.Method == "initialize" && status.RPC == nil && slices.Contains(suspect, status.Code) && h.speaksOldTransport(ctx) {
		return errOldTransport
	}
	return status
}

// speaksOldTransport looks for the event with which an HTTP+SSE server opens its stream.
func (h *HTTP) speaksOldTransport(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, sideRequestWait)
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
