package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/assay-mcp/assay/verify/await"
)

const (
	// Unless the server names a delay, the wait before a stream is resumed doubles from minResumeDelay to
	// maxResumeDelay. A message from the server starts it again from the minimum.
	minResumeDelay, maxResumeDelay = 100 * time.Millisecond, 5 * time.Second
	// maxFailedResumptions bounds the attempts in a row that get no stream.
	maxFailedResumptions = 8
)

// A StreamPosition says where and when an event stream that has ended may be continued.
type StreamPosition struct {
	lastID string
	// Retry is the delay that the server has asked for, or 0.
	Retry time.Duration
}

// A cutError reports a stream that ended without the response.
type cutError struct{ error }

func (e *cutError) Unwrap() error { return e.error }

// readStream reads an event stream up to the response. In the legacy era, a stream that is closed or cut early is
// continued from the last event's id. The request itself is never sent again.
func (h *HTTP) readStream(ctx context.Context, sent Message, body io.Reader, receive func(Message)) error {
	var at StreamPosition
	delay, failures := minResumeDelay, 0
	heard := func(m Message) {
		delay = minResumeDelay
		receive(m)
	}
	err := h.readEvents(ctx, sent, body, &at, heard)
	if err == nil || At(sent.Params, "_meta", MetaVersion) != nil {
		return err
	}
	session := h.Session()
	for at.lastID != "" && failures < maxFailedResumptions {
		wait := max(cmp.Or(at.Retry, delay), minResumeDelay)
		if failures > 0 {
			wait = max(wait, delay)
		}
		if !await.Sleep(ctx, wait) {
			return context.Cause(ctx)
		}
		if h.Session() != session {
			// In another session, the same id would name another stream.
			return err
		}
		delay = min(2*delay, maxResumeDelay)
		err = h.get(ctx, sent, &at, heard)
		status, refused := errors.AsType[*StatusError](err)
		if _, cut := errors.AsType[*cutError](err); cut {
			failures = 0
		} else if err == nil || refused && !status.IsTemporary() {
			return err
		} else {
			failures++
		}
	}
	return err
}

// IsTemporary reports whether a stream that was refused with this status may be asked for again.
// A server answers 409 until it has noticed that the previous stream is gone.
func (e *StatusError) IsTemporary() bool {
	return e.Code >= http.StatusInternalServerError || e.Code == http.StatusConflict ||
		e.Code == http.StatusTooManyRequests
}

// Listen passes on what a server of the legacy era says outside any reply, until the stream ends. It continues from
// at, and keeps that current. A server that has no such stream answers with a [*StatusError].
func (h *HTTP) Listen(ctx context.Context, at *StreamPosition, receive func(Message)) error {
	err := h.get(ctx, Message{}, at, receive)
	if status, refused := errors.AsType[*StatusError](err); refused && !status.IsTemporary() && at.lastID != "" {
		// The server may only have forgotten the event.
		at.lastID = ""
		return h.get(ctx, Message{}, at, receive)
	}
	return err
}

func (h *HTTP) get(ctx context.Context, sent Message, at *StreamPosition, receive func(Message)) error {
	header := h.sessionHeaders()
	header.Set("Accept", eventStream)
	if at.lastID != "" {
		header.Set("Last-Event-ID", at.lastID)
	}
	resp, err := h.do(ctx, http.MethodGet, header, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK || contentType(resp.Header) != eventStream {
		return &StatusError{Code: resp.StatusCode}
	}
	return h.readEvents(ctx, sent, resp.Body, at, receive)
}

// readEvents leaves an id in at only if it returns a [*cutError]. After any other error, the server would
// only repeat the event that caused it.
func (h *HTTP) readEvents(
	ctx context.Context, sent Message, body io.Reader, at *StreamPosition, receive func(Message),
) error {
	metered := h.endpoint.Budget.meter(body, ctx.Done())
	defer metered.finish()
	events := newEventReader(metered, h.endpoint.MaxMessageBytes)
	events.StreamPosition, at.lastID = *at, ""
	for ; ; metered.finish() {
		e, err := events.next()
		if _, ok := errors.AsType[*SizeError](err); ok {
			return err
		}
		switch {
		case errors.Is(err, io.EOF):
			*at = events.StreamPosition
			return &cutError{errUnanswered}
		case err != nil:
			*at = events.StreamPosition
			return &cutError{networkError(ctx, err)}
		case e.name == "endpoint":
			return errOldTransport
		case e.name == "" || e.name == "message":
			if answered, err := h.deliver(sent, e.data, metered.lease, receive); answered || err != nil {
				return err
			}
		}
	}
}
