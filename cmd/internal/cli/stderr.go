package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// Stderr takes notices and errors. The guard and the gateway replace it with [queueStderr].
var Stderr io.Writer = os.Stderr

const (
	// maxQueuedBytes bounds what waits for a reader of stderr, and flushWait how long an exit waits for one.
	maxQueuedBytes = 1 << 20
	flushWait      = time.Second
)

// QueueStderr keeps a stderr that nobody reads from delaying a withdrawal or an exit.
func QueueStderr() { Stderr = &queuedWriter{out: os.Stderr} }

// FlushStderr must be called before the process exits.
func FlushStderr() {
	if q, ok := Stderr.(*queuedWriter); ok {
		q.flush()
	}
}

// A queuedWriter never waits. It drops what does not fit its queue, and says how much that was.
type queuedWriter struct {
	out io.Writer

	// mu guards the rest. It is never held while writing to out.
	mu      sync.Mutex
	queue   []byte
	dropped int
	// idle is nil while no goroutine drains the queue, and is closed when one has finished.
	idle chan struct{}
}

func (q *queuedWriter) Write(p []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) >= maxQueuedBytes {
		q.dropped += len(p)
		return len(p), nil
	}
	q.queue = append(q.queue, p...)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.drain()
	}
	return len(p), nil
}

func (q *queuedWriter) drain() {
	for text := q.next(); len(text) > 0; text = q.next() {
		// There is nowhere left to report a failure.
		_, _ = q.out.Write(text)
	}
}

func (q *queuedWriter) next() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	text := q.queue
	if q.dropped > 0 {
		text = fmt.Appendf(text, "\nassay: %d bytes are missing here, because stderr was not read\n", q.dropped)
	}
	q.queue, q.dropped = nil, 0
	if len(text) == 0 {
		close(q.idle)
		q.idle = nil
	}
	return text
}

func (q *queuedWriter) flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(flushWait):
	}
}

// PrintUnlessEnded lets a signal end a command whose stdout is full.
func PrintUnlessEnded(ctx context.Context, show func() error) error {
	done := make(chan error, 1)
	go func() { done <- show() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ErrInterrupted
	}
}
