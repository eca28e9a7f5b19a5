package files

import (
	"errors"
	"path/filepath"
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
