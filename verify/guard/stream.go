package guard

import (
	"cmp"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/mcp"
)

const (
	// writeWait is how long a client that has stopped reading can hold up the server's other messages.
	writeWait = 10 * time.Second
	// keepAlive is the gap between the comments that keep a client from giving up on a quiet stream.
	keepAlive = 15 * time.Second
)

// A stream is the reply to one HTTP request. It is plain JSON if the response comes first, and
// becomes an event stream as soon as anything else does, or nothing does for long.
type stream struct {
	w http.ResponseWriter

	mu             sync.Mutex
	opened, closed bool
	quiet          *time.Timer
}

// keepOpen starts the comments. After it, the reply's headers must be left alone.
func (s *stream) keepOpen() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quiet = time.AfterFunc(keepAlive, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.event([]byte(":\n\n")) {
			s.quiet.Reset(keepAlive)
		}
	})
}

// open begins an event stream.
func (s *stream) open() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.event(nil)
}

func (s *stream) send(m mcp.Message) bool {
	data, err := mcp.Encode(m)
	s.mu.Lock()
	defer s.mu.Unlock()
	return err == nil && s.event(frame(data))
}

func frame(data []byte) []byte {
	return slices.Concat([]byte("event: message\ndata: "), data, []byte("\n\n"))
}

func (s *stream) event(data []byte) bool {
	if s.closed {
		return false
	}
	if !s.opened {
		s.opened = true
		s.w.Header().Set("Content-Type", "text/event-stream")
		s.w.Header().Set("Cache-Control", "no-cache")
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeWait))
	_, err := s.w.Write(data)
	s.closed = err != nil || control.Flush() != nil
	_ = control.SetWriteDeadline(time.Time{})
	return !s.closed
}

// finish sends the response, which is the last message.
func (s *stream) finish(r reply) {
	data, err := mcp.Encode(r.Message)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil || s.closed:
	case s.opened:
		s.event(frame(data))
	default:
		s.w.Header().Set("Content-Type", "application/json")
		s.w.WriteHeader(cmp.Or(r.status, http.StatusOK))
		_, _ = s.w.Write(data)
	}
	s.closed = true
}

// close must come before the handler returns: the server may yet say something about the request.
func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.quiet != nil {
		s.quiet.Stop()
	}
}
