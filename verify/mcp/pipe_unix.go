//go:build unix

package mcp

import (
	"os"
	"syscall"
)

// writeWithoutWaiting writes as much as a pipe from [os.Pipe] has room for, and returns how much that was.
// It ignores errors, since writing the rest reports them.
func writeWithoutWaiting(pipe *os.File, data []byte) (written int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Write(func(fd uintptr) bool {
			written, _ = syscall.Write(int(fd), data)
			return true
		})
	}
	return max(written, 0)
}
