package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// minLandlock is the version in Linux 5.19, which also has everything that the broker needs.
const minLandlock = 2

// endAll relies on the kernel, which kills the rest of a PID namespace when its first process exits.
func endAll() { os.Exit(1) }

// start builds the sandbox, and starts the server and the broker.
func start(c *Config) (pid int, err error) {
	if os.Getpid() != 1 {
		return 0, unavailableError{errors.New("the sandbox is not in a namespace of its own")}
	}
	if version, _ := ll.LandlockGetABIVersion(); version < minLandlock {
		return 0, unavailableError{errors.New("it needs Linux 5.19 or later, with Landlock enabled")}
	}
	if err := buildNetwork(c); err != nil {
		return 0, unavailableError{fmt.Errorf("setting up the network: %w", err)}
	}
	if err := buildFileSystem(c.Entries); err != nil {
		return 0, unavailableError{fmt.Errorf("setting up the file system: %w", err)}
	}
	// This keeps the server out of the jail's memory and its open files.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return 0, unavailableError{err}
	}
	var notifications int
	err = <-onOwnThread(func() (err error) {
		if notifications, err = restrictThread(c); err != nil {
			return unavailableError{err}
		}
		pid, err = startServer(c)
		return err
	})
	if err != nil {
		return 0, err
	}
	// The broker applies the server's own mask.
	unix.Umask(0)
	go func() {
		// Without a broker, the server would wait for ever at its next write.
		if err := <-onOwnThread(newBroker(notifications, c.Writes).serve); err != nil {
			fmt.Fprintln(os.Stderr, "assay sandbox:", err)
			endAll()
		}
	}()
	return pid, nil
}

// onOwnThread calls f on a thread without capabilities, which ends afterwards. Capabilities, Landlock and seccomp all
// apply to one thread, and to the processes that it starts.
func onOwnThread(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if err := dropCapabilities(); err != nil {
			done <- unavailableError{fmt.Errorf("dropping capabilities: %w", err)}
			return
		}
		done <- f()
	}()
	return done
}

// dropCapabilities also empties the bounding set, from which root would get them back when it runs a program.
func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return err
	}
	return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}

// restrictThread lets the thread write only in the server's own folders. It returns the file on which the broker
// hears of its other writes.
func restrictThread(c *Config) (notifications int, err error) {
	ruleset, _, err := landlock.V3.BestEffort().NewRulesetFD(
		landlock.RODirs("/"), landlock.RWFiles("/dev"), landlock.RWDirs(c.Writes.Own...).WithRefer())
	if err == nil {
		err = errors.Join(ll.LandlockRestrictSelf(ruleset, 0), unix.Close(ruleset))
	}
	if err != nil {
		return 0, fmt.Errorf("applying Landlock: %w", err)
	}
	if notifications, err = loadFilter(c.WatchReads); err != nil {
		return 0, fmt.Errorf("applying seccomp: %w", err)
	}
	return notifications, nil
}
