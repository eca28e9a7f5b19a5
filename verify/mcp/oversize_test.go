package mcp

import (
	"bytes"
	"errors"
	"strings"
	"testing"
)

var longLines = []string{
	`{"jsonrpc":"2.0","id":7,"result":{"id":1,"text":"` + strings.Repeat(`}\"\\`, 30_000) + `"}}`,
	`{"result":{"content":[{"id":1},"],\"id\":2"]},"jsonrpc":"2.0", "id" : 7}`,
}

func TestLongLineIsSkippedAndItsIDIsFound(t *testing.T) {
	for _, line := range longLines {
		lines := newLineReader(strings.NewReader(line+"\r\nnext\n"), 20)
		start, err := lines.next()
		if _, ok := errors.AsType[*SizeError](err); !ok {
			t.Fatalf("got %v", err)
		}
		outlines, ended := lines.skipLine(start)
		next, _ := lines.next()
		if !ended || len(outlines) != 1 || string(outlines[0].ID) != "7" || string(next) != "next" {
			t.Errorf("%.40s: got %s, %t, and then %q", line, outlines, ended, next)
		}
	}
}

// endless reads as one line that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestEndlessLineIsNotSkippedForEver(t *testing.T) {
	if testing.Short() {
		t.Skip("reads 256 MiB")
	}
	if _, ended := newLineReader(endless{}, 20).skipLine(nil); ended {
		t.Error("the line has ended")
	}
}

// FuzzEnvelope checks that the envelope of a message has the message's id.
func FuzzEnvelope(f *testing.F) {
	f.Add([]byte(longLines[1]))
	f.Fuzz(func(t *testing.T, line []byte) {
		var e envelope
		e.add(line)
		m, err := Decode(line)
		if err != nil || len(line) > maxEnvelopeBytes {
			return
		}
		if got := Outlines(e.text); len(got) != 1 || !bytes.Equal(got[0].ID, m.ID) {
			t.Errorf("got %s from %s", got, e.text)
		}
	})
}
