//go:build unix

package proxy

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// clientStreams returns stdin and stdout, for a guard to serve its one client on. The caller must call restore.
//
// A call passes through several goroutines, one after the other, and waking another thread for each costs more than
// all of the checks. So if stdin is a pipe or a socket, it is read through Go's poller, and one thread runs them all.
func clientStreams() (in, out *os.File, restore func()) {
	info, err := os.Stdin.Stat()
	flags, flagsErr := unix.FcntlInt(uintptr(unix.Stdin), unix.F_GETFL, 0)
	isStream := err == nil && flagsErr == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
	if !isStream || unix.SetNonblock(unix.Stdin, true) != nil {
		return os.Stdin, os.Stdout, func() {}
	}
	runtime.GOMAXPROCS(1)
	// One socket may be both stdin and stdout, and then writing has become non-blocking too.
	return reopen(unix.Stdin, os.Stdin), reopen(unix.Stdout, os.Stdout), func() {
		_ = unix.SetNonblock(unix.Stdin, flags&unix.O_NONBLOCK != 0)
	}
}

// reopen returns a new File for a descriptor, since Go asks only once whether a file blocks.
func reopen(descriptor int, f *os.File) *os.File {
	duplicate, err := unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return f
	}
	return os.NewFile(uintptr(duplicate), f.Name())
}
