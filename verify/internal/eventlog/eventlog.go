// Package eventlog appends lines to a file that several processes share, and bounds its size.
//
// Each line is one write in append mode, so lines never mix and no lock is needed. A full file is
// moved to PATH.1. Every writer that still holds it finds it full, and so opens the new one.
package eventlog

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"sync"

	"github.com/assay-mcp/assay/verify/internal/files"
)

const olderSuffix = ".1"

// A Log is safe for use by several goroutines.
type Log struct {
	path  string
	limit int64

	mu   sync.Mutex
	file *os.File
}

// New opens nothing yet. The file and its predecessor each grow to about limit bytes.
func New(path string, limit int64) *Log { return &Log{path: path, limit: limit} }

// Append writes one line, which has no line end.
func (l *Log) Append(line []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.open(); err != nil {
		return err
	}
	// A pipe has no end to seek to, and needs no bound.
	if size, err := l.file.Seek(0, io.SeekEnd); err == nil && size >= l.limit {
		l.release()
		if err := errors.Join(l.rotate(), l.open()); err != nil {
			return err
		}
	}
	_, err := l.file.Write(append(line, '\n'))
	return err
}

// Release closes the file. The next line opens it again, also if someone has removed it meanwhile.
func (l *Log) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release()
}

func (l *Log) release() {
	if l.file != nil {
		_ = l.file.Close()
		l.file = nil
	}
}

func (l *Log) open() (err error) {
	if l.file != nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return err
}

func (l *Log) rotate() error {
	unlock, err := files.Lock(l.path + ".lock")
	if err != nil {
		return err
	}
	defer unlock()
	info, err := os.Stat(l.path)
	if rotated := err != nil || info.Size() < l.limit; rotated || os.Rename(l.path, l.path+olderSuffix) == nil {
		return nil
	}
	// Windows moves no file that another process has open.
	data, err := os.ReadFile(l.path)
	if err == nil {
		err = files.WritePrivate(l.path+olderSuffix, data)
	}
	if err != nil {
		return err
	}
	return os.Truncate(l.path, 0)
}

// Lines returns what is kept, from the oldest line.
func Lines(path string) (iter.Seq[[]byte], error) {
	var all []byte
	for _, name := range []string{path + olderSuffix, path} {
		data, err := files.Read(name, files.MaxBytes)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		all = append(append(all, data...), '\n')
	}
	return bytes.Lines(all), nil
}
