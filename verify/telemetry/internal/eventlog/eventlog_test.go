package eventlog

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/assay-mcp/assay/verify/internal/files"
)

func TestWritersShareABoundedLog(t *testing.T) {
	const limit, writers, lineBytes = 4096, 4, 32
	path := filepath.Join(t.TempDir(), "new", "events.jsonl")
	var all sync.WaitGroup
	for w := range writers {
		all.Go(func() {
			log := New(path, limit)
			defer log.Close()
			for n := range 500 {
				if err := log.Append(t.Context(), fmt.Appendf(nil, "<%d %27d>", w, n)); err != nil {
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
	whole, kept := regexp.MustCompile(`^<\d +\d+>$`), 0
	complete, err := Read(path, func(line []byte) {
		if kept++; !whole.Match(line) {
			t.Errorf("a mixed line: %q", line)
		}
	})
	if err != nil || kept*lineBytes < 2*limit || complete != (kept == writers*500) {
		t.Errorf("%d lines are kept, complete is %t, and the error is %v", kept, complete, err)
	}
}

func readAll(t *testing.T, path string) (lines []string, complete bool) {
	complete, err := Read(path, func(line []byte) { lines = append(lines, string(line)) })
	if err != nil {
		t.Fatal(err)
	}
	return lines, complete
}

func TestRotationKeepsLinesUntilTheArchiveIsFull(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events.jsonl")
	log := New(path, 4096)
	defer log.Close()
	var want []string
	write := func(n int) {
		for range n {
			want = append(want, fmt.Sprintf("%300d", len(want)))
			log.Post([]byte(want[len(want)-1]))
		}
	}
	write(100)
	if lines, complete := readAll(t, path); !complete || !slices.Equal(lines, want) {
		t.Errorf("after several rotations, %d of 100 lines are kept, and complete is %t", len(lines), complete)
	}
	write(900)
	if lines, complete := readAll(t, path); complete || len(lines) == 1000 ||
		!slices.Equal(lines, want[1000-len(lines):]) {
		t.Errorf("with a full archive, %d of 1000 lines are kept, and complete is %t", len(lines), complete)
	}
}

func TestATornLineDoesNotSwallowTheNext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events.jsonl")
	log := New(path, 4096)
	defer log.Close()
	log.Post([]byte("first"))
	if err := os.WriteFile(path, []byte("first\nto"), 0o600); err != nil {
		t.Fatal(err)
	}
	log.Post([]byte("next"))
	if lines, _ := readAll(t, path); !slices.Equal(lines, []string{"first", "to", "next"}) {
		t.Errorf("got %q", lines)
	}
}

func TestAHeldLockOnlyDelaysRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events.jsonl")
	unlock, err := files.Lock(path + ".lock")
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	log := New(path, 1)
	defer log.Close()
	for range 3 {
		if err := log.Append(t.Context(), []byte("line")); err != nil {
			t.Fatal(err)
		}
	}
	if lines, complete := readAll(t, path); len(lines) != 3 || !complete {
		t.Errorf("got %q", lines)
	}
}
