package jail

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxReports bounds the different attempts to write or connect that one jail reports.
	maxReports = 1000
	// maxMissing bounds the failed reads that it reports. A runtime makes thousands while it looks for modules.
	maxMissing = 50_000
)

// A broker makes the server's changes in the granted folders. Landlock and mounts can protect only what exists, so
// they could not keep a server from creating a .mcp.json there. The broker refuses by name, at any depth.
//
// Landlock forbids the server to write in those folders itself. So it is always safe to leave a call to the kernel,
// even if the server changes its arguments meanwhile. The broker makes one call at a time, so nothing that the server
// does can move a folder between the check and the change.
type broker struct {
	notifications int
	rules         WriteRules
	older         map[uint32]func(arguments) (uint32, arguments)
	reported      map[Report]bool
	missing       int
}

type arguments [6]uint64

// A call is a system call that waits for the broker. It has the layout of the kernel's seccomp_notif.
type call struct {
	id        uint64
	pid, _    uint32
	number, _ uint32
	_         uint64
	args      arguments
}

// errNotOurs leaves a call to the kernel, and errAnswered means that it has its answer already.
var (
	errNotOurs  = errors.New("the call is not about a granted folder")
	errAnswered = errors.New("the call has been answered")
)

func newBroker(notifications int, rules WriteRules) *broker {
	return &broker{notifications: notifications, rules: rules, older: olderCalls(), reported: map[Report]bool{}}
}

// serve returns nil when the server and its children have ended.
func (b *broker) serve() error {
	for {
		ready := []unix.PollFd{{Fd: int32(b.notifications), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); err == nil && ready[0].Revents&unix.POLLIN == 0 {
			return nil
		} else if err != nil {
			continue
		}
		var c call
		switch err := ioctl(b.notifications, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c)); {
		case err == nil:
			b.answer(c.id, b.handle(&c))
		case !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT):
			return fmt.Errorf("the broker has failed: %w", err)
		}
	}
}

func (b *broker) answer(id uint64, err error) {
	response := struct {
		id, value uint64
		errno     int32
		flags     uint32
	}{id: id}
	errno, isErrno := errors.AsType[unix.Errno](err)
	switch {
	case errors.Is(err, errAnswered):
		return
	case errors.Is(err, errNotOurs):
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case isErrno:
		response.errno = -int32(errno)
	case err != nil:
		response.errno = -int32(unix.EIO)
	}
	// Any other failure means that the caller has died.
	for errors.Is(ioctl(b.notifications, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)), unix.EINTR) {
	}
}

func (b *broker) handle(c *call) error {
	if newer := b.older[c.number]; newer != nil {
		c.number, c.args = newer(c.args)
	}
	a := c.args
	switch c.number {
	case unix.SYS_OPENAT:
		return b.open(c)
	case unix.SYS_TRUNCATE:
		return b.truncate(c)
	case unix.SYS_MKDIRAT:
		return b.with(c.path(0, 1), createFolder, func(p place) error {
			return unix.Mkdirat(p.dir, p.name, c.masked(a[2]))
		})
	case unix.SYS_UNLINKAT:
		return b.with(c.path(0, 1), changeName, func(p place) error { return unix.Unlinkat(p.dir, p.name, int(a[2])) })
	case unix.SYS_SYMLINKAT:
		return b.with(c.path(1, 2), changeName, func(p place) error {
			return unix.Symlinkat(c.text(a[0]), p.dir, p.name)
		})
	case unix.SYS_RENAMEAT2:
		return b.withBoth(c, changeName, func(from, to place) error {
			return unix.Renameat2(from.dir, from.name, to.dir, to.name, uint(a[4]))
		})
	case unix.SYS_LINKAT:
		// A second name for a file is a way to change its content.
		return b.withBoth(c, changeName, func(from, to place) error {
			return unix.Linkat(from.dir, from.name, to.dir, to.name, 0)
		})
	case unix.SYS_CONNECT:
		b.noteConnection(c)
	}
	return errNotOurs
}

func (b *broker) open(c *call) error {
	flags, target := int(int32(c.args[2])), c.path(0, 1)
	if flags&(unix.O_WRONLY|unix.O_RDWR|unix.O_CREAT) == 0 {
		b.noteIfMissing(target)
		return errNotOurs
	}
	if flags&(unix.O_PATH|unix.O_DIRECTORY) != 0 {
		return errNotOurs
	}
	const exclusive = unix.O_CREAT | unix.O_EXCL
	target.follow = flags&unix.O_NOFOLLOW == 0 && flags&exclusive != exclusive
	return b.with(target, changeContent, func(p place) error {
		// Opening a pipe must not make the broker wait.
		fd, err := unix.Openat(p.dir, p.name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, c.masked(c.args[3]))
		if err != nil {
			return err
		}
		defer closeFD(fd)
		if err := unix.SetNonblock(fd, flags&unix.O_NONBLOCK != 0); err != nil {
			return err
		}
		return b.answerWithFile(c, fd, flags&unix.O_CLOEXEC)
	})
}

