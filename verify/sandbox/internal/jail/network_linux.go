package jail

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const dnsPort = 53

// buildNetwork makes the granted addresses local, listens on them, and passes the sockets to the parent. The
// namespace has no other interface, so every connection either ends at the parent's proxy or fails.
func buildNetwork(c *Config) error {
	control, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(control)
	up, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	up.SetUint16(unix.IFF_UP)
	err = unix.IoctlIfreq(control, unix.SIOCSIFFLAGS, up)
	if err := cmp.Or(err, addIPv4(control, "lo:names", c.Names)); err != nil {
		return err
	}
	added := map[netip.Addr]bool{}
	for i, listener := range c.Listeners {
		switch a := listener.Addr(); {
		case a.IsLoopback() || a.IsUnspecified() || added[a]:
		case a.Is4():
			err = addIPv4(control, fmt.Sprint("lo:", i), netip.PrefixFrom(a, a.BitLen()))
		default:
			err = addIPv6(a)
		}
		added[listener.Addr()] = true
		if err == nil && !coveredByWildcard(listener, c.Listeners) {
			err = listen(listener, unix.SOCK_STREAM, Report{Listener: true})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", listener, err)
		}
	}
	return listen(netip.AddrPortFrom(c.Names.Addr(), dnsPort), unix.SOCK_DGRAM, Report{Resolver: true})
}

// coveredByWildcard reports whether another listener takes the connections to this one's port.
func coveredByWildcard(listener netip.AddrPort, all []netip.AddrPort) bool {
	wildcard := netip.AddrPortFrom(netip.IPv4Unspecified(), listener.Port())
	return listener.Addr().Is4() && listener != wildcard && slices.Contains(all, wildcard)
}

// addIPv4 makes every address of a range local, as any address on the loopback interface does.
func addIPv4(control int, label string, p netip.Prefix) error {
	request, err := unix.NewIfreq(label)
	if err != nil {
		return err
	}
	mask := binary.BigEndian.AppendUint32(nil, ^uint32(0)<<(32-p.Bits()))
	return cmp.Or(request.SetInet4Addr(p.Addr().AsSlice()), unix.IoctlIfreq(control, unix.SIOCSIFADDR, request),
		request.SetInet4Addr(mask), unix.IoctlIfreq(control, unix.SIOCSIFNETMASK, request))
}

func addIPv6(a netip.Addr) error {
	control, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(control)
	const loopbackIndex = 1
	request := struct {
		address     [16]byte
		bits, index uint32
	}{a.As16(), 128, loopbackIndex}
	return ioctl(control, unix.SIOCSIFADDR, unsafe.Pointer(&request))
}

func listen(a netip.AddrPort, kind int, r Report) error {
	family := unix.AF_INET6
	if a.Addr().Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	// A new IPv6 address cannot otherwise be bound at once.
	err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1)
	if err := cmp.Or(err, unix.Bind(fd, socketAddress(a))); err != nil {
		return err
	}
	if kind == unix.SOCK_STREAM {
		if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
			return err
		}
	}
	report(r, fd)
	return nil
}

func ioctl(fd int, request uint, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
