// Package eventlog appends lines to a file that several processes share, and bounds its size.
//
// Each line is one write in append mode, so lines never mix and no lock is needed. A full file is
// moved to PATH.1. Each writer that still has it open sees that it is full, and opens the new one.
// The file before that is compressed into the folder PATH.archive, whose oldest files are deleted
// when together they are larger than one full file.
//
// A write can block, for example on a pipe that nobody reads or a network disk. So one goroutine does
// the writing, and no method waits for it without a limit.
package eventlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	// appendWait is how long a line that must be written may take, and postWait how long any other is waited for.
	appendWait, postWait = 10 * time.Second, time.Second
	// maxQueued bounds the lines that wait while the log is stuck.
	maxQueued = 16384
)

// A Log is safe for use by several goroutines.
type Log struct {
	// mu guards queue and busySince. It is never held while writing.
	mu    sync.Mutex
	queue []*entry
	// busySince is when the writer began its present line. It is zero while there is no writer.
	busySince time.Time

	// writer belongs to the goroutine that drains the queue.
	writer writer
}

// An entry without a line closes the file.
type entry struct {
	line []byte
	done chan error
}

// New opens nothing yet. The file, its predecessor and the archive each grow to about limit bytes.
func New(path string, limit int64) *Log { return &Log{writer: writer{path: path, limit: limit}} }

// Append writes one line, which has no line end. If it gives up waiting, the line is written only
// if that had begun.
func (l *Log) Append(ctx context.Context, line []byte) error {
	e, stuck := l.enqueue(line)
	timer := time.NewTimer(appendWait - stuck)
	defer timer.Stop()
	select {
	case err := <-e.done:
		return err
	case <-ctx.Done():
	case <-timer.C:
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = slices.DeleteFunc(l.queue, func(queued *entry) bool { return queued == e })
	return fmt.Errorf("%s has not taken a line within %s", l.writer.path, appendWait)
}

// Post is [Log.Append] for a line that may be late or lost. It does not wait for a log that is stuck.
func (l *Log) Post(line []byte) {
	e, stuck := l.enqueue(line)
	select {
	case <-e.done:
	case <-time.After(postWait - stuck):
	}
}

// Close closes the file. The next line opens it again, also if someone has removed it meanwhile.
func (l *Log) Close() { l.Post(nil) }

// enqueue also returns for how long the writer has been on its present line.
func (l *Log) enqueue(line []byte) (*entry, time.Duration) {
	e := &entry{line: line, done: make(chan error, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) >= maxQueued {
		e.done <- fmt.Errorf("more than %d lines wait for %s", maxQueued, l.writer.path)
		return e, 0
	}
	l.queue = append(l.queue, e)
	if l.busySince.IsZero() {
		l.busySince = time.Now()
		go l.drain()
	}
	return e, time.Since(l.busySince)
}

func (l *Log) drain() {
	for e := l.next(); e != nil; e = l.next() {
		if e.line == nil {
			l.writer.close()
			e.done <- nil
		} else {
			e.done <- l.writer.write(e.line)
		}
	}
}

func (l *Log) next() *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		l.queue, l.busySince = nil, time.Time{}
		return nil
	}
	e := l.queue[0]
	l.queue, l.busySince = l.queue[1:], time.Now()
	return e
}

// A writer holds the file. Its methods may block.
type writer struct {
	path  string
	limit int64
	file  *os.File
	// end is the file's size after this writer's last line. Any other size means that someone else has written.
	end int64
	// lockedAt is when another process last kept this one from rotating.
	lockedAt time.Time
}

func (w *writer) write(line []byte) error {
	if err := w.open(); err != nil {
		return err
	}
	size := w.size()
	if size >= w.limit {
		w.close()
		if err := errors.Join(w.rotate(), w.open()); err != nil {
			return err
		}
		size = w.size()
	}
	data := append(line, '\n')
	if size > 0 && size != w.end && w.isTorn(size) {
		data = append([]byte{'\n'}, data...)
	}
	_, err := w.file.Write(data)
	if err == nil {
		w.end = size + int64(len(data))
	}
	return err
}

// size returns 0 for a pipe, which has no end to seek to and needs no bound.
func (w *writer) size() int64 {
	size, _ := w.file.Seek(0, io.SeekEnd)
	return size
}

// isTorn reports whether the last line lacks its end, as after a full disk or a crash.
func (w *writer) isTorn(size int64) bool {
	f, err := os.Open(w.path)
	if err != nil {
		return false
	}
	defer f.Close()
	var last [1]byte
	if _, err := f.ReadAt(last[:], size-1); err != nil || last[0] == '\n' {
		return false
	}
	// Another process may be in the middle of its write.
	time.Sleep(10 * time.Millisecond)
	return w.size() == size
}

func (w *writer) open() (err error) {
	if w.file != nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(w.path), 0o700); err != nil {
		return err
	}
	w.file, err = os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return err
}

func (w *writer) close() {
	if w.file != nil {
		_ = w.file.Close()
		w.file, w.end = nil, 0
	}
}
