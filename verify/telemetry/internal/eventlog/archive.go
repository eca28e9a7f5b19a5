package eventlog

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	olderSuffix, archiveSuffix = ".1", ".archive"
	// The archive's files are NUMBER.jsonl.gz, or NUMBER.jsonl until they have been compressed.
	plainSuffix, gzipSuffix = ".jsonl", ".gz"
	// completeMarker is in the archive for as long as no line has been deleted.
	completeMarker = "complete"
	// rotateWait is how long another process may hold the lock before this one writes on without
	// rotating, and rotateRetry how long it then leaves the lock alone.
	rotateWait, rotateRetry = 500 * time.Millisecond, 5 * time.Second
	// maxLineBytes is far more than an event takes.
	maxLineBytes = 1 << 20
	openAttempts = 5
)

func (w *writer) rotate() error {
	if time.Since(w.lockedAt) < rotateRetry {
		return nil
	}
	unlock, err := files.LockWithin(w.path+".lock", rotateWait)
	if errors.Is(err, files.ErrLocked) {
		w.lockedAt = time.Now()
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	info, err := os.Stat(w.path)
	if rotated := err != nil || info.Size() < w.limit; rotated {
		return nil
	}
	folder := w.path + archiveSuffix
	if archiveOlder(w.path+olderSuffix, folder) != nil {
		// Calls must go on, so the older file is replaced, and readers are told of the loss.
		_ = os.Remove(filepath.Join(folder, completeMarker))
	}
	defer compact(folder, w.limit)
	if os.Rename(w.path, w.path+olderSuffix) == nil {
		return nil
	}
	// Windows moves no file that another process has open.
	data, err := os.ReadFile(w.path)
	if err == nil {
		err = files.WritePrivate(w.path+olderSuffix, data)
	}
	if err != nil {
		return err
	}
	return os.Truncate(w.path, 0)
}

// archiveOlder moves the older file into the archive. At a log's first rotation it sets the marker instead.
func archiveOlder(older, folder string) error {
	if !exists(older) {
		if exists(folder) {
			return nil
		}
		return files.WritePrivate(filepath.Join(folder, completeMarker), nil)
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	names, err := archived(folder)
	if err != nil {
		return err
	}
	last := 0
	if len(names) > 0 {
		last, _ = strconv.Atoi(strings.TrimSuffix(filepath.Base(names[len(names)-1]), plainSuffix))
	}
	return os.Rename(older, filepath.Join(folder, fmt.Sprintf("%010d%s", last+1, plainSuffix)))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// archived returns the paths of the archive's files from the oldest, without gzipSuffix.
func archived(folder string) (paths []string, err error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := strings.TrimSuffix(entry.Name(), gzipSuffix); strings.HasSuffix(name, plainSuffix) {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	return slices.Compact(paths), err
}

// compact compresses the archive's files, and deletes the oldest ones past the limit.
func compact(folder string, limit int64) {
	paths, _ := archived(folder)
	var total int64
	for _, path := range slices.Backward(paths) {
		kept := path + gzipSuffix
		if exists(path) && compress(path) != nil {
			kept = path
		}
		if info, err := os.Stat(kept); err == nil {
			total += info.Size()
		}
		if total > limit {
			// The marker goes first, so that a crash cannot hide the loss.
			_ = os.Remove(filepath.Join(folder, completeMarker))
			_ = os.Remove(kept)
		}
	}
}

// compress replaces a file by its gzip. A crash leaves the plain file, which readers prefer.
func compress(path string) error {
	plain, err := os.Open(path)
	if err != nil {
		return err
	}
	packed, err := os.OpenFile(path+gzipSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return errors.Join(err, plain.Close())
	}
	zip := gzip.NewWriter(packed)
	_, err = io.Copy(zip, plain)
	if err = errors.Join(err, zip.Close(), packed.Sync(), packed.Close(), plain.Close()); err != nil {
		return errors.Join(err, os.Remove(path+gzipSuffix))
	}
	return os.Remove(path)
}

// Read gives visit each line that is kept, from the oldest. A line is valid only during the call.
// Complete is false if older lines have been deleted, or may have been. A file that is damaged
// gives an error, and the others are read all the same.
func Read(path string, visit func(line []byte)) (complete bool, err error) {
	var all []*os.File
	for attempt := range openAttempts {
		before, _ := os.Stat(path + olderSuffix)
		folder := path + archiveSuffix
		all, err = openAll(path)
		complete = exists(filepath.Join(folder, completeMarker)) || before == nil && !exists(folder)
		after, _ := os.Stat(path + olderSuffix)
		if before == nil && after == nil || os.SameFile(before, after) {
			break
		}
		// The log has rotated meanwhile, so a file may be missing or be there twice.
		complete = false
		if attempt < openAttempts-1 {
			closeAll(all)
		}
	}
	defer closeAll(all)
	for _, f := range all {
		if failed := readLines(f, visit); failed != nil {
			err = cmp.Or(err, fmt.Errorf("%s: %w", f.Name(), failed))
		}
	}
	return complete, err
}

func openAll(path string) (all []*os.File, err error) {
	paths, err := archived(path + archiveSuffix)
	for _, name := range append(paths, path+olderSuffix, path) {
		f, failed := openRegular(name)
		if errors.Is(failed, fs.ErrNotExist) && strings.HasPrefix(name, filepath.Clean(path+archiveSuffix)) {
			f, failed = openRegular(name + gzipSuffix)
		}
		if failed == nil {
			all = append(all, f)
		} else if !errors.Is(failed, fs.ErrNotExist) {
			err = cmp.Or(err, failed)
		}
	}
	return all, err
}

// openRegular refuses a pipe, since opening one would wait for a writer.
func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.Open(path)
}

func closeAll(all []*os.File) {
	for _, f := range all {
		_ = f.Close()
	}
}

func readLines(f *os.File, visit func(line []byte)) (err error) {
	var in io.Reader = f
	if strings.HasSuffix(f.Name(), plainSuffix+gzipSuffix) {
		if in, err = gzip.NewReader(f); err != nil {
			return err
		}
	}
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		visit(lines.Bytes())
	}
	return lines.Err()
}
