package jail

import (
	"errors"
	"maps"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The offsets of the fields that a filter can read. Each argument has eight bytes, of which the first four hold an int.
const (
	numberField    = 0
	archField      = 4
	argumentsField = 16
)

const (
	allow  = unix.SECCOMP_RET_ALLOW
	notify = unix.SECCOMP_RET_USER_NOTIF
	refuse = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	// absent makes a program fall back on an older call.
	absent = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

// refusedCalls reach other processes, the user's keyrings, the mounts, or parts of the kernel that no server needs.
var refusedCalls = []uint32{
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
	unix.SYS_FSOPEN, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR, unix.SYS_SETNS, unix.SYS_UNSHARE,
	unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG,
}

// absentCalls keep their arguments in memory, where a filter cannot see them.
var absentCalls = []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_OPENAT2, unix.SYS_CLONE3}

// brokeredCalls go to the broker, as do the older forms of them and each open for writing.
var brokeredCalls = []uint32{
	unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT, unix.SYS_SYMLINKAT, unix.SYS_TRUNCATE,
	unix.SYS_CONNECT,
}

// A program is a list of BPF instructions.
type program []unix.SockFilter

func load(field uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: field}}
}

func argument(n uint32) program { return load(argumentsField + 8*n) }

func result(action uint32) program { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

// when runs the body, which must end in a result, if the loaded value passes a test against k.
func when(test uint16, k uint32, body ...program) program {
	all := slices.Concat(body...)
	return append(program{{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jf: uint8(len(all))}}, all...)
}

// whenAny runs the body if the loaded value is one of the values.
func whenAny(values []uint32, body ...program) (p program) {
	for _, value := range values {
		p = append(p, when(unix.BPF_JEQ, value, body...)...)
	}
	return p
}

// openRule sends an open for writing to the broker. An open that only truncates is refused, because Landlock ignores
// it before Linux 6.2.
func openRule(flags, onRead uint32) program {
	return slices.Concat(argument(flags),
		when(unix.BPF_JSET, unix.O_WRONLY|unix.O_RDWR, result(notify)),
		when(unix.BPF_JSET, unix.O_TRUNC, result(refuse)),
		when(unix.BPF_JSET, unix.O_CREAT, result(notify)),
		result(onRead))
}

// chmodRule keeps a server from leaving behind a program that others can run with this user's rights.
func chmodRule(mode uint32) program {
	return slices.Concat(argument(mode), when(unix.BPF_JSET, unix.S_ISUID, result(refuse)), result(allow))
}

func filter(watchReads bool) program {
	const x32Calls, typeMask = 0x40000000, 0xf
	onRead := uint32(allow)
	if watchReads {
		onRead = notify
	}
	return slices.Concat(
		// The calls of another architecture have other numbers, and would pass every rule below.
		load(archField),
		program{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: auditArch, Jt: 1}}, result(absent),
		load(numberField),
		when(unix.BPF_JGE, x32Calls, result(absent)),
		whenAny(refusedCalls, result(refuse)),
		whenAny(absentCalls, result(absent)),
		when(unix.BPF_JEQ, unix.SYS_OPENAT, openRule(2, onRead)),
		whenAny(olderOpen, openRule(1, onRead)),
		whenAny([]uint32{unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2}, chmodRule(2)),
		whenAny(append([]uint32{unix.SYS_FCHMOD}, olderChmod...), chmodRule(1)),
		whenAny(slices.AppendSeq(slices.Clone(brokeredCalls), maps.Keys(olderCalls())), result(notify)),
		when(unix.BPF_JEQ, unix.SYS_CLONE,
			argument(0), when(unix.BPF_JSET, unix.CLONE_NEWUSER, result(refuse)), result(allow)),
		// A Unix socket could reach a listener in a granted folder, and other families ignore the namespace.
		when(unix.BPF_JEQ, unix.SYS_SOCKET, argument(0),
			whenAny([]uint32{unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}, result(allow)), result(refuse)),
		// One end of a pair of datagram sockets can still send to any path.
		when(unix.BPF_JEQ, unix.SYS_SOCKETPAIR,
			argument(1), program{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: typeMask}},
			whenAny([]uint32{unix.SOCK_STREAM, unix.SOCK_SEQPACKET}, result(allow)), result(refuse)),
		result(allow),
	)
}

// loadFilter applies the filter to this thread, and returns the file that receives its notifications.
func loadFilter(watchReads bool) (int, error) {
	if auditArch == 0 {
		return 0, errors.New("only amd64 and arm64 are supported")
	}
	instructions := filter(watchReads)
	// Without the second flag, a signal would restart a call that the broker has already made.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	p := unix.SockFprog{Len: uint16(len(instructions)), Filter: &instructions[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&p)))
	if errno != 0 {
		return 0, errno
	}
	// From Linux 6.6, this hands a call to the broker on the same processor, which is several times quicker.
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return int(fd), nil
}
