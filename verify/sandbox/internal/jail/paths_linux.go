package jail

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// memory returns up to size bytes of the caller's memory.
func (c *call) memory(address uint64, size int) []byte {
	if size == 0 {
		return nil
	}
	data := make([]byte, size)
	local := unix.Iovec{Base: &data[0]}
	local.SetLen(size)
	// A read stops at the first range that is not mapped, so the range is split where a page ends.
	first := min(size, os.Getpagesize()-int(address%uint64(os.Getpagesize())))
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first),
		Len: size - first}}
	n, _ := unix.ProcessVMReadv(int(c.pid), []unix.Iovec{local}, remote, 0)
	return data[:max(n, 0)]
}

// text returns the string at an address, or "" if there is none.
func (c *call) text(address uint64) string {
	if text, _, ended := bytes.Cut(c.memory(address, unix.PathMax), []byte{0}); ended {
		return string(text)
	}
	return ""
}

// masked applies the caller's umask to a mode. It never returns the set-user and set-group bits.
func (c *call) masked(mode uint64) uint32 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid))
	_, rest, _ := strings.Cut(string(status), "\nUmask:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	mask, err := strconv.ParseUint(digits, 8, 32)
	if err != nil {
		mask = 0o077
	}
	return uint32(mode &^ mask & 0o777)
}

// A callPath is a path as a call gives it.
type callPath struct {
	pid uint32
	// dir is the caller's file that a relative path starts from.
	dir  int32
	text string
	// follow says that a link at the end of the path is followed.
	follow bool
}

// path returns the path that two of the call's arguments give.
func (c *call) path(dir, text int) callPath {
	return callPath{pid: c.pid, dir: int32(c.args[dir]), text: c.text(c.args[text])}
}

// A place is a name in an open folder. The caller must close the folder.
type place struct {
	dir  int
	name string
	// path is absolute, and leads through no link.
	path string
}

// start returns a path of the folder that the text starts from.
func (p callPath) start() string {
	switch {
	case filepath.IsAbs(p.text):
		return "/"
	case p.dir == unix.AT_FDCWD:
		return fmt.Sprintf("/proc/%d/cwd", p.pid)
	}
	return fmt.Sprintf("/proc/%d/fd/%d", p.pid, p.dir)
}

// locate finds the place that a path leads to for the caller, with whom the broker shares its mounts.
func (p callPath) locate() (place, error) {
	dir, err := unix.Open(p.start(), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return place{}, err
	}
	text, target := p.text, make([]byte, unix.PathMax)
	for range maxLinks {
		found, err := openParent(dir, text)
		closeFD(dir)
		if err != nil || !p.follow {
			return found, err
		}
		n, err := unix.Readlinkat(found.dir, found.name, target)
		if isLink := err == nil; !isLink {
			return found, nil
		}
		dir, text = found.dir, string(target[:n])
	}
	closeFD(dir)
	return place{}, unix.ELOOP
}

func openParent(start int, text string) (place, error) {
	parent, name := filepath.Split(strings.TrimRight(text, "/"))
	if name == "" || name == "." || name == ".." {
		return place{}, unix.EINVAL
	}
	// The links in /proc would lead to the broker's files, and not to the caller's.
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	dir, err := unix.Openat2(start, cmp.Or(parent, "."), how)
	if err != nil {
		return place{}, err
	}
	real, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(dir))
	if err != nil {
		closeFD(dir)
		return place{}, err
	}
	p := place{dir: dir, name: name, path: filepath.Join(real, name)}
	if strings.HasSuffix(text, "/") {
		p.name += "/"
	}
	return p, nil
}
