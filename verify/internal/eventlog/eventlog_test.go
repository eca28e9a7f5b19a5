package eventlog

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
)

func TestWritersShareABoundedLog(t *testing.T) {
	const limit, writers, lineBytes = 4096, 4, 32
	path := filepath.Join(t.TempDir(), "new", "events.jsonl")
	var all sync.WaitGroup
	for w := range writers {
		all.Go(func() {
			log := New(path, limit)
			defer log.Release()
			for n := range 500 {
				if err := log.Append(fmt.Appendf(nil, "<%d %27d>", w, n)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	for _, name := range []string{path, path + olderSuffix} {
		if info, err := os.Stat(name); err != nil || info.Size() > limit+writers*lineBytes {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	lines, err := Lines(path)
	if err != nil {
		t.Fatal(err)
	}
	whole, kept := regexp.MustCompile(`^(<\d +\d+>)?\n$`), 0
	for line := range lines {
		if kept += len(line); !whole.Match(line) {
			t.Errorf("a mixed line: %q", line)
		}
	}
	if kept < limit {
		t.Errorf("only %d bytes are kept", kept)
	}
}
