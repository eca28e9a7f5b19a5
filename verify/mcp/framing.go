package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"time"
)

// A SizeError reports a message past the limit, or a flood of lines that are not messages.
type SizeError struct {
	Limit int
	// Outlines describe a message on stdio that was skipped.
	Outlines []Outline
	flood    bool
}

func (e *SizeError) Error() string {
	if e.flood {
		const text = "the stream has more than the limit of %d lines or %d bytes within %s, and no message among them"
		return fmt.Sprintf(text, floodLines, floodBytes, floodWindow)
	}
	return fmt.Sprintf("a message is larger than the limit of %d bytes (max-message-bytes)", e.Limit)
}

// A lineReader splits a stream at any of the bytes in ends. Unlike a bufio.Scanner it looks at
// each byte once, however long the line.
type lineReader struct {
	in      *bufio.Reader
	ends    string
	limit   int
	afterCR bool
}

func newLineReader(r io.Reader, limit int) *lineReader {
	return &lineReader{in: bufio.NewReaderSize(r, 64<<10), ends: "\n", limit: limit}
}

// ReadMessages yields the messages of a client on stdio. For a line that is malformed or longer than
// limit, it yields a [*Rejection] and a message that holds only the id to answer, and then goes on.
func ReadMessages(r io.Reader, limit int) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		lines := newLineReader(r, limit)
		for {
			line, err := lines.next()
			if _, ok := errors.AsType[*SizeError](err); ok {
				if !yield(Message{}, badRequest(CodeInvalidRequest, err.Error())) {
					return
				}
				line = nil
				for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
					_, err = lines.in.ReadSlice('\n')
				}
			}
			if len(bytes.TrimSpace(line)) > 0 && !yield(decodeFromClient(line)) || err != nil {
				return
			}
		}
	}
}

// next returns a line without its end. With an error it returns as much of the line as it has read.
func (r *lineReader) next() ([]byte, error) {
	var line []byte
	for {
		if _, err := r.in.Peek(1); err != nil {
			return line, err
		}
		chunk, _ := r.in.Peek(r.in.Buffered())
		// Looking ahead for the LF of a CRLF would block, so it is skipped when it comes.
		skip := r.afterCR && chunk[0] == '\n'
		r.afterCR = false
		if skip {
			_, _ = r.in.Discard(1)
			continue
		}
		end := bytes.IndexAny(chunk, r.ends)
		if end >= 0 {
			r.afterCR, chunk = chunk[end] == '\r', chunk[:end]
		}
		if len(line)+len(chunk) > r.limit {
			return line, &SizeError{Limit: r.limit}
		}
		if len(line) > 0 && len(line)+len(chunk) > cap(line) {
			// append grows a large slice by a quarter, which would leave four times the line as garbage.
			line = slices.Grow(line, min(len(line), r.limit-len(line)))
		}
		line = append(line, chunk...)
		if end >= 0 {
			_, _ = r.in.Discard(end + 1)
			return line, nil
		}
		_, _ = r.in.Discard(len(chunk))
	}
}

// Keep-alives and log lines may go on for days, so the limit is on their rate.
const (
	floodLines  = 100_000
	floodBytes  = 64 << 20
	floodWindow = 10 * time.Second
)

// A flood counts the lines since the last message that did not belong to a message.
type flood struct {
	lines, bytes int
	since        time.Time
}

func (f *flood) add(length int) error {
	if now := time.Now(); now.Sub(f.since) > floodWindow {
		*f = flood{since: now}
	}
	f.lines++
	f.bytes += length
	if f.lines > floodLines || f.bytes > floodBytes {
		return &SizeError{flood: true}
	}
	return nil
}

const (
	bom = "\xef\xbb\xbf"
	// fieldRoom lets a line hold a field's name beside a message of the full size.
	fieldRoom = len(bom + "data: ")
)

// An event is one server-sent event.
type event struct {
	name string
	data []byte
}

type eventReader struct {
	lines   *lineReader
	limit   int
	started bool
	StreamPosition
}

func newEventReader(r io.Reader, limit int) *eventReader {
	// A gateway has an idle stream for each session, so the buffer is small.
	lines := &lineReader{in: bufio.NewReaderSize(r, 2<<10), ends: "\r\n", limit: limit + fieldRoom}
	return &eventReader{lines: lines, limit: limit}
}

// next returns the next event that has data. As in a browser, an unfinished one is dropped.
func (r *eventReader) next() (event, error) {
	var e event
	var idle flood
	id := r.lastID
	for {
		line, err := r.lines.next()
		if _, ok := errors.AsType[*SizeError](err); ok {
			return event{}, &SizeError{Limit: r.limit}
		}
		if err != nil {
			return event{}, err
		}
		if !r.started {
			line, r.started = bytes.TrimPrefix(line, []byte(bom)), true
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		skipped := len(line)
		switch {
		case len(line) == 0:
			r.lastID = id
			if len(bytes.TrimSpace(e.data)) > 0 {
				return event{name: e.name, data: e.data[:len(e.data)-1]}, nil
			}
			skipped, e = len(e.data), event{}
		case string(field) == "id":
			id = string(value)
		case string(field) == "retry":
			if milliseconds, err := strconv.ParseUint(string(value), 10, 31); err == nil {
				r.Retry = time.Duration(milliseconds) * time.Millisecond
			}
		case string(field) == "event":
			e.name = string(value)
		case string(field) == "data":
			if len(e.data)+len(value) > r.limit {
				return event{}, &SizeError{Limit: r.limit}
			}
			if e.data == nil {
				// The line is not used again, so a large message need not be copied.
				e.data = append(value, '\n')
			} else {
				e.data = append(append(e.data, value...), '\n')
			}
			if len(value) > 0 {
				continue
			}
		}
		if err := idle.add(skipped); err != nil {
			return event{}, err
		}
	}
}
