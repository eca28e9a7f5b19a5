//go:build unix

package wire

import (
	"os"
	"syscall"
)

// writeNow writes as much as a pipe from [os.Pipe] takes without waiting. The next write meets any error again.
func writeNow(pipe *os.File, data []byte) (n int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Write(func(fd uintptr) bool {
			n, _ = syscall.Write(int(fd), data)
			return true
		})
	}
	return max(n, 0)
}
