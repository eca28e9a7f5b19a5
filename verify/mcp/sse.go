package mcp

import (
	"bytes"
	"errors"
	"io"
)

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
	// lastID is where a stream that breaks off can be resumed.
	lastID string
}

func newEventReader(r io.Reader, limit int) *eventReader {
	return &eventReader{lines: newLineReader(r, "\r\n", limit+fieldRoom), limit: limit}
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
		case string(field) == "event":
			e.name = string(value)
		case string(field) == "data":
			if len(e.data)+len(value) > r.limit {
				return event{}, &SizeError{Limit: r.limit}
			}
			e.data = append(append(e.data, value...), '\n')
			if len(value) > 0 {
				continue
			}
		}
		if err := idle.add(skipped); err != nil {
			return event{}, err
		}
	}
}
