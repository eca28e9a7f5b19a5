package mcp

import (
	"bufio"
	"errors"
)

const (
	// A line that is too long is skipped if it ends within skipFactor times the limit, or within minSkipBytes.
	skipFactor, minSkipBytes = 8, 256 << 20
	// maxEnvelopeBytes bounds what is kept of such a line.
	maxEnvelopeBytes = 16 << 10
)

// skipLine reads the rest of a line that is too long, and returns the outline of the message that it holds, if any.
// It reports false if the line does not end.
func (r *lineReader) skipLine(start []byte) ([]Outline, bool) {
	var e envelope
	e.add(start)
	for skipped := len(start); skipped/skipFactor <= r.limit || skipped <= minSkipBytes; {
		chunk, err := r.in.ReadSlice('\n')
		e.add(chunk)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return Outlines(e.text), err == nil
		}
		skipped += len(chunk)
	}
	return nil, false
}

// An envelope keeps the outermost object of a JSON text, and empties the objects and arrays in it. SDKs differ in
// whether the id comes before or after the result, and a JSON decoder would hold the longest string in memory.
type envelope struct {
	text              []byte
	depth             int
	inString, escaped bool
}

func (e *envelope) add(chunk []byte) {
	for _, b := range chunk {
		before := e.depth
		switch {
		case e.escaped:
			e.escaped = false
		case b == '"':
			e.inString = !e.inString
		case e.inString:
			e.escaped = b == '\\'
		case b == '{', b == '[':
			e.depth++
		case b == '}', b == ']':
			e.depth--
		}
		if min(before, e.depth) <= 1 && len(e.text) < maxEnvelopeBytes {
			e.text = append(e.text, b)
		}
	}
}
