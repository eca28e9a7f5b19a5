package mcp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	// maxResumptions bounds how often one reply may break off, and resumeWait spaces the attempts.
	maxResumptions = 1000
	resumeWait     = 250 * time.Millisecond
)

var errUnanswered = errors.New("the server ended its event stream without a response")

// readStream follows a reply to its response. A server with sessions may hang up before then,
// and go on in another stream from the last event's id.
func (h *HTTP) readStream(ctx context.Context, sent Message, body io.Reader, receive func(Message)) error {
	lastID, err := h.readEvents(ctx, sent, body, "", receive)
	for range maxResumptions {
		if !errors.Is(err, errUnanswered) || lastID == "" || !h.HasSession() {
			break
		}
		select {
		case <-time.After(resumeWait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		lastID, err = h.get(ctx, sent, lastID, receive)
	}
	return err
}

// Listen passes on what a server of the legacy era says outside any reply, until the stream ends.
// A server that has no such stream answers with a [*StatusError].
func (h *HTTP) Listen(ctx context.Context, receive func(Message)) error {
	_, err := h.get(ctx, Message{}, "", receive)
	return err
}

func (h *HTTP) get(ctx context.Context, sent Message, lastID string, receive func(Message)) (string, error) {
	header := h.sessionHeaders()
	header.Set("Accept", eventStream)
	if lastID != "" {
		header.Set("Last-Event-ID", lastID)
	}
	resp, err := h.do(ctx, http.MethodGet, header, nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK || contentType(resp.Header) != eventStream {
		return "", &StatusError{Code: resp.StatusCode}
	}
	return h.readEvents(ctx, sent, resp.Body, lastID, receive)
}

func (h *HTTP) readEvents(ctx context.Context, sent Message, body io.Reader, lastID string, receive func(Message)) (string, error) {
	events := newEventReader(body, h.endpoint.MaxMessageBytes)
	events.lastID = lastID
	for {
		e, err := events.next()
		if _, ok := errors.AsType[*SizeError](err); ok {
			return "", err
		}
		switch {
		case errors.Is(err, io.EOF):
			return events.lastID, errUnanswered
		case err != nil:
			return "", networkError(ctx, err)
		case e.name == "endpoint":
			return "", errOldTransport
		case e.name == "" || e.name == "message":
			if answered, err := h.deliver(sent, e.data, receive); answered || err != nil {
				return "", err
			}
		}
	}
}
