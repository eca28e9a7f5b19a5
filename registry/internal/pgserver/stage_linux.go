package pgserver

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// stage repeats the tree src at dst, readable by all and writable by root, whatever the umask.
func stage(src, dst string) error {
	return fs.WalkDir(os.DirFS(src), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		from, to := filepath.Join(src, name), filepath.Join(dst, name)
		if entry.IsDir() {
			return errors.Join(os.Mkdir(to, 0o755), os.Chmod(to, 0o755))
		}
		if entry.Type() == fs.ModeSymlink {
			target, err := os.Readlink(from)
			if err != nil {
				return err
			}
			return os.Symlink(target, to)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		if info.Mode() == mode && os.Link(from, to) == nil {
			return nil
		}
		return copyFile(from, to, mode)
	})
}

func copyFile(from, to string, mode fs.FileMode) error {
	// A child forked now would inherit the open file, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Chmod(mode), dst.Close())
}
