package mcp

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

const testLimit = 16

var streams = map[string]string{
	"data: a\n\n":                               "=a EOF",
	"event: x\r\ndata:a\r\ndata:  b\r\n\r\n":    "x=a\n b EOF",
	"data: a\r\rdata: b\r\r":                    "=a =b EOF",
	bom + "data: a\n\n":                         "=a EOF",
	": alive\n\nevent: x\ndata:\n\ndata: a\n\n": "=a EOF",
	"data: cut off\n":                           "EOF",
	"data: 0123456789abcdef\n\n":                "=0123456789abcdef EOF",
	"data: 0123456789abcdefg\n\n":               (&SizeError{Limit: testLimit}).Error(),
	strings.Repeat("data: a\n", 20):             (&SizeError{Limit: testLimit}).Error(),
	strings.Repeat(":", 100):                    (&SizeError{Limit: testLimit}).Error(),
}

func readEvents(t *testing.T, r io.Reader) string {
	var out strings.Builder
	for events := newEventReader(r, testLimit); ; {
		e, err := events.next()
		if err != nil {
			return out.String() + err.Error()
		}
		if len(e.data) > testLimit {
			t.Errorf("an event of %d bytes passed the limit", len(e.data))
		}
		out.WriteString(e.name + "=" + string(e.data) + " ")
	}
}

func TestEvents(t *testing.T) {
	for stream, want := range streams {
		if got := readEvents(t, strings.NewReader(stream)); got != want {
			t.Errorf("%q: got %q, want %q", stream, got, want)
		}
	}
}

// FuzzEvents checks that the events do not depend on how the network splits the stream.
func FuzzEvents(f *testing.F) {
	for stream := range streams {
		f.Add(stream)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		whole, split := readEvents(t, strings.NewReader(stream)),
			readEvents(t, iotest.OneByteReader(strings.NewReader(stream)))
		if whole != split {
			t.Errorf("got %q at once and %q byte by byte", whole, split)
		}
	})
}

func TestKeepAlivesAreNoFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f flood
		for range 3 {
			for range floodLines {
				if err := f.add(10); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(floodWindow + time.Second)
		}
		if f.add(floodBytes) != nil || f.add(1) == nil {
			t.Error("a flood of long lines does not end at the limit")
		}
	})
}
