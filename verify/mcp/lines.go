package mcp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
)

// A SizeError reports a message past the limit, or a flood of what is no message.
type SizeError struct {
	Limit int
	flood bool
}

func (e *SizeError) Error() string {
	if e.flood {
		return fmt.Sprintf("the stream has more than the limit of %d lines or %d bytes within %s, and no message among them", floodLines, floodBytes, floodWindow)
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

func newLineReader(r io.Reader, ends string, limit int) *lineReader {
	return &lineReader{in: bufio.NewReaderSize(r, 64<<10), ends: ends, limit: limit}
}

// ReadMessages yields the messages of a client on stdio. For a line that is malformed or longer than
// limit, it yields a [*Rejection] and a message that holds only the id to answer, and then goes on.
func ReadMessages(r io.Reader, limit int) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		lines := newLineReader(r, "\n", limit)
		for {
			line, err := lines.next()
			if _, ok := errors.AsType[*SizeError](err); ok {
				if !yield(Message{}, badRequest(CodeInvalidRequest, err.Error())) {
					return
				}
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

// next returns a line without its end. With a read error it returns the unfinished line.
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
			return nil, &SizeError{Limit: r.limit}
		}
		line = append(line, chunk...)
		if end >= 0 {
			_, _ = r.in.Discard(end + 1)
			return line, nil
		}
		_, _ = r.in.Discard(len(chunk))
	}
}
