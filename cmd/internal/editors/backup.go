package editors

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"

	"github.com/assay-mcp/assay/signing/manifest"
)

// Backups is the folder that keeps a copy of each file from before and after every change. It belongs to the user,
// because the files hold secrets and a copy inside a repository could get committed.
type Backups string

// A step is one saved change: the files "before" and "after" in a numbered folder. A new file has no "before".
type step struct {
	dir           string
	before, after []byte
}

func (b Backups) folder(p Place) string {
	return filepath.Join(string(b), filepath.Base(p.Path)+"-"+manifest.Sum([]byte(realPath(p.Path))).Hex()[:16])
}

// realPath follows links as far as the path exists.
func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return real
	}
	return filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))
}

// steps returns a file's changes, oldest first.
func (b Backups) steps(p Place) (steps []step, err error) {
	for {
		s := step{dir: filepath.Join(b.folder(p), strconv.Itoa(len(steps)+1))}
		if s.after, err = readBytes(filepath.Join(s.dir, "after")); errors.Is(err, fs.ErrNotExist) {
			return steps, nil
		} else if err != nil {
			return nil, err
		}
		if s.before, err = readBytes(filepath.Join(s.dir, "before")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		steps = append(steps, s)
	}
}

// Writable returns an error if a change to the file could not be saved.
func (f *File) Writable() error {
	if repository, _ := ProjectRoot(f.Root); f.Root != "" {
		relative, err := filepath.Rel(realPath(repository), realPath(f.Path))
		if err != nil || !filepath.IsLocal(relative) {
			return fmt.Errorf("%s is a link that leaves the repository, so it was left alone", f.Place)
		}
	}
	if info, err := os.Stat(f.Path); err == nil && info.Mode().Perm()&0o200 == 0 {
		return fmt.Errorf("%s is read-only, so it was left alone", f.Place)
	}
	_, err := f.Bytes()
	return err
}

// Save writes a changed file, and returns the path of its backup, or "" if there was no file or no change.
func (b Backups) Save(f *File) (backup string, err error) {
	data, err := f.Bytes()
	if err != nil || bytes.Equal(data, f.raw) {
		return "", err
	}
	err = b.replace(f, data, func() error {
		steps, err := b.steps(f.Place)
		dir := filepath.Join(b.folder(f.Place), strconv.Itoa(len(steps)+1))
		if err := errors.Join(err, os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
			return err
		}
		// A step counts only once "after" exists, so that is written last. A crash before the editor's file is written
		// leaves a step that the file does not contain, and reverting that step changes nothing.
		if f.raw != nil {
			backup = filepath.Join(dir, "before")
			if err := atomicwriter.WriteFile(backup, f.raw, 0o600); err != nil {
				return err
			}
		}
		return atomicwriter.WriteFile(filepath.Join(dir, "after"), data, 0o600)
	})
	return backup, err
}

// replace writes data to the file, or removes the file if data is nil. It fails if the file has changed since it was
// read. It calls backUp just before the write.
func (b Backups) replace(f *File, data []byte, backUp func() error) error {
	if err := errors.Join(f.Writable(), os.MkdirAll(string(b), 0o700)); err != nil {
		return err
	}
	if _, err := parse(f.Place, data); err != nil {
		return fmt.Errorf("the change would break the file, so it was left alone: %w", err)
	}
	// The lock keeps other Assay processes from changing the file and its backups between the comparison and the write.
	lock := flock.New(filepath.Join(string(b), ".lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	if now, _ := readBytes(f.Path); !bytes.Equal(now, f.raw) {
		return fmt.Errorf("%s has changed since it was read, so it was left alone; run the command again", f.Place)
	}
	if err := backUp(); err != nil {
		return fmt.Errorf("cannot keep a backup of %s, so it was left alone: %w", f.Place, err)
	}
	if data == nil {
		if err := os.Remove(f.Path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	mode := fs.FileMode(0o644)
	if f.Root == "" {
		mode = 0o600
	}
	return f.write(data, mode)
}

// write keeps the mode of an existing file. It writes through a link, because many people link their settings into a
// git repository.
func (f *File) write(data []byte, mode fs.FileMode) error {
	path := realPath(f.Path)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = atomicwriter.WriteFile(path, data, mode)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", f.Place, err)
	}
	return nil
}
