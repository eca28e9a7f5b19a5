package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/assay-mcp/assay/verify/await"
)

// Stderr receives notices and errors. The guard and the gateway replace it by calling [QueueStderr].
var Stderr io.Writer = os.Stderr

const (
	// maxQueuedBytes limits the text that waits for a reader of stderr.
	maxQueuedBytes = 1 << 20
	// flushWait limits how long the program waits for that reader before it exits.
	flushWait = time.Second
)

// QueueStderr makes writes to [Stderr] return at once, so a full pipe cannot delay a withdrawal or an exit.
func QueueStderr() { Stderr = &queuedWriter{out: os.Stderr} }

// FlushStderr gives queued text a moment to be written. It must be called before the process exits.
func FlushStderr() {
	q, ok := Stderr.(*queuedWriter)
	if !ok {
		return
	}
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		await.Closed(idle, flushWait)
	}
}

// A queuedWriter never blocks. It drops what does not fit its queue, and later reports how much that was.
type queuedWriter struct {
	out io.Writer

	// mu guards the fields below. It is never held while writing to out.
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
