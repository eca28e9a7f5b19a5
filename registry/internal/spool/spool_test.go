package spool

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestFileGivesBackWhatWasPut(t *testing.T) {
	f := File{Dir: t.TempDir()}
	var spans []Span
	for _, text := range []string{"one,", "two,", "three"} {
		span, err := f.Put([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		spans = append(spans, span)
	}
	both, adjacent := spans[1].Join(spans[2])
	if got, err := f.Append([]byte("["), both); !adjacent || err != nil || string(got) != "[two,three" {
		t.Errorf("got %q, %t, %v", got, adjacent, err)
	}
	for _, pair := range [][2]Span{{spans[0], spans[2]}, {spans[1], spans[0]}, {{}, spans[0]}} {
		if _, adjacent := pair[0].Join(pair[1]); adjacent {
			t.Errorf("%v are joined", pair)
		}
	}
	f.Close()
	if got, err := f.Append([]byte("["), both); err == nil || string(got) != "[" {
		t.Errorf("a closed file gives %q, %v", got, err)
	}
	if left, _ := os.ReadDir(f.Dir); len(left) > 0 {
		t.Errorf("%v is left behind", left)
	}
}

func TestFileThatCannotBeMadeHasNothing(t *testing.T) {
	f := File{Dir: filepath.Join(t.TempDir(), "absent")}
	span, err := f.Put([]byte("one"))
	if _, unread := f.Append(nil, span); err == nil || unread == nil {
		t.Errorf("got %v and %v, want two errors", err, unread)
	}
}

func TestCacheIsBounded(t *testing.T) {
	c := Cache{Dir: t.TempDir(), Limit: 5 * entryBytes}
	defer c.Close()
	value := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1+i*i*entryBytes/100) }
	for i := range 30 {
		c.Put(fmt.Sprint(i), value(i))
		held := 0
		for key := range i + 1 {
			got, found := c.Append(nil, fmt.Sprint(key))
			if held += len(got); found && !bytes.Equal(got, value(key)) || key == i &&
				found != (len(value(i)) <= c.Limit) {
				t.Fatalf("after %d, the key %d gives %d bytes", i, key, len(got))
			}
		}
		if held > c.Limit || len(c.spans) > 5 {
			t.Fatalf("it holds %d values, of %d bytes", len(c.spans), held)
		}
	}
}
