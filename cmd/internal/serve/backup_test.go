package serve

import (
	"archive/tar"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// ledgerOf writes a backup whose ledger has that many entries.
func ledgerOf(entries int) func(io.Writer) error {
	return func(to io.Writer) error {
		w, data := tar.NewWriter(to), strings.Repeat("entry\n", entries)
		err := w.WriteHeader(&tar.Header{Name: "entries.jsonl", Size: int64(len(data))})
		_, failure := io.WriteString(w, data)
		return cmp.Or(err, failure, w.Close())
	}
}

func checkEntries(t *testing.T, path string, want int) {
	t.Helper()
	data, err := os.ReadFile(path)
	if got := strings.Count(string(data), "entry\n"); err != nil || got != want {
		t.Errorf("%s has %d entries, want %d (%v)", filepath.Base(path), got, want, err)
	}
}

func TestOverlappingBackupsLeaveTheLongestLedger(t *testing.T) {
	const runs, stored = 6, 50_000
	for range 5 {
		path := filepath.Join(t.TempDir(), "ledger.tar")
		if err := writeBackup(t.Context(), path, ledgerOf(stored)); err != nil {
			t.Fatal(err)
		}
		var written, finished sync.WaitGroup
		written.Add(runs)
		for i := range runs {
			finished.Go(func() {
				if err := writeBackup(t.Context(), path, func(to io.Writer) error {
					// All runs go on to replace the file at the same moment.
					defer written.Wait()
					defer written.Done()
					return ledgerOf(stored + 1 + i)(to)
				}); err != nil {
					t.Error(err)
				}
			})
		}
		finished.Wait()
		checkEntries(t, path, stored+runs)
	}
}

func TestBackupOfALedgerThatHasGoneBackFails(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger.tar")
	if err := writeBackup(t.Context(), path, ledgerOf(9)); err != nil {
		t.Fatal(err)
	}
	for _, entries := range []int{5, 4} {
		err := writeBackup(t.Context(), path, ledgerOf(entries))
		if err == nil || !strings.Contains(err.Error(), "has ledger entries that this backup lacks") {
			t.Errorf("got %v", err)
		}
		checkEntries(t, path, 9)
		checkEntries(t, path+".new", 5)
	}
}

func TestBackupReplacesOnlyAFile(t *testing.T) {
	dir := t.TempDir()
	err := writeBackup(t.Context(), dir, ledgerOf(1))
	if err == nil || !strings.Contains(err.Error(), "name a file") {
		t.Errorf("a backup onto a folder gives %v", err)
	}
	file, link := filepath.Join(dir, "ledger.tar"), filepath.Join(t.TempDir(), "link.tar")
	if err := os.Symlink(file, link); err != nil {
		t.Skipf("cannot make a link: %v", err)
	}
	if err := writeBackup(t.Context(), file, ledgerOf(1)); err != nil {
		t.Fatal(err)
	}
	if err := writeBackup(t.Context(), link, ledgerOf(2)); err != nil {
		t.Fatal(err)
	}
	checkEntries(t, file, 2)
}
