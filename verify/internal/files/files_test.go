package files

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestLockThatIsNeverReleased(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	release, err := Lock(path)
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	unlock, err := LockOrProceed(path)
	if err != nil {
		t.Fatal(err)
	}
	unlock()
	if _, err := LockWithin(path, 50*time.Millisecond); !errors.Is(err, ErrLocked) {
		t.Errorf("got %v, want that the first holder still has the lock", err)
	}
}

func TestAFileInUseIsWaitedForOnWindows(t *testing.T) {
	for _, c := range []struct {
		name, goos string
		errno      syscall.Errno
		failures   int
		ok         bool
		waited     time.Duration
	}{
		{"open in another process", "windows", 32, 3, true, 7 * time.Millisecond},
		{"being replaced", "windows", 5, 1, true, time.Millisecond},
		{"never let go", "windows", 5, 99, false, 2047 * time.Millisecond},
		{"missing", "windows", 2, 1, false, 0},
		{"the same number means another thing elsewhere", "linux", 5, 1, false, 0},
	} {
		var waited time.Duration
		err := whileInUse(c.goos, func(d time.Duration) { waited += d }, func() error {
			if c.failures--; c.failures < 0 {
				return nil
			}
			return &os.LinkError{Op: "rename", Err: c.errno}
		})
		if (err == nil) != c.ok || waited != c.waited {
			t.Errorf("%s: %v after %s, want success %t after %s", c.name, err, waited, c.ok, c.waited)
		}
	}
}
