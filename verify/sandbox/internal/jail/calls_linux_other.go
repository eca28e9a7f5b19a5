//go:build linux && !amd64 && !arm64

package jail

// auditArch is 0 on an architecture for which there is no filter.
const auditArch = 0

var olderOpen, olderChmod []uint32

func olderCalls() map[uint32]func(arguments) (uint32, arguments) { return nil }
