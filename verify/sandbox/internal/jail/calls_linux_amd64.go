package jail

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// These calls have their flags or their mode as the second argument.
var olderOpen, olderChmod = []uint32{unix.SYS_OPEN}, []uint32{unix.SYS_CHMOD}

// olderCalls has the calls that only this architecture has, each with its newer form.
func olderCalls() map[uint32]func(arguments) (uint32, arguments) {
	const here = 1<<64 + unix.AT_FDCWD
	type args = arguments
	return map[uint32]func(args) (uint32, args){
		unix.SYS_OPEN: func(a args) (uint32, args) { return unix.SYS_OPENAT, args{here, a[0], a[1], a[2]} },
		unix.SYS_CREAT: func(a args) (uint32, args) {
			return unix.SYS_OPENAT, args{here, a[0], unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, a[1]}
		},
		unix.SYS_MKDIR:  func(a args) (uint32, args) { return unix.SYS_MKDIRAT, args{here, a[0], a[1]} },
		unix.SYS_UNLINK: func(a args) (uint32, args) { return unix.SYS_UNLINKAT, args{here, a[0]} },
		unix.SYS_RMDIR: func(a args) (uint32, args) {
			return unix.SYS_UNLINKAT, args{here, a[0], unix.AT_REMOVEDIR}
		},
		unix.SYS_RENAME:   func(a args) (uint32, args) { return unix.SYS_RENAMEAT2, args{here, a[0], here, a[1]} },
		unix.SYS_RENAMEAT: func(a args) (uint32, args) { return unix.SYS_RENAMEAT2, args{a[0], a[1], a[2], a[3]} },
		unix.SYS_LINK:     func(a args) (uint32, args) { return unix.SYS_LINKAT, args{here, a[0], here, a[1]} },
		unix.SYS_SYMLINK:  func(a args) (uint32, args) { return unix.SYS_SYMLINKAT, args{a[0], here, a[1]} },
	}
}