func (b *broker) answerWithFile(c *call, fd, flags int) error {
	request := struct {
		id                         uint64
		flags, source, _, newFlags uint32
	}{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd), newFlags: uint32(flags)}
	// A signal in the middle of this request would answer the call without a file.
	var all, before unix.Sigset_t
	for i := range all.Val {
		all.Val[i]--
	}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &all, &before); err != nil {
		return err
	}
	err := ioctl(b.notifications, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if err != nil {
		return err
	}
	return errAnswered
}

// truncate never leaves the call to the kernel, because Landlock ignores it before Linux 6.2.
func (b *broker) truncate(c *call) error {
	p, err := callPath{pid: c.pid, dir: unix.AT_FDCWD, text: c.text(c.args[0]), follow: true}.locate()
	if err != nil {
		return err
	}
	defer closeFD(p.dir)
	if err := b.check(p, changeContent); err != nil && !WithinAny(p.path, b.rules.Own) {
		return unix.EACCES
	}
	fd, err := unix.Openat(p.dir, p.name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return unix.Ftruncate(fd, int64(c.args[1]))
}

// A change is what a call does to a path.
type change int

const (
	changeContent change = iota
	createFolder
	changeName
)

// with calls do if the path lies in a granted folder, and may be changed.
func (b *broker) with(target callPath, kind change, do func(place) error) error {
	p, err := target.locate()
	if err != nil {
		// A folder that is not granted does not exist here, so only the text says what the server wanted.
		if path := filepath.Clean(target.text); filepath.IsAbs(path) {
			b.noteUngranted(path)
		}
		return errNotOurs
	}
	defer closeFD(p.dir)
	if err := b.check(p, kind); err != nil {
		return err
	}
	err = do(p)
	if errors.Is(err, unix.EROFS) {
		b.note(Report{Write: p.path})
	}
	return err
}

func (b *broker) withBoth(c *call, kind change, do func(from, to place) error) error {
	source := c.path(0, 1)
	source.follow = c.number == unix.SYS_LINKAT && c.args[4]&unix.AT_SYMLINK_FOLLOW != 0
	return b.with(source, kind, func(from place) error {
		return b.with(c.path(2, 3), kind, func(to place) error { return do(from, to) })
	})
}

// check is the decision on each change.
func (b *broker) check(p place, kind change) error {
	switch {
	case kind == createFolder && unix.Faccessat(p.dir, p.name, unix.F_OK, 0) == nil:
		// Programs create every parent of a folder, and expect to hear that it exists.
		return unix.EEXIST
	case WithinAny(p.path, b.rules.Own):
		// Folders of the machine may be mounted below /tmp.
		if errors.Is(unix.Faccessat(p.dir, ".", unix.W_OK, 0), unix.EROFS) {
			b.note(Report{Write: p.path, Protected: b.rules.Protects(p.path)})
		}
		return errNotOurs
	case !WithinAny(p.path, b.rules.Granted):
		b.noteUngranted(p.path)
		return errNotOurs
	case b.rules.Protects(p.path) || kind == changeName && b.rules.Fixes(p.path):
		b.note(Report{Write: p.path, Protected: true})
		return unix.EACCES
	}
	return nil
}

func (b *broker) noteUngranted(path string) {
	if !WithinAny(path, []string{"/dev", "/proc", "/sys"}) {
		b.note(Report{Write: path, Protected: b.rules.Protects(path)})
	}
}

func (b *broker) note(r Report) {
	if !b.reported[r] && len(b.reported) < maxReports {
		b.reported[r] = true
		report(r)
	}
}

// noteIfMissing only explains. The mounts are what makes a read fail, and only the parent can tell whether the path
// exists outside them.
func (b *broker) noteIfMissing(target callPath) {
	path := filepath.Clean(target.text)
	if !filepath.IsAbs(path) {
		dir, _ := os.Readlink(target.start())
		path = filepath.Join(dir, path)
	}
	if b.missing < maxMissing && filepath.IsAbs(path) && errors.Is(unix.Access(path, unix.F_OK), unix.ENOENT) {
		b.missing++
		report(Report{Missing: path})
	}
}

// noteConnection only explains. The network namespace is what makes a connection fail.
func (b *broker) noteConnection(c *call) {
	const addressBytes = 28
	raw := c.memory(c.args[1], int(min(c.args[2], addressBytes)))
	var address netip.Addr
	switch {
	case len(raw) >= 8 && binary.NativeEndian.Uint16(raw) == unix.AF_INET:
		address = netip.AddrFrom4([4]byte(raw[4:]))
	case len(raw) >= 24 && binary.NativeEndian.Uint16(raw) == unix.AF_INET6:
		address = netip.AddrFrom16([16]byte(raw[8:])).Unmap()
	default:
		return
	}
	r := Report{Connect: netip.AddrPortFrom(address, binary.BigEndian.Uint16(raw[2:]))}
	if !b.reported[r] && r.Connect.Port() != 0 && (!address.IsLoopback() || !hasListener(r.Connect.Port())) {
		b.note(r)
	}
}

// hasListener reports whether something listens on a port in this namespace, as a server's own child may.
func hasListener(port uint16) bool {
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	for line := range bytes.Lines(append(v4, v6...)) {
		const listening = "0A"
		f := bytes.Fields(line)
		if len(f) > 3 && string(f[3]) == listening && bytes.HasSuffix(f[1], fmt.Appendf(nil, ":%04X", port)) {
			return true
		}
	}
	return false
}
