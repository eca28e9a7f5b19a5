package jail

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// newRoot is where the file system is put together. Any folder that every machine has would do.
const newRoot = "/dev"

// buildFileSystem replaces the root with one that has only the entries. What is not mounted does not exist for the
// server, so neither a link nor a call that Landlock ignores, such as chmod, can reach it.
func buildFileSystem(entries []Entry) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	trees := make([]int, len(entries))
	for i, e := range entries {
		var err error
		if trees[i], err = openTree(e); err != nil {
			return fmt.Errorf("%s: %w", e.Source, err)
		}
	}
	if err := mountMemory(newRoot); err != nil {
		return err
	}
	for i, e := range entries {
		if err := addEntry(e, trees[i]); err != nil {
			return fmt.Errorf("%s: %w", e.Path, err)
		}
	}
	// It is read-only because root needs no capability to change the kernel's settings in /proc/sys.
	const procFlags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount("proc", newRoot+"/proc", "proc", procFlags, ""); err != nil {
		return fmt.Errorf("/proc: %w", err)
	}
	for _, e := range append(entries, Entry{Kind: Hidden}) {
		if e.Kind != Hidden {
			continue
		}
		readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
		if err := unix.MountSetattr(unix.AT_FDCWD, newRoot+e.Path, 0, readOnly); err != nil {
			return fmt.Errorf("%s: %w", e.Path, err)
		}
	}
	if err := unix.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	return cmp.Or(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

// openTree returns a copy of the mounts at an entry's source, or -1 if it has none.
func openTree(e Entry) (int, error) {
	if e.Kind < Writable {
		return -1, nil
	}
	// The parent has resolved the links. One that has appeared since could lead anywhere.
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	source, err := unix.Openat2(unix.AT_FDCWD, e.Source, how)
	if err != nil {
		return -1, err
	}
	defer closeFD(source)
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	tree, err := unix.OpenTree(source, "", whole|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return -1, err
	}
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID}
	if e.Kind != Writable {
		attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if e.Kind != Device {
		attributes.Attr_set |= unix.MOUNT_ATTR_NODEV
	}
	return tree, unix.MountSetattr(tree, "", whole, attributes)
}

func addEntry(e Entry, tree int) error {
	path := newRoot + e.Path
	if _, err := os.Lstat(path); err != nil {
		if err := create(path, e, tree); err != nil {
			return err
		}
	}
	switch {
	case e.Kind == Memory || e.Kind == Hidden:
		return mountMemory(path)
	case tree >= 0:
		defer closeFD(tree)
		return unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	return nil
}

// create makes an entry, or the place where it is mounted.
func create(path string, e Entry, tree int) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	var source unix.Stat_t
	isFile := tree >= 0 && unix.Fstat(tree, &source) == nil && source.Mode&unix.S_IFMT != unix.S_IFDIR
	switch {
	case e.Kind == Link:
		return os.Symlink(e.Source, path)
	case e.Kind == File || isFile:
		return os.WriteFile(path, e.Data, 0o644)
	}
	return os.Mkdir(path, 0o755)
}

func mountMemory(path string) error {
	return unix.Mount("tmpfs", path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755")
}

func closeFD(fd int) { _ = unix.Close(fd) }
