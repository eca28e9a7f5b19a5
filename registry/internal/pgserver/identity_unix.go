//go:build unix

package pgserver

import (
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// An identity is whom Postgres runs as.
type identity struct {
	uid, gid int // who owns the cluster's files
	attr     syscall.SysProcAttr
	dataPath string // how Postgres names its data folder; empty means by the real path
}

func (id identity) apply(cmd *exec.Cmd) {
	attr := id.attr
	// In a session of its own, Postgres gets no Ctrl-C or hang-up while its owner drains.
	attr.Setsid = true
	cmd.SysProcAttr = &attr
	cmd.Env = environment()
	cmd.Dir = "/" // the owner's working folder may be closed to id
}

// adopt gives a cluster the owner and modes on which Postgres insists, and which a copy loses.
// It goes through an os.Root so that no link planted in the cluster leads root out of it.
func (id identity) adopt(data string) error {
	root, err := os.OpenRoot(data)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		if ownerOf(info) != id.uid {
			if err := root.Lchown(name, id.uid, id.gid); err != nil {
				return err
			}
		}
		switch mode := info.Mode().Perm(); {
		case entry.IsDir() && mode != 0o700:
			return root.Chmod(name, 0o700)
		case entry.Type().IsRegular() && mode != 0o600:
			return root.Chmod(name, 0o600)
		}
		return nil
	})
}

func ownerOf(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return -1
}
