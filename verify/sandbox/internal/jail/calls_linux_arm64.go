package jail

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

var olderOpen, olderChmod []uint32

func olderCalls() map[uint32]func(arguments) (uint32, arguments) {
	return map[uint32]func(arguments) (uint32, arguments){
		unix.SYS_RENAMEAT: func(a arguments) (uint32, arguments) {
			return unix.SYS_RENAMEAT2, arguments{a[0], a[1], a[2], a[3]}
		},
	}
}
