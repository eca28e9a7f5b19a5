//go:build linux || darwin

package jail

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Prove fails unless the system refuses to read a file and to connect to a listener, both of which the parent has
// made. Any other failure proves nothing.
func Prove(file string, listener netip.AddrPort) error {
	if _, err := os.ReadFile(file); !errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("a forbidden read was not refused (%w)", orSuccess(err))
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err == nil {
		err = errors.Join(unix.Connect(fd, socketAddress(listener)), unix.Close(fd))
	}
	if !errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("a forbidden connection was not refused (%w)", orSuccess(err))
	}
	return nil
}

func orSuccess(err error) error {
	if err == nil {
		return errors.New("it succeeded")
	}
	return err
}

func socketAddress(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Port: int(a.Port()), Addr: a.Addr().As4()}
	}
	return &unix.SockaddrInet6{Port: int(a.Port()), Addr: a.Addr().As16()}
}
