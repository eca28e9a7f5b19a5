package files

import (
	"errors"
	"io/fs"
	"runtime"
	"syscall"
	"time"

	"github.com/moby/sys/atomicwriter"
)

const (
	firstPause = time.Millisecond
	// maxPauses comes to two seconds.
	maxPauses = 11
)

// Replace writes a file in one step.
func Replace(path string, data []byte, mode fs.FileMode) error {
	return whileInUse(runtime.GOOS, time.Sleep, func() error { return atomicwriter.WriteFile(path, data, mode) })
}

// whileInUse repeats op while Windows refuses it. Windows replaces no file that is open, and opens
// none that is being replaced; another guard or a virus scanner has one open for a moment only.
func whileInUse(goos string, sleep func(time.Duration), op func() error) error {
	const accessDenied, sharingViolation, lockViolation syscall.Errno = 5, 32, 33
	for pauses := 0; ; pauses++ {
		err := op()
		errno, _ := errors.AsType[syscall.Errno](err)
		if goos != "windows" || pauses == maxPauses || errno != accessDenied && errno != sharingViolation && errno != lockViolation {
			return err
		}
		sleep(firstPause << pauses)
	}
}
